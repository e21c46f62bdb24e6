use serde_json::json;

use std::os::unix::fs::PermissionsExt;

use crate::support::{Folder, QUICK_RETRIES};

#[test]
fn a_file_goes_through_a_handler_in_an_empty_folder() {
    let folder = Folder::new();
    folder.write("orders.jsonl", "{\"id\":1}\n{\"id\":2}\n");
    folder.ok("send orders --file orders.jsonl");
    let out = folder.ok("listen orders --until-empty -- cat; echo \" $CLOUDBRIDGE_QUEUE\"");
    assert_eq!(out, "{\"id\":1} orders\n{\"id\":2} orders\n");
    assert_eq!(folder.counts("orders"), [0; 4]);
}

#[test]
fn a_failing_command_is_retried_and_dead_lettered_and_can_be_redriven() {
    let folder = Folder::configured(QUICK_RETRIES);
    folder.ok("send q.fifo $(false) --group g -H tenant=a");
    let script = "echo $CLOUDBRIDGE_ATTEMPT $CLOUDBRIDGE_GROUP $CLOUDBRIDGE_HEADERS; exit 7";
    let out = folder.ok(&format!("listen q.fifo --until-empty -- {script}"));
    assert_eq!(out, [1, 2, 3].map(|n| format!("{n} g {{\"tenant\":\"a\"}}\n")).concat());

    let letter = folder.json("dlq list q.fifo").remove(0);
    assert_eq!((&letter["body"], &letter["attempts"]), (&json!("$(false)"), &json!(3)));
    assert_eq!(letter["error"], "\"sh\" failed: exit status: 7");
    assert_eq!(letter["headers"]["tenant"], "a");

    assert_eq!(folder.json("dlq redrive q.fifo"), [json!({ "moved": 1, "left": 0 })]);
    let again = folder.json("listen q.fifo --until-empty").remove(0);
    assert_eq!((&again["attempt"], &again["headers"]), (&json!(1), &json!({ "tenant": "a" })));
}

#[test]
fn max_takes_exactly_that_many_and_leaves_the_rest_undelivered() {
    let folder = Folder::new();
    folder.send_numbers(500);
    assert_eq!(folder.ok("listen q --max 120 --concurrency 4").lines().count(), 120);
    let rest = folder.json("queue peek q --max 500");
    assert_eq!(rest.len(), 380);
    assert!(rest.iter().all(|record| record["deliveries"] == 0));
}

#[test]
fn until_empty_waits_for_a_delayed_message() {
    let folder = Folder::new();
    folder.ok("send q later --delay 700ms");
    assert_eq!(folder.ok("listen q --until-empty"), "later\n");
}

#[test]
fn a_command_that_cannot_run_costs_the_messages_nothing() {
    let folder = Folder::configured(QUICK_RETRIES);
    folder.send_numbers(3);
    folder.run("listen q --until-empty -- ./missing").fails(2, &["cannot run \"./missing\""]);
    folder.write("crlf", "#!/bin/sh\r\ncat\r\n");
    std::fs::set_permissions(folder.path().join("crlf"), PermissionsExt::from_mode(0o755)).unwrap();
    folder.run("listen q --until-empty -- ./crlf").fails(2, &["LF line ends"]);
    assert_eq!(folder.counts("q"), [3, 0, 0, 0]);
    assert!(folder.json("queue peek q").iter().all(|record| record["deliveries"] == 0));
}

#[test]
fn a_timeout_ends_the_command_and_its_children() {
    let folder = Folder::configured("cloud.messaging.retry.maxAttempts: 1");
    folder.ok("send q x");
    // The child shares the output pipe, so this returns only once that has ended too.
    folder.ok("listen q --until-empty --timeout 100ms -- sleep 600; true");
    assert_eq!(folder.json("dlq list q")[0]["error_type"], "timeout");
}

#[test]
fn a_closed_pipe_loses_nothing_that_was_not_written() {
    // Each line is larger than a pipe holds, so none can be written after the last that is read.
    let folder = Folder::new();
    let sent: String = (10..40).map(|n| format!("{n}{}\n", "x".repeat(200_000))).collect();
    folder.feed("send q --file -", &sent).ok();

    let mut listening = folder.start("listen q");
    let read: Vec<_> = listening.lines().take(5).map(Result::unwrap).collect();
    listening.wait().ok();
    assert_eq!(folder.counts("q"), [25, 0, 0, 0]);
    let rest = folder.ok("listen q --until-empty");
    let mut all: Vec<_> = read.iter().map(String::as_str).chain(rest.lines()).collect();
    all.sort_unstable();
    assert!(all.into_iter().eq(sent.lines()));
}

#[test]
fn a_command_that_exits_with_0_when_it_is_stopped_has_failed() {
    let folder = Folder::configured("cloud.messaging.retry.maxAttempts: 1");
    folder.ok("send q x");
    // The child ignores SIGTERM, and holds the output pipe until it is killed.
    let script = "trap 'exit 0' TERM; (trap '' TERM; sleep 600) & wait";
    folder.ok(&format!("listen q --until-empty --timeout 500ms -- {script}"));
    assert_eq!(folder.json("dlq list q")[0]["error_type"], "timeout");
}

#[test]
fn a_closed_pipe_under_a_command_makes_no_dead_letters() {
    let folder = Folder::configured(QUICK_RETRIES);
    folder.send_numbers(20);
    let mut listening = folder.start("listen q --until-empty -- yes");
    drop(listening.lines());
    listening.wait().ok();
    assert_eq!(folder.counts("q"), [20, 0, 0, 0]);
}
