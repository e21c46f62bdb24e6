use crate::support::Folder;

const QUICK: &str = "cloud.messaging.retry.backoffMs: 1\n\
                     cloud.streams.s: { idleBetweenPolls: 10ms, consumerBackoff: 10ms }\n";

#[test]
fn a_group_resumes_and_status_shows_how_far_it_is() {
    let folder = Folder::configured(QUICK);
    folder.ok("stream create s --shards 2");
    assert_eq!(folder.ok("stream list"), "s\n");
    folder.write("lines", "\u{feff}1\r\n\r\n2\r\n3\r\n4");
    folder.ok("stream put s --file lines --key k");
    assert_eq!(folder.ok("stream listen s --group g --max 3"), "1\n2\n3\n");

    let status = folder.json("stream status s");
    let behind = Vec::from_iter(status.iter().filter(|shard| shard["lag_ms"] != 0));
    assert_eq!((status.len(), behind.len(), &behind[0]["group"]), (2, 1, &"g".into()));
    let rest = folder.json("stream listen s --group g --until-empty").remove(0);
    assert_eq!((&rest["body"], &rest["key"]), (&"4".into(), &"k".into()));
    let table = folder.ok("stream status s --group g");
    assert!(
        table.starts_with("group  shard  ") && table.contains(rest["sequence"].as_str().unwrap())
    );

    assert_eq!(folder.ok("stream listen s --until-empty"), "");
    assert_eq!(folder.ok("stream listen s --from EARLIEST --until-empty"), "1\n2\n3\n4\n");
    assert_eq!(folder.ok("stream listen s --from 2020-01-01T00:00:00Z --max 1"), "1\n");
    folder.run("stream delete s").fails(2, &["--yes"]);
    folder.ok("stream delete s --yes");
    folder.run("stream status s").fails(1, &["\"s\"", "does not exist"]);
}

#[test]
fn keys_come_from_a_field_and_static_instances_divide_the_shards() {
    let folder = Folder::configured(QUICK);
    folder.ok("stream create s --shards 3");
    assert_eq!(folder.ok("stream split s shardId-000000000001").lines().count(), 2);
    let lines: String = (0..40).map(|user| format!("{{\"user\": {user}}}\n")).collect();
    folder.write("bad", format!("{lines}{{\"User\": 1}}\n"));
    let put = |file: &str| folder.run(&format!("stream put s --file {file} --key-field user"));
    put("bad").fails(2, &["nothing was sent", "line 41", "no member \"user\""]);
    folder.write("good", lines);
    put("good").ok();

    let counts = [(1, "13"), (0, "024")].map(|(index, digits)| {
        let line = format!("stream listen s -g g --instance-count 2 --instance-index {index}");
        let records = folder.json(&format!("{line} --until-empty"));
        let is_its = |shard: &str| shard.ends_with(|digit| digits.contains(digit));
        assert!(records.iter().all(|record| is_its(record["shard"].as_str().unwrap())));
        records.len()
    });
    assert!(counts[0] > 0 && counts[0] + counts[1] == 40, "{counts:?}");
}

#[test]
fn a_failing_command_stops_its_shard_unless_there_is_a_dead_letter_queue() {
    let folder = Folder::configured(QUICK);
    folder.feed("stream put s --file - --key k", "1\nbad\n3\n").ok();
    let script =
        "body=$(cat); test $body != bad && echo $CLOUDBRIDGE_STREAM $CLOUDBRIDGE_KEY $body";
    let stopped = folder.run(&format!("stream listen s -g g --until-empty -- {script}"));
    assert_eq!(stopped.out, b"s k 1\n");
    stopped.fails(1, &["stopped at the record shardId-000000000000/"]);
    let line = format!("stream listen s -g g --until-empty --dead-letter failed -- {script}");
    assert_eq!(folder.ok(&line), "s k 3\n");
    assert_eq!(folder.json("queue peek failed")[0]["body"], "bad");
}
