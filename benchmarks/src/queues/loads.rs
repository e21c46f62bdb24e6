//! The engine beside itself, and its sends beside the loops'.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::engine::{Backlog, Setup};
use super::job::{Task, fill_and_drain, once};
use super::limit::SEND_BATCH;
use super::peers::GROUPMQ;
use super::steady::Load;
use super::{BACKLOG, Provider, Target};
use crate::runner::Bound::{AtLeast, AtMost};
use crate::runner::{Runner, Subject};
use crate::sample::Sample;
use crate::workload::{BYTES, CONCURRENCY};

/// Slow enough for each acknowledgement to have left before the next send.
const IDLE_RATE: f64 = 30.0;

fn subject<'a>(name: &'a str, run: &'a dyn Fn(u64) -> Result<Sample>) -> Subject<'a> {
    Subject { name, count: BACKLOG, run }
}

pub fn sends(runner: &Runner, provider: Provider) -> Result<Vec<Target>> {
    if provider == Provider::Memory {
        return Ok(Vec::new());
    }
    let by_hand = |batch| move |count| once(provider, Task::FillByHand { count, batch });
    let singly = |tasks| move |count| once(provider, Task::SendSingly { count, tasks });
    let few = |subject| Subject { count: BACKLOG / 20, ..subject };
    if provider == Provider::Sqs {
        let [_, cohort, _, _] = runner.medians([
            few(subject("Single sends from 1 task", &singly(1))),
            subject("Single sends from 64 tasks", &singly(CONCURRENCY)),
            subject("16 loops that send 10 at a time", &by_hand(10)),
            subject("`send_batch` of 256", &|count| once(provider, Task::SendBatches { count })),
        ])?;
        return Ok(vec![("requests for each send".into(), cohort.requests, AtMost(0.12))]);
    }
    let [raw_lone, lone, raw_cohort, cohort, raw_batches, batches] = runner.medians([
        few(subject("A loop that sends 1 at a time", &by_hand(1))),
        few(subject("Single sends from 1 task", &singly(1))),
        // 64 tasks that each await their send can never make a larger batch.
        subject("A loop that sends 64 at a time", &by_hand(CONCURRENCY as u64)),
        subject("Single sends from 64 tasks", &singly(CONCURRENCY)),
        subject("A loop that sends 256 at a time", &by_hand(SEND_BATCH)),
        subject("`send_batch` of 256", &|count| once(provider, Task::SendBatches { count })),
    ])?;
    Ok(vec![
        ("a lone send, of the raw call".into(), lone.rate / raw_lone.rate, AtLeast(0.8)),
        ("64 tasks, of a loop of 64".into(), cohort.rate / raw_cohort.rate, AtLeast(0.8)),
        ("send_batch, of the raw call".into(), batches.rate / raw_batches.rate, AtLeast(0.8)),
    ])
}

/// The plain drain, and the same in groups.
pub fn groups(runner: &Runner, provider: Provider, programs: Option<&Path>) -> Result<Vec<Target>> {
    if provider == Provider::Sqs {
        return Ok(Vec::new());
    }
    let drain = |groups| {
        move |count| {
            fill_and_drain(provider, Backlog { groups, ..Backlog::of(count) }, Setup::default())
        }
    };
    // RabbitMQ cannot deliver past the messages of a blocked group.
    let blocked = |count| {
        let blocked = if provider == Provider::Rabbitmq { 0 } else { count };
        let backlog = Backlog { groups: 1000, blocked, ..Backlog::of(count) };
        fill_and_drain(provider, backlog, Setup::default())
    };
    let [plain, _, ordered, spread, _, blocked] = runner.medians([
        subject("CloudBridge", &drain(0)),
        Subject { count: BACKLOG / 10, ..subject("In 8 groups", &drain(8)) },
        subject("In 1,000 groups", &drain(1000)),
        subject("In 10,000 groups", &drain(10_000)),
        subject("Each in a group of its own", &drain(BACKLOG)),
        subject("1,000 groups beside a blocked one", &blocked),
    ])?;
    let least = if provider == Provider::Memory { 0.7 } else { 0.6 };
    let mut targets = vec![
        ("1,000 groups, of unordered".into(), ordered.rate / plain.rate, AtLeast(least)),
        ("ten times the groups, of 1,000".into(), spread.rate / ordered.rate, AtLeast(0.8)),
        ("beside a blocked group, of the rate".into(), blocked.rate / ordered.rate, AtLeast(0.8)),
    ];
    if let (Provider::Redis | Provider::DurableRedis, Some(programs), Some(aim)) =
        (provider, programs, GROUPMQ.aim)
    {
        println!();
        let run = |count| GROUPMQ.run(programs, provider, count);
        let [theirs] = runner.medians([subject("GroupMQ, in 1,000 groups", &run)])?;
        targets.push((
            "1,000 groups, times GroupMQ".into(),
            ordered.rate / theirs.rate,
            AtLeast(aim),
        ));
    }
    Ok(targets)
}

