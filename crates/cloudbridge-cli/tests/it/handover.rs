//! What a command gets of its message.

use serde_json::{Value, json};

use crate::support::Folder;

#[test]
fn the_body_is_whole_with_no_more_help_from_the_listener() {
    let folder = Folder::new();
    folder.feed("send q --file - --whole", vec![b'x'; 1_000_000]).ok();
    let script = "kill -STOP $PPID; timeout 20 wc -c; kill -CONT $PPID";
    assert_eq!(folder.ok(&format!("listen q --max 1 -- {script}")).trim(), "1000000");
}

#[test]
fn headers_that_no_variable_can_hold_come_in_a_file() {
    let (mut folder, value) = (Folder::new(), "x".repeat(70_000));
    folder.variables.insert("CLOUDBRIDGE_HEADERS", "inherited".to_owned());
    folder.ok(&format!("send q x -H a={value} -H b={value}"));
    let script =
        "echo $CLOUDBRIDGE_HEADERS_FILE$CLOUDBRIDGE_HEADERS; cat $CLOUDBRIDGE_HEADERS_FILE";
    let out = folder.ok(&format!("listen q --until-empty -- {script}"));
    let (file, headers) = out.split_once('\n').unwrap();
    assert!(serde_json::from_str::<Value>(headers).unwrap() == json!({ "a": value, "b": value }));
    assert!(!std::fs::exists(file).unwrap());
}

#[test]
fn a_group_that_no_variable_can_hold_is_dead_lettered_and_the_rest_run() {
    let folder = Folder::new();
    let groups = ["x".repeat(140_000), "a\0b".to_owned(), "usual".to_owned()];
    folder.bury(groups.map(|group| json!({ "body": "x", "group": group })));
    // Imported letters are on this queue as they were written.
    let ended = folder.run("listen q.dlq --until-empty -- echo $CLOUDBRIDGE_GROUP");
    assert!(ended.err.len() < 20_000);
    assert_eq!(ended.ok(), "usual\n");
    let letters = folder.json("dlq list q.dlq");
    let mut errors = Vec::from_iter(letters.iter().map(|it| it["error"].as_str().unwrap()));
    // They are of different groups, so either letter may be stored first.
    errors.sort_unstable();
    let cause = "the variable CLOUDBRIDGE_GROUP cannot hold";
    assert_eq!(errors, [format!("{cause} 140000 bytes"), format!("{cause} a NUL")]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_command_whose_file_is_being_replaced_is_waited_for() {
    use std::os::unix::fs::PermissionsExt;

    let folder = Folder::new();
    folder.ok("send q x");
    folder.write("handler", "#!/bin/sh\ncat\n");
    let writing =
        std::fs::File::options().append(true).open(folder.path().join("handler")).unwrap();
    writing.set_permissions(PermissionsExt::from_mode(0o755)).unwrap();
    let mut listening = folder.start("listen q --until-empty -- ./handler");
    assert!(listening.log().any(|line| line.unwrap().contains("for the moment")));
    drop(writing);
    assert_eq!(listening.wait().ok(), "x");
}
