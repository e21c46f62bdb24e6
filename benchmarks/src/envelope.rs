//! The envelope's codec, beside the Python SDK and a plain `serde_json::Value`.

use std::hint::black_box;

use anyhow::Result;
use clap::{Args, ValueEnum};
use cloudbridge_envelope::Envelope;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::runner::{Bound, Runner, Subject, python, step};
use crate::sample::{Sample, measure};

const URN: &str = "urn:shop:orders:created";

#[derive(Args)]
pub struct Step {
    work: Work,
    bytes: usize,
    count: u64,
}

#[derive(Clone, ValueEnum)]
enum Work {
    /// Encodes an envelope and decodes it.
    Codec,
    /// The same with the envelope held as a `Value`.
    Value,
    /// Also makes the envelope from a struct, checks it, and reads the struct back.
    Whole,
}

#[derive(Deserialize, Serialize)]
struct Order {
    id: u64,
    customer: String,
    note: String,
    lines: Vec<Line>,
}

#[derive(Deserialize, Serialize)]
struct Line {
    sku: String,
    quantity: usize,
    price: f64,
    gift: bool,
}

pub fn compare(runner: &Runner) -> Result<()> {
    let mut targets = Vec::new();
    for (bytes, count) in [(256, 500_000), (2048, 100_000)] {
        println!("\n`data` of {bytes} bytes\n");
        let rust = |work| {
            move |count: u64| {
                let arguments = ["envelope-step", work, &bytes.to_string(), &count.to_string()];
                Ok(serde_json::from_slice(&step(&arguments)?)?)
            }
        };
        let sdk = |work| move |count| run_python(work, bytes, count);
        let [ours, value, sdk, our_whole, sdk_whole] = runner.medians([
            Subject { name: "CloudBridge", count, run: &rust("codec") },
            Subject { name: "`serde_json::Value`", count: count / 5, run: &rust("value") },
            Subject { name: "Python SDK", count: count / 20, run: &sdk("codec") },
            Subject { name: "CloudBridge, whole trip", count: count / 5, run: &rust("whole") },
            Subject { name: "Python SDK, whole trip", count: count / 20, run: &sdk("whole") },
        ])?;
        println!("\nThe whole trip, of the Python SDK: {:.3}", our_whole.rate / sdk_whole.rate);
        targets.push((format!("{bytes} bytes, of the Python SDK"), ours.rate / sdk.rate, 10.0));
        targets.push((format!("{bytes} bytes, of `Value`"), ours.rate / value.rate, 1.0));
    }
    let targets =
        targets.iter().map(|(name, ratio, least)| (&**name, *ratio, Bound::AtLeast(*least)));
    runner.judge(&targets.collect::<Vec<_>>())
}

fn run_python(work: &str, bytes: usize, count: u64) -> Result<Sample> {
    let data = serde_json::to_string(&order(bytes)?)?;
    python("babelqueue_sdk", "python_sdk.py", &[work, URN, &data, &count.to_string()])
}

/// An order of exactly this size. It is made of lines, since one long string would flatter a scanner.
fn order(bytes: usize) -> Result<Order> {
    let customer = "Zoë \"Z\" Müller".to_owned();
    let mut order = Order { id: 1042, customer, note: String::new(), lines: Vec::new() };
    while serde_json::to_vec(&order)?.len() <= bytes {
        let n = order.lines.len();
        let (sku, price) = (format!("SKU-{n:05}"), 19.25 + n as f64);
        order.lines.push(Line { sku, quantity: n % 9 + 1, price, gift: n.is_multiple_of(4) });
    }
    order.lines.pop();
    order.note = "n".repeat(bytes - serde_json::to_vec(&order)?.len());
    Ok(order)
}

impl Step {
    pub async fn run(self) -> Result<()> {
        let order = order(self.bytes)?;
        let make = || Envelope::make(URN, black_box(&order)).queue("orders").build();
        let envelope = make()?;
        let value: Value = serde_json::from_slice(&envelope.encode())?;
        let once = || -> Result<()> {
            match self.work {
                Work::Codec => drop(black_box(Envelope::decode(&black_box(&envelope).encode())?)),
                Work::Value => {
                    let body = serde_json::to_vec(black_box(&value))?;
                    black_box(serde_json::from_slice::<Value>(&body)?);
                }
                Work::Whole => {
                    let received = Envelope::decode(&make()?.encode())?;
                    received.check()?;
                    black_box(received.data_as::<Order>()?);
                }
            }
            Ok(())
        };
        measure(self.count, async { (0..self.count).try_for_each(|_| once()) }).await
    }
}
