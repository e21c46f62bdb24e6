//! Where a retry's count is kept: in a copy, in a session's state, or in the process.

use serde_json::json;

use super::{SEND_LISTEN, figures, service_bus, with_rule};
use crate::support::attempts::{failing, slow_retries};
use crate::support::{Log, grouped, listen, peek, secs, send};
use crate::testbed::{finish, quick, soon, unique};

const LISTEN: &str = "SharedAccessKeyName=listen;SharedAccessKey=listen-key";

#[tokio::test]
async fn a_key_that_may_only_listen_retries_in_the_process() {
    let (owner, name) = (service_bus().build().await.unwrap(), unique());
    send(&owner, &name, ["x"]).await;
    let (cloud, attempts) = (with_rule(LISTEN).build().await.unwrap(), Log::new());
    let options = slow_retries().dead_letter("native");
    let running = listen(&cloud, &name, options, failing(&attempts)).await;
    soon(attempts.reaches(3)).await;
    assert!(running.is_healthy(), "{running:?}");
    finish(&running).await;
    let letters = peek(&owner, &format!("{name}/$DeadLetterQueue")).await;
    assert_eq!((attempts.entries(), letters.len()), (vec![1, 2, 3], 1));
}

/// Also a lone subscription gets none, since one of its rules could drop the copy.
#[tokio::test]
async fn no_retry_is_sent_to_a_topic() {
    let run = async |subscriptions: usize| {
        let (cloud, topic, attempts) = (service_bus().build().await.unwrap(), unique(), Log::new());
        let names = Vec::from_iter(
            (0..subscriptions).map(|_| format!("{topic}/subscriptions/{}", unique())),
        );
        for name in &names {
            cloud.queue(name).create().await.unwrap();
        }
        send(&cloud, &topic, ["x"]).await;
        finish(&listen(&cloud, &names[0], slow_retries(), failing(&attempts)).await).await;
        assert_eq!(attempts.entries(), [1, 2, 3]);
        assert_eq!(figures(&topic).await["calls"]["send"], 1);
    };
    tokio::join!(run(1), run(2));
}

#[tokio::test]
async fn a_restart_keeps_the_attempts_without_manage() {
    let run = async |name: String| {
        let owner =
            service_bus().set(format!("cloud.queues.{name}.azure.duplicateDetection"), true);
        let (owner, attempts) = (owner.build().await.unwrap(), Log::new());
        owner.queue(&name).create().await.unwrap();
        let message = grouped("A1").remove(0);
        send(
            &owner,
            &name,
            [if name.ends_with("fifo") { message } else { message.without_group() }],
        )
        .await;

        let cloud = with_rule(SEND_LISTEN).build().await.unwrap();
        for so_far in 1..=3 {
            let running = listen(&cloud, &name, quick().backoff(secs(1)), failing(&attempts)).await;
            soon(attempts.reaches(so_far)).await;
            running.shutdown().await.unwrap();
        }
        assert_eq!(attempts.entries(), [1, 2, 3], "{name}");
        assert_eq!(owner.queue(&name).stats().await.unwrap().dead, Some(1));
        assert_eq!(figures(&name).await["states"], json!([]));
    };
    tokio::join!(run(unique()), run(unique() + ".fifo"));
}
