//! Listeners that die, on every layout. Only real failures count as attempts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use cloudbridge::CloudBuilder;
use cloudbridge::prelude::*;
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use tokio::runtime::Builder;
use tokio::sync::Notify;

use crate::support::{Log, counts, listen, millis, secs};
use crate::testbed::{quick, soon, unique};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Run {
    Failed { attempt: u32 },
    Killed { was_alone: bool },
}

/// One queue, and the runs of its messages by their ids.
#[derive(Clone)]
struct Scene {
    builder: Arc<dyn Fn() -> CloudBuilder + Send + Sync>,
    queue: String,
    has_envelopes: bool,
    runs: Log<(String, Run)>,
}

impl Scene {
    async fn cloud(&self) -> Cloud {
        (self.builder)().build().await.unwrap()
    }

    async fn send(&self, count: usize) -> Vec<String> {
        let message = |number| {
            let envelope = format!(
                r#"{{"job":"urn:a","trace_id":"t","data":{{}},"meta":{{"id":"m{number}","schema_version":1}},"attempts":0}}"#
            );
            let text = if self.has_envelopes { envelope } else { format!("{number}") };
            match Message::from(text) {
                message if self.queue.ends_with(".fifo") => {
                    message.with_group(format!("{}", number % 3))
                }
                message => message,
            }
        };
        let sent = self.cloud().await.queue(&self.queue).send_batch((0..count).map(message)).await;
        sent.into_iter().map(Result::unwrap).collect()
    }

    fn runs_of(&self, id: &str) -> Vec<Run> {
        self.runs.entries().into_iter().filter(|(of, _)| of == id).map(|(_, run)| run).collect()
    }

    /// Listens until a handler kills the process, or else until the queue is empty. Every other run
    /// fails. The process is a runtime, whose tasks and connections all end with it.
    async fn live(&self, kills: impl Fn(&Delivery) -> bool + Send + Sync + 'static) -> bool {
        let scene = self.clone();
        let life = async move {
            let (death, running) = (Arc::new(Notify::new()), Arc::new(AtomicU32::new(0)));
            let (cloud, runs, dying) = (scene.cloud().await, scene.runs.clone(), death.clone());
            let queue = cloud.queue(&scene.queue);
            let handler = move |delivery: Delivery| {
                let (runs, running, dying) = (runs.clone(), running.clone(), dying.clone());
                let (is_fatal, queue) = (kills(&delivery), queue.clone());
                async move {
                    let (id, attempt) = (delivery.id().to_owned(), delivery.attempt());
                    let others = running.fetch_add(1, SeqCst);
                    tokio::time::sleep(millis(20)).await;
                    if is_fatal {
                        while !has_failures(&queue, &id, attempt - 1).await {}
                        let was_alone = others == 0 && running.load(SeqCst) == 1;
                        runs.note((id, Run::Killed { was_alone }));
                        dying.notify_one();
                        return std::future::pending().await;
                    }
                    running.fetch_sub(1, SeqCst);
                    runs.note((id, Run::Failed { attempt }));
                    Err::<(), _>("no")
                }
            };
            let options = quick().concurrency(4).max_deliveries(4).message_visibility(secs(2));
            let listener = listen(&cloud, &scene.queue, options, handler).await;
            tokio::select! {
                () = death.notified() => true,
                drained = listener.drained() => drained.map(|()| false).unwrap(),
            }
        };
        let process = move || {
            Builder::new_current_thread().enable_all().build().unwrap().block_on(soon(life))
        };
        tokio::task::spawn_blocking(process).await.unwrap()
    }

    async fn only_the_killer_pays_for_its_crashes(self, case: &str) {
        let mut ids = self.send(9).await;
        let killer = ids.remove(1);
        let kills = |killer: String| move |delivery: &Delivery| delivery.id() == killer;
        while self.live(kills(killer.clone())).await {
            assert!(self.runs_of(&killer).len() < 9, "{case}: it is never dead-lettered");
        }
        assert_eq!(counts(&self.cloud().await, &self.queue).await, [0, 0, 0, 9], "{case}");
        let runs = self.runs_of(&killer);
        assert!(runs.ends_with(&[Run::Killed { was_alone: true }; 2]), "{case}: {runs:?}");
        for id in ids {
            // A crash can lose a failure that was not stored yet, so an attempt may come twice.
            let runs = self.runs_of(&id);
            let mut rest = runs.iter();
            let has = |attempt| rest.any(|run| *run == Run::Failed { attempt });
            assert!([1, 2, 3].into_iter().all(has), "{case}: {runs:?}");
        }
    }

    async fn a_failure_outlives_the_process(self, case: &str) {
        let id = self.send(1).await.remove(0);
        assert!(self.live(|delivery| delivery.attempt() == 2).await, "{case}");
        assert!(!self.live(|_| false).await, "{case}");
        let [first, second, third] = [1, 2, 3].map(|attempt| Run::Failed { attempt });
        let expected = [first, Run::Killed { was_alone: true }, second, third];
        assert_eq!(self.runs_of(&id), expected, "{case}");
        assert_eq!(counts(&self.cloud().await, &self.queue).await, [0, 0, 0, 1], "{case}");
    }
}

/// Whether the server has this many failures of a message.
async fn has_failures(queue: &QueueClient, id: &str, failures: u32) -> bool {
    let peeked: Vec<_> = queue.peek(99).try_collect().await.unwrap();
    peeked.iter().any(|it| it.id == id && it.attempts.is_some_and(|it| it.failures == failures))
}

/// Plays both scenes on each layout of a server, all at once.
pub(super) async fn attempts_are_true(server: fn() -> CloudBuilder) {
    let cases = [
        ("native", "", false),
        ("native", ".fifo", false),
        ("laravel", "", true),
        ("laravel", "", false),
        ("list", "", true),
        ("list", "", false),
    ];
    let play = async |(layout, ending, has_envelopes): (&'static str, &str, bool)| {
        let scene = || {
            // The braces are for a cluster.
            let (space, queue) = (unique(), format!("{{{}}}{ending}", unique()));
            let format = format!("cloud.queues.{queue}.format");
            let builder = move || {
                let builder = server().set("cloud.redis.namespace", &space);
                let builder = builder.set("cloud.redis.layout", layout);
                if has_envelopes { builder.set(&format, "babelqueue") } else { builder }
            };
            Scene { builder: Arc::new(builder), queue, has_envelopes, runs: Log::new() }
        };
        let case = format!("{layout}{ending}, envelopes: {has_envelopes}");
        tokio::join!(
            scene().only_the_killer_pays_for_its_crashes(&case),
            scene().a_failure_outlives_the_process(&case),
        );
    };
    join_all(cases.map(play)).await;
}
