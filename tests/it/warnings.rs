//! What start-up says of listeners that work, though hardly as they were meant to.

use std::time::Duration;

use cloudbridge::listener::{Failure, RetryPolicy};
use cloudbridge::stream::StreamOptions;

use crate::support::{Warnings, builder, listen, memory, options, secs};

struct Twice;

impl RetryPolicy for Twice {
    fn max_attempts(&self) -> u32 {
        2
    }

    fn backoff(&self, _: u32, _: &Failure) -> Option<Duration> {
        Some(secs(1))
    }
}

async fn ignore(_: String) {}

/// What follows each `marker`, up to the advice.
fn findings(warnings: &Warnings, marker: &str) -> Vec<String> {
    let found = |line: &str| Some(line.split_once(marker)?.1.split(';').next()?.to_owned());
    warnings.text().lines().filter_map(found).collect()
}

#[tokio::test(start_paused = true)]
async fn retry_keys_that_a_policy_replaces_are_named_once_for_each_listener() {
    let cloud = builder()
        .set("cloud.queues.a.retry.maxAttempts", 5)
        .set("cloud.queues.b.retry.maxAttempts", 6)
        .set("cloud.queues.plain.retry.maxAttempts", 7)
        .set("cloud.streams.s.retry.multiplier", 2);
    let (cloud, warnings) = (cloud.build().await.unwrap(), Warnings::record());
    let listeners = cloud
        .listeners()
        .listen("plain", options(), ignore)
        .listen(["a", "b"], options().id("both").backoff(secs(3)).retry_policy(Twice), ignore)
        .listen("unset", options().retry_policy(Twice), ignore)
        .listen_to_stream("s", StreamOptions::new().id("records").retry_policy(Twice), ignore);
    listeners.start().await.unwrap().shutdown().await.unwrap();

    let expected = [
        "`both` has a RetryPolicy, which takes the place of retry.backoffMs, retry.maxAttempts",
        "`records` has a RetryPolicy, which takes the place of retry.multiplier",
    ];
    assert_eq!(findings(&warnings, ": listener "), expected);
}

#[tokio::test(start_paused = true)]
async fn a_shared_policy_replaces_the_shared_retry_keys_with_a_warning() {
    let cloud = builder().set("cloud.messaging.retry.maxAttempts", 5).build().await.unwrap();
    let warnings = Warnings::record();
    let listeners = cloud.listeners().defaults(options().retry_policy(Twice));
    listeners.listen("q", options(), ignore).run_until_empty().await.unwrap();

    let expected = ["`q` has a RetryPolicy, which takes the place of retry.maxAttempts"];
    assert_eq!(findings(&warnings, ": listener "), expected);
}

#[tokio::test(start_paused = true)]
async fn listeners_that_compete_for_a_queue_are_named_also_under_an_alias() {
    let cloud = builder().set("cloud.queues.alias.destination", "q").build().await.unwrap();
    let warnings = Warnings::record();
    let listeners = cloud
        .listeners()
        .listen("q", options().id("bill"), ignore)
        .listen("other", options(), ignore)
        .listen("alias", options().id("ship"), ignore);
    listeners.run_until_empty().await.unwrap();

    let expected = "`bill` and `ship` compete for queue \"alias\" (destination \"q\") on MEMORY, \
                    so each message reaches only one of them";
    assert_eq!(findings(&warnings, "the listeners "), [expected]);
}

#[tokio::test(start_paused = true)]
async fn listeners_of_two_starts_compete_only_while_both_run() {
    let (cloud, warnings) = (memory().await, Warnings::record());
    listen(&cloud, "q", options().id("stopped"), ignore).await.shutdown().await.unwrap();
    // A listener outlives its handle.
    drop(listen(&cloud, "q", options().id("first"), ignore).await);
    let _elsewhere = listen(&memory().await, "q", options().id("elsewhere"), ignore).await;
    assert_eq!(warnings.text(), "");

    let _second = listen(&cloud, "q", options().id("second"), ignore).await;
    let found = findings(&warnings, "the listeners ");
    assert!(matches!(&found[..], [one] if one.starts_with("`first` and `second`")), "{found:?}");
}
