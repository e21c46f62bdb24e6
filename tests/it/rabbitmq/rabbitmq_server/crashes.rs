//! Only a message that has really killed its process is dead-lettered for that.

use cloudbridge::listener::ListenerOptions;
use cloudbridge::{CancellationToken, Message, QueueClient, headers};

use super::{at, created, look, port, rabbitmq, url};
use crate::support::{Log, grouped, listen, millis, peek, secs, send};
use crate::testbed::{Cable, finish, quick, soon};

const BODIES: &str = "A1 A2 A3 B1 B2 C1";
const KILLER: &str = "A1";

fn options() -> ListenerOptions {
    quick().concurrency(4).max_deliveries(6)
}

/// Runs a listener on a runtime of its own, which stops dead when the killer runs. False if the
/// listener has emptied the queue instead.
async fn is_killed(queue: &QueueClient, done: &Log) -> bool {
    let (cable, name, done) = (Cable::to(port()).await, queue.name().to_owned(), done.clone());
    let (url, killed) = (url(cable.port), CancellationToken::new());
    let life = async move {
        let (cloud, kill) = (at(&url).build().await.unwrap(), killed.clone());
        let handler = move |body: String| {
            let (kill, done) = (kill.clone(), done.clone());
            async move {
                if body == KILLER {
                    kill.cancel();
                    std::future::pending::<()>().await;
                }
                tokio::time::sleep(millis(50)).await;
                done.push(body);
            }
        };
        let running = listen(&cloud, &name, options(), handler).await;
        let is_killed = killed.run_until_cancelled(finish(&running)).await.is_none();
        (is_killed, running)
    };
    let process = tokio::task::spawn_blocking(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (is_killed, _running) = runtime.block_on(life);
        drop(cable);
        is_killed
    });
    soon(process).await.unwrap()
}

async fn a_killer_goes_alone(kind: &str, ending: &str) {
    let (cloud, queue) = created(rabbitmq().set("cloud.rabbitmq.queueType", kind), ending).await;
    let fitting = |it: Message| if ending.is_empty() { it.without_group() } else { it };
    send(&cloud, queue.name(), grouped(BODIES).into_iter().map(fitting)).await;
    let (done, mut crashes) = (Log::new(), 0);
    while is_killed(&queue, &done).await {
        crashes += 1;
        assert!(crashes < 20, "the killer circles on a {kind} queue{ending}");
    }
    assert!(crashes >= 3, "{crashes} crashes cannot include three solo runs");

    let letters = peek(&cloud, queue.dead_letters().await.unwrap().name()).await;
    let cause = |it: &Message| format!("{:?} {:?}", it.text(), it.header(headers::ERROR_TYPE));
    assert_eq!(Vec::from_iter(letters.iter().map(cause)), [r#"Ok("A1") Some("max-deliveries")"#]);
    let mut done = done.entries();
    done.sort();
    done.dedup();
    assert_eq!(done.join(" "), "A2 A3 B1 B2 C1");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killer_is_dead_lettered_without_its_neighbours() {
    tokio::join!(a_killer_goes_alone("classic", ""), a_killer_goes_alone("quorum", ""));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killer_on_an_ordered_queue_is_dead_lettered_without_its_followers() {
    tokio::join!(a_killer_goes_alone("classic", ".fifo"), a_killer_goes_alone("quorum", ".fifo"));
}

#[tokio::test]
async fn looks_at_an_ordered_queue_bring_no_message_to_the_limit() {
    let ((cloud, queue), log) = (created(rabbitmq(), ".fifo").await, Log::new());
    send(&cloud, queue.name(), grouped("A1 A2 A3")).await;
    for _ in 0..8 {
        assert_eq!(look(&queue, 9).await.len(), 3);
    }
    finish(&listen(&cloud, queue.name(), options(), log.taking(secs(0))).await).await;
    assert_eq!(log.line(), "A1 A2 A3");
}
