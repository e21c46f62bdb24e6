//! The relay, on the memory store and paused time.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use cloudbridge::memory::MemoryOutbox;
use cloudbridge::outbox::{Claim, Failed, OutboxStore, Record, Row, RowId, Transport};
use cloudbridge::prelude::*;
use cloudbridge::{Result, async_trait};
use tokio::time::sleep;

use super::Choosy;
use crate::support::{
    assert_says, builder, grouped, memory, millis, numbers, peek, secs, unavailable,
};

async fn filled(
    cloud: &Cloud,
    queue: &str,
    all: Vec<impl Into<Message>>,
) -> (Outbox, MemoryOutbox) {
    let rows = MemoryOutbox::new();
    let outbox = cloud.outbox().store(rows.clone());
    for message in all {
        outbox.write(&rows, queue, message.into()).await.unwrap();
    }
    (outbox, rows)
}

#[tokio::test(start_paused = true)]
async fn a_flush_is_one_batch_and_a_drain_is_bounded_by_its_passes() {
    let cloud = memory().await;
    let relay = filled(&cloud, "q", numbers(450)).await.0.relay();
    assert_eq!(relay.flush().await.unwrap().published, 100);
    assert_eq!(relay.drain(2).await.unwrap().published, 200);
    assert_eq!(relay.drain(0).await.unwrap().published, 150);
    let sent = peek(&cloud, "q").await;
    assert_eq!(Vec::from_iter(sent.iter().map(|it| it.text().unwrap())), numbers(450));
    assert_says(relay.batch_size(0).flush().await.unwrap_err(), &["batchSize"]);
}

/// Takes so long over a failure that the rows before it are due again.
struct Slow(Choosy);

#[async_trait]
impl Transport for Slow {
    async fn publish(&self, queue: &str, records: &[Record]) -> Vec<Result<()>> {
        sleep(secs(10)).await;
        self.0.publish(queue, records).await
    }
}

