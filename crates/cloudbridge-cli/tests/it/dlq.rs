use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Folder, eventually};

const ENVELOPE: &str = r#"{"job":"urn:paid","trace_id":"AB-12","data":{},"meta":{"id":"m-3","schema_version":1},"attempts":3,"dead_letter":{"reason":"failed","error":"card declined","failed_at":1000,"original_queue":"q","attempts":3}}"#;

fn letter(body: &str, error: &str) -> Value {
    let headers =
        json!({ "x-cloudbridge-error-type": "error", "x-cloudbridge-error-message": error });
    json!({ "body": body, "headers": headers })
}

fn bodies(records: Vec<Value>) -> Vec<String> {
    records.iter().map(|record| format!("{:.8}", record["body"].as_str().unwrap())).collect()
}

#[test]
fn each_filter_chooses_for_list_redrive_and_purge() {
    let (folder, mut traced) = (Folder::new(), letter("two", "No Stock"));
    let trace = "0af7651916cd43dd8448eb211c80319c";
    traced["headers"]["traceparent"] = format!("00-{trace}-b7ad6b7169203331-01").into();
    traced["headers"]["x-cloudbridge-source-id"] = "77".into();
    traced["group"] = "g".into();
    folder.bury([letter("one", "no stock"), traced, json!({ "body": ENVELOPE })]);
    let envelope = &ENVELOPE[..8];
    for (filter, expected) in [
        ("--error STOCK", &["one", "two"][..]),
        ("--error stock --max 1", &["one"]),
        ("--error declined", &[envelope]),
        ("--urn urn:paid", &[envelope]),
        ("--older-than 1h", &[envelope]),
        ("--newer-than 1h", &["one", "two"]),
        ("--id 1 --id 3", &["one", envelope]),
        ("--message-id 77 --message-id m-3", &["two", envelope]),
        (&format!("--trace-id {trace}"), &["two"]),
        ("--trace-id ab-12", &[envelope]),
        ("--group g", &["two"]),
        ("--group g --urn urn:paid", &[]),
    ] {
        assert_eq!(bodies(folder.json(&format!("dlq list q {filter}"))), expected, "{filter}");
        let dry = folder.json(&format!("dlq redrive q {filter} --dry-run"));
        assert_eq!(dry, [json!({ "would_move": expected.len() })], "{filter}");
    }
    folder.run("dlq purge q --yes --error=").fails(2, &["--error"]);
    folder.run("dlq purge q --id 1").fails(2, &["--yes"]);
    assert_eq!(folder.json("dlq purge q --dry-run"), [json!({ "would_remove": 3 })]);
    assert_eq!(folder.counts("q"), [0, 0, 0, 3]);

    folder.ok("dlq redrive q --urn urn:paid --replay-bypass");
    let redriven = folder.json("queue peek q").remove(0);
    assert_eq!(redriven["headers"]["bq-replay-bypass"], "1");
    assert!(!redriven["body"].as_str().unwrap().contains("dead_letter"));
    assert_eq!(folder.json("dlq purge q --id 1 --yes"), [json!({ "removed": 1, "left": 1 })]);
    assert_eq!(bodies(folder.json("dlq list q")), ["two"]);
    assert_eq!(folder.json("dlq purge q --yes"), [json!({ "removed": null, "left": 0 })]);

    folder.ok("send unheard one");
    assert_eq!(folder.json("dlq purge unheard --dry-run"), [json!({ "would_remove": 0 })]);
    assert_eq!(folder.json("dlq purge unheard --yes"), [json!({ "removed": 0, "left": 0 })]);
}

#[test]
fn an_export_imports_whole_however_it_was_saved() {
    let folder = Folder::new();
    let binary = json!({ "body": "AP8=", "body_encoding": "base64", "group": "é", "headers": { "a": "\n" } });
    folder.bury([letter("", "no"), binary, json!({ "body": ENVELOPE })]);
    let contents = || {
        let kept = |it: &Value| ["body", "headers", "group", "error"].map(|key| it[key].clone());
        Vec::from_iter(folder.json("dlq list q").iter().map(kept))
    };
    let before = contents();
    folder.ok("dlq export q --file dead.jsonl");
    let export = folder.read("dead.jsonl");
    assert_eq!(folder.ok("dlq export q"), export);
    folder.ok("dlq purge q --yes");
    folder.run("dlq export q --file dead.jsonl").fails(2, &["exists"]);

    for (last, says) in [("[1]", "not a line of"), (r#"{"version":2,"body":""}"#, "later release")]
    {
        folder.write("bad.jsonl", format!("{export}{last}"));
        folder
            .run("dlq import q --file bad.jsonl")
            .fails(1, &["nothing was imported", "line 4", says]);
    }
    folder.write("saved.jsonl", format!("\u{feff}{}", export.replace('\n', "\r\n\r\n")));
    folder.ok("dlq import q --file saved.jsonl");
    assert_eq!(contents(), before);
}

#[test]
fn an_interrupted_redrive_loses_nothing() {
    for signal in [Signal::INT, Signal::KILL] {
        let folder = Folder::new();
        folder.bury((0..600).map(|number| letter(&number.to_string(), "no")));
        let mut redrive = folder.start("dlq redrive q --rate 10");
        eventually(|| folder.counts("q")[0] > 1);
        redrive.signal(signal);
        assert_eq!(redrive.wait().code, (signal == Signal::INT).then_some(1));

        let (moved, left) = (folder.json("queue peek q --max 999"), folder.json("dlq list q"));
        assert!(!left.is_empty());
        let mut all = bodies([moved, left].concat());
        if signal == Signal::KILL {
            all.dedup();
        }
        assert_eq!(all, Vec::from_iter((0..600).map(|number| number.to_string())));
    }
}

#[test]
fn terminal_escapes_never_reach_a_listing() {
    let (folder, hostile) = (Folder::new(), "\u{1b}]0;x\u{7}\u{9b}2J\u{202e}");
    folder.bury([letter(hostile, hostile)]);
    for command in ["dlq list q", "queue peek q.dlq"] {
        let listing = folder.ok(command);
        assert!(listing.contains(r"\u{1b}]0;x") && listing.is_ascii(), "{listing:?}");
        assert!(!listing.replace(['\n', '\t'], "").contains(char::is_control), "{listing:?}");
    }
}

#[test]
fn a_purge_leaves_the_dead_letters_of_other_queues() {
    let folder = Folder::configured("cloud.queues.q.deadLetter: shared");
    let of = |queue| json!({ "body": queue, "headers": { "x-cloudbridge-source-queue": queue } });
    for filter in ["", " --older-than 0s"] {
        folder.bury([of("q"), of("mails")]);
        assert_eq!(folder.json(&format!("dlq purge q --yes{filter}"))[0]["removed"], 1);
    }
    assert_eq!(folder.ok("dlq list q").matches("on \"mails\"").count(), 2);
}

#[test]
fn an_export_that_lacks_a_large_body_fails() {
    let folder = Folder::new();
    let store = folder.path().join("store");
    folder.write(
        "cloudbridge.yaml",
        format!("cloud.messaging.largePayloads: file://{}/", store.display()),
    );
    folder.ok("queue create q");
    folder.feed("send q.dlq --whole --file -", vec![b'x'; 17 << 20]).ok();
    std::fs::remove_dir_all(store).unwrap();
    folder.run("dlq export q --file dead.jsonl").fails(1, &["was not written", "--partial"]);
    folder.ok("dlq export q --file dead.jsonl --partial");
}
