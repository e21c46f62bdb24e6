//! Judges the journal of a chaos run. All processes append to it, so its order is that of events.
//!
//! A line is the time in milliseconds, a process's name, and one of these:
//!
//! | Event | Means |
//! | --- | --- |
//! | `confirmed NUMBER…` | The broker has taken these |
//! | `resending NUMBER…` | These are sent again, since an earlier send may not have arrived |
//! | `handled NUMBER DIGEST` | The handler has succeeded, on a body with this digest |
//! | `failed NUMBER` | The handler is about to return an error |
//! | `retried NUMBER ATTEMPT` | The handler was told that this is not the first attempt |
//! | `dead NUMBER DIGEST` | It was taken from the dead-letter queue, at the end or by an export |
//! | `seen NUMBER DIGEST` | It was in an export that removed nothing |
//! | `shelved NUMBER DIGEST` | It was on the shelf at the end |
//! | `command TEXT` | An operator's command begins or ends. It explains nothing |
//! | `purged COUNT` | A purge of junk has ended. One that has failed may have no count |
//! | `fault KIND`, `mended KIND` | A fault begins or ends for this process, or for `all` |
//! | `vitals KILOBYTES TASKS FILES` | What the process uses now |

mod faults;
mod letters;
mod vitals;
pub mod workload;

use std::collections::BTreeMap;
use std::fmt;

use self::faults::{Faults, Moment};
use self::letters::Letters;
use self::vitals::Vitals;

/// What the journal has said so far.
#[derive(Debug)]
pub struct Checker {
    has_groups: bool,
    messages: Vec<History>,
    ended: u64,
    duplicates: Vec<Duplicate>,
    faults: Faults,
    letters: Letters,
    vitals: Vitals,
    violations: Vec<String>,
}

#[derive(Clone, Debug, Default)]
struct History {
    is_confirmed: bool,
    is_dead: bool,
    last_success: Option<Moment>,
    resends: Vec<Moment>,
}

#[derive(Debug)]
struct Duplicate {
    number: u64,
    successes: [Moment; 2],
}

/// The judgement of a run.
#[derive(Debug)]
pub struct Verdict {
    /// Sends that were confirmed.
    pub confirmed: usize,
    /// Messages that were dead-lettered.
    pub dead: usize,
    /// Successes beyond each message's first.
    pub duplicates: usize,
    /// How many faults there were of each kind.
    pub faults: BTreeMap<String, u64>,
    /// The share of messages for which a duplicate would have been excused.
    pub excusable: f64,
    /// Each broken promise.
    pub violations: Vec<String>,
}

impl Checker {
    /// A fault can excuse what happens up to `aftermath_ms` after its end.
    pub fn new(messages: u64, has_groups: bool, aftermath_ms: u64) -> Self {
        let (duplicates, letters, vitals, violations) = Default::default();
        let (messages, faults) =
            (vec![History::default(); messages as usize], Faults::new(aftermath_ms));
        Self { has_groups, messages, ended: 0, duplicates, faults, letters, vitals, violations }
    }

    /// Takes the next line.
    pub fn read(&mut self, line: &str) {
        if self.apply(line).is_none() {
            self.violations.push(format!("the journal has a line that makes no sense: {line}"));
        }
    }

    /// How many messages have been handled or dead-lettered.
    pub fn ended(&self) -> u64 {
        self.ended
    }

    /// Whether each has been handled, taken as a dead letter or purged, and the shelf is whole.
    pub fn is_complete(&self) -> bool {
        self.ended + self.letters.purged().len() as u64 == self.messages.len() as u64
            && self.letters.has_whole_shelf()
    }

    /// Whether the broker has taken this message.
    pub fn is_confirmed(&self, number: u64) -> bool {
        self.messages.get(number as usize).is_some_and(|it| it.is_confirmed)
    }

    /// Judges a run that is over.
    pub fn verdict(&self) -> Verdict {
        let (mut violations, purged) = (self.violations.clone(), self.letters.purged());
        for (number, history) in self.messages.iter().enumerate() {
            if history.is_confirmed && !history.has_ended() && !purged.contains(&(number as u64)) {
                violations.push(format!("{number} was confirmed, and is lost"));
            }
        }
        let was_resent = |number: u64| {
            self.messages[number as usize].resends.iter().any(|moment| self.faults.excuses(moment))
        };
        violations.extend(self.letters.violations(&self.faults, was_resent));
        for Duplicate { number, successes } in &self.duplicates {
            if !was_resent(*number) && !successes.iter().any(|moment| self.faults.excuses(moment)) {
                violations
                    .push(format!("no fault explains the duplicate of {number}: {successes:?}"));
            }
        }
        let count =
            |is_so: &dyn Fn(&History) -> bool| self.messages.iter().filter(|it| is_so(it)).count();
        let excusable = count(&|it| it.last_success.iter().any(|at| self.faults.excuses(at)));
        Verdict {
            confirmed: count(&|it| it.is_confirmed),
            dead: count(&|it| it.is_dead) + purged.len(),
            duplicates: self.duplicates.len(),
            faults: self.faults.counts.clone(),
            excusable: excusable as f64 / self.messages.len().max(1) as f64,
            violations,
        }
    }