#[tokio::test(start_paused = true)]
async fn rows_that_always_fail_starve_none_behind_them() {
    let (cloud, broker) = (memory().await, Choosy::refusing(&["bad"]));
    let (outbox, _) = filled(&cloud, "q", [vec!["bad"; 500], vec!["good"]].concat()).await;
    let flushed = outbox.relay().transport(Slow(broker.clone())).drain(0).await.unwrap();
    assert_eq!((flushed.published, broker.taken.line()), (1, "good".to_owned()));
    assert!(flushed.failed <= 600, "{flushed:?}");

    let (outbox, _) = filled(&cloud, "q", [vec!["bad"; 5000], vec!["good"]].concat()).await;
    let _running = outbox.relay().transport(Slow(broker.clone())).start().await.unwrap();
    broker.taken.reaches(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_failing_row_backs_off_up_to_its_cap() {
    let cloud = builder().set("cloud.outbox.pollInterval", "1ms").build().await.unwrap();
    let ((outbox, _), broker) =
        (filled(&cloud, "q", vec!["bad"]).await, Choosy::refusing(&["bad"]));
    let running = outbox.relay().transport(broker.clone()).start().await.unwrap();
    let mut counts = Vec::new();
    // At 50 ms more each time, the fifth attempt is at 0.5 s and the 101st at 252.5 s.
    for wait in [millis(520), millis(252_200), secs(50)] {
        sleep(wait).await;
        counts.push(running.totals().failed);
    }
    assert_eq!(counts, [5, 101, 111]);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_after_a_crash_is_dropped_by_a_queue_that_deduplicates() {
    let cloud = memory().await;
    let (outbox, rows) = filled(&cloud, "q.fifo", grouped("A1 A2")).await;
    let lost = rows.claim(Claim::new(0, 1, secs(30))).await.unwrap();
    cloud.publish("q.fifo", &[lost[0].record.clone()]).await.remove(0).unwrap();

    let running = outbox.relay().start().await.unwrap();
    sleep(secs(29)).await;
    assert_eq!(running.totals().published, 0);
    sleep(secs(3)).await;
    assert_eq!((running.totals().published, peek(&cloud, "q.fifo").await.len()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_delay_runs_from_the_write() {
    let cloud = memory().await;
    let (outbox, rows) = filled(&cloud, "q", Vec::<Message>::new()).await;
    let later = Publication::from(Message::from("x")).with_delay(secs(60));
    outbox.write(&rows, "q", later).await.unwrap();
    sleep(secs(50)).await;
    outbox.relay().flush().await.unwrap();
    for (wait, ready) in [(9, 0), (2, 1)] {
        sleep(secs(wait)).await;
        assert_eq!(cloud.queue("q").stats().await.unwrap().ready, Some(ready));
    }
}

/// A store of a user's own, with only what a relay needs.
struct Shaky(MemoryOutbox, Arc<AtomicBool>);

#[async_trait]
impl OutboxStore for Shaky {
    async fn claim(&self, claim: Claim) -> Result<Vec<Row>> {
        if self.1.load(Ordering::Relaxed) { Err(unavailable()) } else { self.0.claim(claim).await }
    }

    async fn mark_published(&self, ids: &[RowId]) -> Result<()> {
        self.0.mark_published(ids).await
    }

    async fn mark_failed(&self, failures: &[Failed]) -> Result<()> {
        self.0.mark_failed(failures).await
    }

    async fn release(&self, ids: &[RowId]) -> Result<u64> {
        self.0.release(ids).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_relay_reports_an_outage_of_its_store_and_goes_on_after_it() {
    let (cloud, rows, is_down) =
        (memory().await, MemoryOutbox::new(), Arc::<AtomicBool>::default());
    let outbox = cloud.outbox().store(Shaky(rows.clone(), is_down.clone()));
    let running = outbox.relay().start().await.unwrap();
    is_down.store(true, Ordering::Relaxed);
    outbox.write(&rows, "q", Message::from("x")).await.unwrap();
    sleep(secs(60)).await;
    assert_says(running.problem().unwrap(), &["cannot claim rows of the outbox"]);

    is_down.store(false, Ordering::Relaxed);
    sleep(secs(11)).await;
    running.shutdown().await.unwrap();
    assert_eq!(peek(&cloud, "q").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_finishes_the_batches_in_hand() {
    let (cloud, broker) = (memory().await, Choosy::refusing(&[]));
    let (outbox, _) = filled(&cloud, "q", numbers(2000)).await;
    outbox.relay().transport(Slow(broker.clone())).run_until(sleep(millis(500))).await.unwrap();
    assert_eq!((broker.taken.len(), outbox.status().await.unwrap().pending), (800, 1200));
}

/// The broker of the queue `down` never answers.
struct Partly(Choosy);

#[async_trait]
impl Transport for Partly {
    async fn publish(&self, queue: &str, records: &[Record]) -> Vec<Result<()>> {
        if queue == "down" {
            std::future::pending().await
        }
        self.0.publish(queue, records).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_hangs_holds_up_no_other_queue() {
    let (cloud, broker) = (memory().await, Choosy::refusing(&[]));
    let (outbox, rows) = filled(&cloud, "down", numbers(3000)).await;
    let running = outbox.relay().transport(Partly(broker.clone())).start().await.unwrap();
    for count in 1..100 {
        outbox.write(&rows, "up", Message::from(count.to_string())).await.unwrap();
        sleep(millis(1100)).await;
        assert_eq!(broker.taken.len(), count);
    }
    assert!(running.totals().failed > 0);
}

/// Notes the size of each batch, and takes as long to mark one as it is told to.
#[derive(Clone, Default)]
struct Timed {
    rows: MemoryOutbox,
    sizes: Arc<Mutex<Vec<usize>>>,
    millis: Arc<AtomicU64>,
    /// Held while a backlog is written, so that the relay finds all of it at once.
    writing: Arc<tokio::sync::Mutex<()>>,
}

impl Timed {
    /// The largest batch in which `count` more rows have gone, and the last but one.
    async fn relay(&self, outbox: &Outbox, count: usize) -> (usize, usize) {
        let writing = self.writing.lock().await;
        for body in numbers(count) {
            outbox.write(&self.rows, "q", Message::from(body)).await.unwrap();
        }
        drop(writing);
        sleep(secs(600)).await;
        let sizes = std::mem::take(&mut *self.sizes.lock().unwrap());
        assert_eq!(sizes.iter().sum::<usize>(), count);
        (*sizes.iter().max().unwrap(), sizes[sizes.len() - 2])
    }
}

#[async_trait]
impl OutboxStore for Timed {
    async fn claim(&self, claim: Claim) -> Result<Vec<Row>> {
        let _whole = self.writing.lock().await;
        self.rows.claim(claim).await
    }

    async fn mark_published(&self, ids: &[RowId]) -> Result<()> {
        self.sizes.lock().unwrap().push(ids.len());
        sleep(millis(self.millis.load(Ordering::Relaxed))).await;
        self.rows.mark_published(ids).await
    }

    async fn mark_failed(&self, failures: &[Failed]) -> Result<()> {
        self.rows.mark_failed(failures).await
    }

    async fn release(&self, ids: &[RowId]) -> Result<u64> {
        self.rows.release(ids).await
    }
}

#[tokio::test(start_paused = true)]
async fn batches_grow_under_a_backlog_while_they_are_quick() {
    let store = Timed::default();
    let outbox = memory().await.outbox().store(store.clone());
    let _running = outbox.relay().start().await.unwrap();
    assert_eq!(store.relay(&outbox, 24_000).await, (1000, 1000));
    store.millis.store(900, Ordering::Relaxed);
    assert_eq!(store.relay(&outbox, 12_000).await, (1000, 100));
}

#[tokio::test(start_paused = true)]
async fn batches_keep_their_size_if_it_is_set_or_a_transport_is() {
    let store = Timed::default();
    let outbox = memory().await.outbox().store(store.clone());
    for relay in [outbox.relay().batch_size(100), outbox.relay().transport(Choosy::refusing(&[]))] {
        let running = relay.start().await.unwrap();
        assert_eq!(store.relay(&outbox, 3000).await, (100, 100));
        running.shutdown().await.unwrap();
    }
}
