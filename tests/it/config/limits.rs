//! Files that are small, and would take a great deal of time or memory.

use super::*;
use crate::support::assert_says;

#[tokio::test]
async fn a_key_that_is_too_long_is_refused_by_its_start() {
    let (dotted, long) = (["a"; 32_000].join("."), "é".repeat(600));
    for text in [
        format!("cloud:\n  queues:\n    ? {dotted}\n    : 1"),
        format!("shop:\n  ? {dotted}\n  : {{ a: 1, b: 2 }}"),
        format!("shop:\n  {long}: 1"),
    ] {
        let refused = refusal(Folder::with(text).builder()).await;
        assert!(refused.len() < 300, "{refused}");
        assert_says(refused, &["cloudbridge.yaml:", "64 parts and 1024 bytes"]);
    }
    let in_code = Cloud::builder().set(format!("cloud.queues.{dotted}"), 1);
    assert_says(refusal(in_code).await, &["cloud.queues.a.a", "64 parts"]);
}

#[tokio::test]
async fn many_uses_of_a_large_placeholder_are_refused() {
    let uses = |count| String::from_iter((0..count).map(|at| format!("k{at}: ${{big}}\n")));
    let big = format!("cloud.provider: memory\nbig: {}\n", "x".repeat(500_000));
    let refused = refusal(Folder::with(big.clone() + &uses(20_000)).builder()).await;
    assert_says(refused, &["cloudbridge.yaml:36: k33", "16 MiB"]);
    assert_eq!(load(big + &uses(3)).await.config().get::<String>("k2").unwrap().len(), 500_000);
}

/// With a search of all entries for each of them, this outlasts the test runner's limit.
#[tokio::test]
async fn ten_thousand_queues_can_name_each_other() {
    let entry =
        |at| format!("    q{at}: {{ deadLetter: \"${{cloud.queues.last.destination}}-{at}\" }}\n");
    let entries = String::from_iter((0..10_000).map(entry));
    let start = "cloud:\n  provider: memory\n  queues:\n    last: { destination: end }\n";
    let cloud = load(start.to_owned() + &entries).await;
    assert_eq!(shown(&cloud, "cloud.queues.q9999.deadLetter"), "end-9999");
}
