//! The checker must catch each kind of fault that is planted in a sound journal.
#![cfg(test)]

use chaos_checker::{Checker, workload};

const MESSAGES: u64 = 1000;

fn ending(time: u64, event: &str, number: u64) -> String {
    format!("{time} consumer-1 {event} {number} {}", workload::digest(&workload::body(number)))
}

/// Line `2 * n + 1` is the end of message `n`, at the second `n`.
fn sound() -> Vec<String> {
    let lines = (0..MESSAGES).flat_map(|number| {
        let event = if workload::is_doomed(number) { "dead" } else { "handled" };
        [format!("0 producer-0 confirmed {number}"), ending(number * 1000, event, number)]
    });
    lines.chain((0..workload::SHELVED).map(|number| ending(0, "shelved", number))).collect()
}

fn checked(lines: Vec<String>) -> Checker {
    let mut checker = Checker::new(MESSAGES, true, 5000);
    lines.iter().for_each(|line| checker.read(line));
    checker
}

/// What comes before the sound journal: three failures of each doomed message.
fn failures() -> Vec<String> {
    let doomed = (0..MESSAGES).filter(|number| workload::is_doomed(*number));
    doomed.flat_map(|number| vec![format!("0 consumer-1 failed {number}"); 3]).collect()
}

fn violations_after(failures: Vec<String>, plant: impl FnOnce(&mut Vec<String>)) -> String {
    let mut lines = sound();
    plant(&mut lines);
    checked([failures, lines].concat()).verdict().violations.join("; ")
}

fn violations(plant: impl FnOnce(&mut Vec<String>)) -> String {
    violations_after(failures(), plant)
}

#[test]
fn a_dead_letter_or_an_attempt_that_no_failures_explain_is_caught() {
    let lacking_one_of = |number: u64| {
        let (mut all, failure) = (failures(), format!("0 consumer-1 failed {number}"));
        all.remove(all.iter().position(|line| *line == failure).unwrap());
        all
    };
    let early = violations_after(lacking_one_of(13), |_| {});
    assert_eq!(early, "13 was dead-lettered after 2 of 3 failures");
    let purged = violations_after(lacking_one_of(207), |lines| {
        lines[2 * 207 + 1] = "1 operator purged 1".into();
    });
    assert_eq!(purged, "207 was dead-lettered after 2 of 3 failures");

    let retried = |attempt: u32| {
        violations(|lines| {
            lines.push("0 consumer-1 failed 7".into());
            lines.push(format!("0 consumer-2 retried 7 {attempt}"));
        })
    };
    assert_eq!([retried(2), retried(3)], ["", "7 had attempt 3 after 1 failures"]);
}

#[test]
fn a_loss_a_reordering_a_changed_body_and_a_wrong_dead_letter_are_caught() {
    assert_eq!(violations(|_| {}), "");
    assert_eq!(violations(|lines| drop(lines.remove(31))), "15 was confirmed, and is lost");
    assert_eq!(violations(|lines| drop(lines.remove(27))), "13 was confirmed, and is lost");
    assert_eq!(violations(|lines| lines.swap(3, 403)), "201 has overtaken 1 in its group");
    assert_eq!(violations(|lines| lines.swap(31, 431)), "", "these have no group");
    let changed = violations(|lines| lines[31] = "0 consumer-1 handled 15 0".into());
    assert_eq!(changed, "15 has arrived with another body");
    let buried = violations(|lines| lines[31] = ending(0, "dead", 15));
    assert!(buried.starts_with("15 was dead-lettered, and should not have been"), "{buried}");
    assert!(violations(|lines| lines.push(ending(0, "handled", MESSAGES))).contains("no sense"));
}

#[test]
fn only_a_fault_of_that_process_and_time_explains_a_duplicate() {
    for (time, process, kind, explains) in [
        (15_500, "consumer-1", "kill", true),
        (11_000, "all", "restart", true),
        (15_500, "consumer-2", "kill", false),
        (15_500, "consumer-1", "stop", false),
        (11_000, "consumer-1", "kill", false),
        (30_000, "consumer-1", "cut", false),
    ] {
        let found = violations(|lines| {
            lines.extend(["fault", "mended"].map(|it| format!("{time} {process} {it} {kind}")));
            lines.push(ending(2_000_000, "handled", 15));
        });
        assert_eq!(found.is_empty(), explains, "{time} {process} {kind}: {found}");
    }
}

#[test]
fn a_look_may_change_nothing_and_a_purge_may_take_only_the_junk_that_it_counts() {
    let twice = violations(|lines| lines.push(ending(0, "shelved", 5)));
    assert_eq!(twice, "looking has left 2 of 5 on the shelf");
    assert_eq!(violations(|lines| drop(lines.pop())), "looking has left 0 of 39 on the shelf");
    let twice = violations(|lines| lines.push(ending(0, "dead", 13)));
    assert_eq!(twice, "no fault explains 2 dead letters of 13");

    let (kept, junk) = (13, 207);
    assert!(workload::is_junk(junk) && !workload::is_junk(kept));
    for (gone, purge, is_lost) in
        [(junk, " 1", false), (junk, "", false), (junk, " 0", true), (kept, " 1", true)]
    {
        let found = violations(|lines| {
            lines[2 * gone as usize + 1] = format!("0 consumer-1 failed {gone}");
            lines.push(format!("1 operator purged{purge}"));
        });
        assert_eq!(
            found,
            if is_lost { format!("{gone} was confirmed, and is lost") } else { String::new() }
        );
    }
}

#[test]
fn a_leak_is_told_from_a_warm_up() {
    let sample = |second: u64| format!("0 consumer-1 vitals {} 9 {second}", second.min(20) * 9000);
    let growth = checked((0..100).map(sample).collect()).growth();
    assert_eq!(Vec::from_iter(growth.iter().map(|(_, leaks)| *leaks)), [false, false, true]);
}
