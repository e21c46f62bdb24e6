//! Prints messages, and acknowledges each once the reader has it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use cloudbridge::listener::{BackPressure, Room};
use cloudbridge::prelude::*;

use super::{Stop, pipe};
use crate::messages;
use crate::terminal::{Terminal, WRITE_BYTES, escaped};

/// A poll asks for no more than the reader takes in this time.
const LOOK_AHEAD: Duration = Duration::from_millis(250);
/// A batch that its reader has not finished after this long goes back, for other listeners.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Printer {
    terminal: Terminal,
    stop: Stop,
    /// A reader takes all that its pipe holds into its own buffer, and a crash would lose that. So
    /// the pipe holds one line at a time, whatever the concurrency.
    turn: Arc<Mutex<()>>,
    /// How many lines the reader is likely to take within [`LOOK_AHEAD`].
    appetite: Arc<AtomicUsize>,
}

pub(super) fn print(delivery: Delivery, State(printer): State<Printer>) {
    printer.print(&[delivery]);
}

pub(super) fn print_batch(Batch(deliveries): Batch<Delivery>, State(printer): State<Printer>) {
    let began = Instant::now();
    printer.print(&deliveries);
    let by_pace = deliveries.len() as f64 * LOOK_AHEAD.div_duration_f64(began.elapsed());
    // A reader takes its first line at once, however slow it is.
    let most = printer.appetite.load(Relaxed).saturating_mul(2);
    printer.appetite.store((by_pace as usize).clamp(1, most), Relaxed);
}

impl Printer {
    pub(super) fn new(terminal: Terminal, stop: Stop) -> Self {
        Self { terminal, stop, turn: Arc::default(), appetite: Arc::new(1.into()) }
    }

    fn print(&self, mut rest: &[Delivery]) {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let (began, mut text) = (Instant::now(), Vec::new());
        let most = if pipe::is_pipe() { 1 } else { WRITE_BYTES };
        while let Some(cancelled) = rest.first().map(Delivery::cancellation_token)
            && !(self.stop.token.is_cancelled() || cancelled.is_cancelled())
            && began.elapsed() < PATIENCE
        {
            let mut count = 0;
            text.clear();
            while let Some(delivery) = rest.get(count).filter(|_| text.len() < most) {
                self.append(delivery, &mut text);
                count += 1;
            }
            match self.write(&text, &cancelled) {
                Ok(true) => rest[..count].iter().for_each(|it| it.ack_handle().ack()),
                Ok(false) => break,
                Err(error) => {
                    self.stop.give_up(&rest[0].ack_handle(), error);
                    break;
                }
            }
            rest = &rest[count..];
        }
        rest.iter().for_each(|it| it.ack_handle().give_back());
    }

    /// False if it is cancelled before the reader has the text.
    fn write(&self, text: &[u8], cancelled: &CancellationToken) -> Result<bool> {
        self.terminal.write(text)?;
        pipe::wait_until_read(cancelled)
    }

    fn append(&self, delivery: &Delivery, text: &mut Vec<u8>) {
        if self.terminal.json {
            text.extend(escaped(&record(delivery).to_string()).as_bytes());
        } else {
            text.extend_from_slice(delivery.message().body());
        }
        text.push(b'\n');
    }
}

impl BackPressure for Printer {
    fn grant(&self, _: &Room<'_>) -> usize {
        self.appetite.load(Relaxed)
    }
}

fn record(delivery: &Delivery) -> serde_json::Value {
    let mut record = messages::record(delivery.id(), delivery.message(), delivery.sent_at());
    record["attempt"] = delivery.attempt().into();
    if let Some(id) = delivery.record_id() {
        record["key"] = delivery.message().group().into();
        record["shard"] = (*id.shard).into();
        record["sequence"] = id.position.to_string().into();
    }
    record
}
