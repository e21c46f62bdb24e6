//! Three consumer processes, and a durable server that is killed and restarted under them.

#[cfg(feature = "postgres")]
mod postgresql {
    #[tokio::test(flavor = "multi_thread")]
    async fn nothing_is_lost_and_groups_stay_in_order() {
        super::run("postgresql", "postgres", "postgres://postgres@127.0.0.1:PORT/postgres").await;
    }
}

#[cfg(feature = "rabbitmq")]
mod rabbitmq_server {
    #[tokio::test(flavor = "multi_thread")]
    async fn nothing_is_lost_and_groups_stay_in_order() {
        super::run("rabbitmq_server", "rabbitmq", "amqp://guest:guest@127.0.0.1:PORT/%2F").await;
    }
}

#[cfg(feature = "redis")]
mod redis_server {
    #[tokio::test(flavor = "multi_thread")]
    async fn nothing_is_lost_and_groups_stay_in_order() {
        super::run("redis_server", "redis", "redis://127.0.0.1:PORT").await;
    }
}

use std::collections::BTreeSet;
use std::env;
use std::fs::File;
use std::io::{Read, Write};
use std::ops::Range;
use std::sync::Arc;

use cloudbridge::prelude::*;
use tokio::time::sleep;

use crate::support::{millis, secs};
use crate::testbed::{OwnServer, quick, soon};

const ORDERED: &str = "ordered.fifo";
const PLAIN: &str = "plain";
const GROUPS: usize = 200;
/// The messages are numbers. Those from here on have no group, and some of them fail once or are
/// delayed.
const IN_GROUPS: usize = 50_000;
const ALL: usize = IN_GROUPS + 5_000;
const URL: &str = "CLOUDBRIDGE_TEST_URL";
const JOURNAL: &str = "CLOUDBRIDGE_TEST_JOURNAL";

async fn connect(provider: &str, url: &str) -> Cloud {
    let builder = Cloud::builder().set("cloud.provider", provider);
    builder.set(format!("cloud.{provider}.url"), url).build().await.unwrap()
}

/// Appends a line for each message that it has handled, so the journal has the order of them all.
async fn consume(cloud: Cloud, journal: &str) {
    let journal = Arc::new(File::options().append(true).open(journal).unwrap());
    let handler = async |body: String, delivery: Delivery, State(journal): State<Arc<File>>| {
        let number: usize = body.parse()?;
        sleep(millis(1)).await;
        if number >= IN_GROUPS && number.is_multiple_of(10) && delivery.attempt() == 1 {
            return Err("once".into());
        }
        let line = format!("{number} {}\n", std::process::id());
        Ok::<_, BoxError>((&*journal).write_all(line.as_bytes())?)
    };
    let options = || quick().concurrency(16).message_visibility(secs(5)).backoff(secs(1));
    let listeners = cloud.listeners().state(journal).listen(ORDERED, options(), handler);
    listeners.listen(PLAIN, options().max_attempts(10), handler).run().await.unwrap();
}

/// Goes on from the first message that is not confirmed, until all are.
async fn produce(cloud: &Cloud, mut numbers: Range<usize>) {
    let queue = cloud.queue(if numbers.start < IN_GROUPS { ORDERED } else { PLAIN });
    let message = |number: usize| match Message::from(number.to_string()) {
        message if number < IN_GROUPS => {
            (message.with_group((number % GROUPS).to_string()), SendOptions::new())
        }
        message if number % 10 == 1 => (message, SendOptions::new().delay(secs(2))),
        message => (message, SendOptions::new()),
    };
    while !numbers.is_empty() {
        let sent = queue.send_batch_with(numbers.clone().take(500).map(message)).await;
        numbers.start += sent.iter().take_while(|sent| sent.is_ok()).count();
        if let Some(error) = sent.into_iter().find_map(Result::err) {
            assert!(error.is_retryable(), "{error:#}");
            sleep(millis(100)).await;
        }
    }
}

struct Journal {
    file: File,
    unread: String,
    handled: BTreeSet<usize>,
    lines: usize,
    consumers: BTreeSet<String>,
}