pub fn growth(runner: &Runner, provider: Provider) -> Result<Vec<Target>> {
    if provider == Provider::Sqs {
        return distant_sqs(runner);
    }
    let drain = |change: fn(Backlog) -> Backlog| {
        move |count| fill_and_drain(provider, change(Backlog::of(count)), Setup::default())
    };
    let with = |setup| move |count| fill_and_drain(provider, Backlog::of(count), setup);
    let [usual, _, _, deep, large, delayed, _, ordered] = runner.medians([
        subject("CloudBridge", &drain(|it| it)),
        subject("With metrics", &with(Setup { has_metrics: true, ..<_>::default() })),
        subject("1,000 handlers that sleep 1 ms", &with(Setup { sleeps: true, ..<_>::default() })),
        Subject { count: 10 * BACKLOG, ..subject("Ten times the backlog", &drain(|it| it)) },
        subject("Ten times the body", &drain(|it| Backlog { bytes: 10 * BYTES, ..it })),
        subject("Beside a million delayed", &drain(|it| Backlog { delayed: 10 * it.count, ..it })),
        Subject {
            count: BACKLOG / 5,
            ..subject("Sent one at a time", &drain(|it| Backlog { batch: 1, ..it }))
        },
        Subject {
            count: 10 * BACKLOG,
            ..subject(
                "Ten times the backlog, in 1,000 groups",
                &drain(|it| Backlog { groups: 1000, ..it }),
            )
        },
    ])?;
    let mut targets = vec![
        ("ten times the backlog, of the rate".into(), deep.rate / usual.rate, AtLeast(0.8)),
        ("ten times the body, of the rate".into(), large.rate / usual.rate, AtLeast(0.1)),
        ("beside a million delayed, of the rate".into(), delayed.rate / usual.rate, AtLeast(0.8)),
    ];
    // In memory, the process holds the backlog.
    if provider != Provider::Memory {
        let peaks = [deep, large, ordered].map(|sample| sample.peak_megabytes);
        targets.push(("peak MB".into(), peaks.into_iter().fold(0.0, f64::max), AtMost(64.0)));
    }
    Ok(targets)
}

/// The emulator's own growth would hide ours, so SQS gets the load that a real one brings.
fn distant_sqs(runner: &Runner) -> Result<Vec<Target>> {
    let setup = Setup { added_latency: Duration::from_millis(50), ..<_>::default() };
    let run = |count| fill_and_drain(Provider::Sqs, Backlog::of(count), setup);
    let name = "50 ms added to each request";
    let [distant] = runner.medians([Subject { name, count: BACKLOG / 10, run: &run }])?;
    Ok(vec![("messages a second at 50 ms".into(), distant.rate, AtLeast(1000.0))])
}

pub fn steady(runner: &Runner, provider: Provider) -> Result<Vec<Target>> {
    let time = runner.shrunk_time(Duration::from_secs(30));
    let rate = |has_failures| {
        once::<f64>(provider, Task::Steady(Load { has_failures, ..Load::plain(time) }))
    };
    let (undisturbed, disturbed) = (rate(false)?, rate(true)?);
    println!("Sent and handled, a second: {undisturbed:.0}; with a tenth failing: {disturbed:.0}");

    let latency = |rate| once::<[f64; 2]>(provider, Task::Latency { time: time / 3, rate });
    let (idle, loaded) = (latency(IDLE_RATE)?, latency(undisturbed / 2.0)?);
    println!("Latency in ms (median, 99th percentile): idle {idle:.2?}, at half load {loaded:.2?}");
    let mut targets = vec![
        ("with a tenth failing, of the rate".into(), disturbed / undisturbed, AtLeast(0.7)),
        ("median ms to an idle listener".into(), idle[0], AtMost(10.0)),
    ];
    if provider == Provider::Postgres {
        for (at, name) in ["median", "99th percentile"].into_iter().enumerate() {
            targets.push((
                format!("{name} at half load, of idle"),
                loaded[at] / idle[at],
                AtMost(3.0),
            ));
        }
    }
    Ok(targets)
}

/// The last half minute of five, beside a snapshot that keeps PostgreSQL from removing dead rows.
pub fn snapshot(runner: &Runner, provider: Provider) -> Result<Vec<Target>> {
    let (time, mut targets) = (runner.shrunk_time(Duration::from_secs(30)), Vec::new());
    for (groups, name) in [(0, "plain"), (1000, "ordered")] {
        if provider == Provider::Postgres {
            let load = Load { groups, ..Load::plain(time) };
            let rate = |load| once::<f64>(provider, Task::Steady(load));
            let without = rate(load)?;
            let beside = rate(Load { warm_up: time * 9, has_snapshot: true, ..load })?;
            println!(
                "Sent and handled a second, {name}: {without:.0}; beside a snapshot: {beside:.0}"
            );
            targets.push((
                format!("{name} beside a snapshot, of the rate"),
                beside / without,
                AtLeast(0.8),
            ));
        }
    }
    Ok(targets)
}

pub fn idle(runner: &Runner, provider: Provider) -> Result<Vec<Target>> {
    Ok(match provider {
        Provider::Sqlite => {
            let (count, time) = (runner.shrunk(1000), runner.shrunk_time(Duration::from_secs(30)));
            let idle: Sample = once(provider, Task::IdleListeners { count, time })?;
            println!("Peak MB of {count} idle listeners: {:.0}", idle.peak_megabytes);
            let percent = idle.cpu_micros * idle.rate / 1e4;
            vec![("1,000 idle listeners, % of a core".into(), percent, AtMost(5.0))]
        }
        Provider::Sqs => {
            vec![("polls held once idle".into(), once(provider, Task::IdlePolls)?, AtMost(1.0))]
        }
        _ => Vec::new(),
    })
}
