//! `listen` into a pipe whose reader goes away.

use rustix::process::Signal;

use crate::support::{Folder, eventually};

#[test]
fn a_reader_that_takes_one_line_and_goes_costs_only_that_line() {
    for options in ["", " -c 4", " --json"] {
        let folder = Folder::new();
        folder.send_numbers(5000);
        let mut listening = folder.start(&format!("listen q --until-empty{options}"));
        // This reader has a buffer, as nearly all have.
        listening.lines().next().unwrap().unwrap();
        listening.wait().ok();
        assert_eq!(folder.counts("q"), [4999, 0, 0, 0], "{options}");
    }
}

#[test]
fn a_line_is_not_acknowledged_while_it_is_in_the_pipe() {
    let folder = Folder::new();
    folder.ok("send q x");
    let mut listening = folder.start("listen q");
    let unread = listening.lines();
    eventually(|| folder.counts("q") == [0, 1, 0, 0]);
    listening.signal(Signal::TERM);
    drop(unread);
    listening.wait().ok();
    assert_eq!(folder.counts("q"), [1, 0, 0, 0]);
}

#[test]
fn a_group_resumes_at_the_first_record_that_its_reader_did_not_take() {
    let folder = Folder::new();
    folder.feed("stream put s --key k --file -", "1\n2\n3\n").ok();
    let mut listening = folder.start("stream listen s -g g --until-empty");
    let mut lines = listening.lines();
    assert_eq!(lines.next().unwrap().unwrap(), "1");
    // Time for the listener to write more.
    std::thread::sleep(std::time::Duration::from_millis(300));
    drop(lines);
    listening.wait().ok();
    assert_eq!(folder.ok("stream listen s -g g --until-empty"), "2\n3\n");
}

#[test]
fn a_slow_reader_leaves_the_backlog_to_others() {
    let folder = Folder::new();
    folder.send_numbers(5000);
    let mut listening = folder.start("listen q");
    let mut lines = listening.lines();
    for number in 0..5 {
        std::thread::sleep(std::time::Duration::from_millis(300));
        assert_eq!(lines.next().unwrap().unwrap(), number.to_string());
    }
    let leased = folder.counts("q")[1];
    assert!(leased < 10, "{leased}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_gets_every_line_in_order_and_a_full_disk_costs_none() {
    let folder = Folder::new();
    folder.send_numbers(5000);
    let listen = |file: &str| {
        let script = format!(r#"exec "$0" "$@" >{file}"#);
        folder.start_under(&["sh", "-c", &script], "listen q --until-empty -c 64").wait()
    };
    listen("/dev/full").fails(1, &["cannot write to standard output"]);
    assert_eq!(folder.counts("q"), [5000, 0, 0, 0]);

    let ended = listen("lines");
    assert!(!ended.err.contains("WARN"), "{}", ended.err);
    ended.ok();
    assert!(folder.read("lines").lines().eq((0..5000).map(|number| number.to_string())));
    assert_eq!(folder.counts("q"), [0, 0, 0, 0]);
}