impl Journal {
    /// A group may repeat messages after the kill, but never gets ahead of one that it has not had.
    fn read_on(&mut self) -> &Self {
        self.file.read_to_string(&mut self.unread).unwrap();
        let whole = self.unread.rfind('\n').map_or(0, |end| end + 1);
        for line in self.unread.drain(..whole).as_str().lines() {
            let (number, consumer) = line.split_once(' ').unwrap();
            let number: usize = number.parse().unwrap();
            if (GROUPS..IN_GROUPS).contains(&number) {
                assert!(self.handled.contains(&(number - GROUPS)), "{number} came too early");
            }
            self.handled.insert(number);
            self.consumers.insert(consumer.to_owned());
            self.lines += 1;
        }
        self
    }

    async fn reaches(&mut self, count: usize) {
        let mut last = (0, tokio::time::Instant::now());
        while self.read_on().handled.len() < count {
            if self.handled.len() > last.0 {
                last = (self.handled.len(), tokio::time::Instant::now());
            }
            assert!(last.1.elapsed() < secs(60), "it is stuck at {} of {count}", last.0);
            sleep(millis(20)).await;
        }
    }
}

/// The calling test starts itself again for each consumer.
async fn run(entry: &str, provider: &str, url: &str) {
    if let [Ok(url), Ok(journal)] = [URL, JOURNAL].map(env::var) {
        return consume(connect(provider, &url).await, &journal).await;
    }
    let (mut server, file) =
        (OwnServer::start(entry).await, tempfile::NamedTempFile::new().unwrap());
    let url = url.replace("PORT", &server.port.to_string());
    let (cloud, (unread, handled, lines, consumers)) =
        (connect(provider, &url).await, <_>::default());
    let mut journal = Journal { file: file.reopen().unwrap(), unread, handled, lines, consumers };
    for queue in [ORDERED, PLAIN] {
        cloud.queue(queue).create().await.unwrap();
    }

    let (before, plain_before) = (IN_GROUPS * 3 / 5, IN_GROUPS + 2_000);
    produce(&cloud, 0..before).await;
    let mut consumers = [(); 3]
        .map(|()| super::this_test().env(URL, &url).env(JOURNAL, file.path()).spawn().unwrap());
    // A listener that has not started would fail at start-up, as it should.
    let mut probes = ALL..;
    let mut hear_from_all = async |journal: &mut Journal| {
        journal.consumers.clear();
        while journal.read_on().consumers.len() < 3 {
            let first = probes.nth(49).unwrap() - 49;
            produce(&cloud, first..first + 50).await;
            sleep(millis(50)).await;
        }
        probes.start
    };
    soon(hear_from_all(&mut journal)).await;
    journal.reaches(before / 4).await;
    produce(&cloud, IN_GROUPS..plain_before).await;

    let outage = async {
        server.kill().await;
        let handled = journal.read_on().handled.range(..before).count();
        assert!(handled < before, "the kill came after the backlog had gone");
        server.restart().await;
        #[cfg(feature = "postgres")]
        if provider == "postgres" {
            use cloudbridge::postgres::sqlx::{Connection, PgConnection};
            PgConnection::connect(&url).await.expect("the testbed said up during the recovery");
        }
    };
    let (rest, plain_rest) = (before..IN_GROUPS, plain_before..ALL);
    soon(async { tokio::join!(outage, produce(&cloud, rest), produce(&cloud, plain_rest)) }).await;
    journal.read_on();
    let sent = soon(hear_from_all(&mut journal)).await;
    journal.reaches(sent).await;

    assert!(journal.lines < sent * 6 / 5, "{} deliveries of {sent} messages", journal.lines);
    for consumer in &mut consumers {
        assert_eq!(consumer.try_wait().unwrap(), None);
    }
    for queue in [ORDERED, PLAIN] {
        assert_eq!(cloud.queue(queue).stats().await.unwrap().dead, Some(0));
    }
    drop(consumers);
    server.stop().await;
}