    /// For each process and resource: a line on how its use has changed, and whether that is a leak.
    pub fn growth(&self) -> Vec<(String, bool)> {
        self.vitals.growth()
    }

    fn apply(&mut self, line: &str) -> Option<()> {
        let mut words = line.split(' ');
        let moment = Moment { time: words.next()?.parse().ok()?, process: words.next()?.into() };
        let event = words.next()?;
        match event {
            "fault" | "mended" => return self.faults.note(moment, words.next()?, event == "fault"),
            "command" => return Some(()),
            _ => {}
        }
        let numbers: Vec<u64> = words.map(str::parse).collect::<Result<_, _>>().ok()?;
        match (event, numbers.as_slice()) {
            ("vitals", &[memory, tasks, files]) => {
                self.vitals.note(moment.process, [memory, tasks, files])
            }
            ("confirmed", all) => {
                for number in all {
                    self.messages.get_mut(*number as usize)?.is_confirmed = true;
                }
            }
            ("resending", all) => {
                for number in all {
                    self.messages.get_mut(*number as usize)?.resends.push(moment.clone());
                }
            }
            ("handled", &[number, digest]) => self.end(number, digest, Some(moment))?,
            ("dead", &[number, digest]) => {
                self.end(number, digest, None)?;
                self.violations.extend(self.letters.buried_early(number));
                self.letters.note_found(number, moment);
            }
            ("failed", &[number]) => self.letters.note_failure(number, moment),
            ("retried", &[number, attempt]) => self.check_attempt(number, attempt),
            ("seen", &[number, digest]) => self.check_body(number, digest),
            ("shelved", &[number, digest]) => {
                self.check_body(number, digest);
                self.letters.note_shelved(number);
            }
            ("purged", count) => self.letters.note_purge(count.first().copied()),
            _ => return None,
        }
        Some(())
    }

    /// With no `success`, as a dead letter.
    fn end(&mut self, number: u64, digest: u64, success: Option<Moment>) -> Option<()> {
        self.ended += u64::from(!self.messages.get(number as usize)?.has_ended());
        self.check_body(number, digest);
        if workload::is_doomed(number) != success.is_none() {
            let fate = if success.is_some() { "handled" } else { "dead-lettered" };
            self.violations.push(format!("{number} was {fate}, and should not have been"));
        }
        let history = &mut self.messages[number as usize];
        let Some(success) = success else {
            history.is_dead = true;
            return Some(());
        };
        match history.last_success.replace(success.clone()) {
            Some(earlier) => {
                self.duplicates.push(Duplicate { number, successes: [earlier, success] })
            }
            None => self.check_turn(number),
        }
        Some(())
    }

    fn check_body(&mut self, number: u64, digest: u64) {
        if digest != workload::digest(&workload::body(number)) {
            self.violations.push(format!("{number} has arrived with another body"));
        }
    }

    /// A restart may forget a failure, but nothing else may pass for one.
    fn check_attempt(&mut self, number: u64, attempt: u64) {
        let failures = self.letters.failures_of(number);
        if attempt > failures + 1 {
            self.violations
                .push(format!("{number} had attempt {attempt} after {failures} failures"));
        }
    }

    fn check_turn(&mut self, number: u64) {
        let mut earlier = (0..=number).rev().step_by(workload::STRIDE as usize).skip(1);
        if self.has_groups
            && workload::group(number).is_some()
            && let Some(before) = earlier.find(|it| !workload::is_doomed(*it))
            && self.messages[before as usize].last_success.is_none()
        {
            self.violations.push(format!("{number} has overtaken {before} in its group"));
        }
    }
}

impl History {
    fn has_ended(&self) -> bool {
        self.is_dead || self.last_success.is_some()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { confirmed, dead, duplicates, faults, excusable, violations } = self;
        let faults = Vec::from_iter(faults.iter().map(|(kind, count)| format!("{count} {kind}")));
        let (faults, percent, violations) =
            (faults.join(", "), excusable * 100.0, violations.len());
        write!(f, "{confirmed} | {dead} | {faults} | {duplicates} | {percent:.0}% | {violations}")
    }
}
