//! Seeded property tests, which drive the core with no runtime.

mod broker;
mod world;

use std::time::Duration;

use self::broker::Kind;
use self::world::{Story, World};
use crate::handler::{FifoBatchGrouping, ListenerSettings, Needs, Retries};
use crate::queue::Messaging;
use crate::queue::consume::plan::{Plan, PlanInputs};
use crate::support::Status;

const SEEDS: u64 = 300;

#[derive(Clone, Copy, Debug)]
struct Setup {
    kind: Kind,
    ordered: bool,
    concurrency: usize,
    batch: Option<usize>,
    grouping: FifoBatchGrouping,
    backoff_ms: u64,
}

fn one_of<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

impl Setup {
    const MAX_ATTEMPTS: u32 = 3;
    const MAX_WAITING: usize = 12;
    const CAPACITY: usize = 15;

    fn random() -> Self {
        let kind =
            one_of(&[Kind::Store, Kind::Counter, Kind::ReadOnlyCounter, Kind::SingleConsumer]);
        Self {
            kind,
            ordered: kind == Kind::SingleConsumer || fastrand::bool(),
            concurrency: one_of(&[1, 2, 8]),
            batch: one_of(&[None, None, Some(4)]),
            grouping: one_of(&[
                FifoBatchGrouping::default(),
                FifoBatchGrouping::ProcessMultipleGroupsInSameBatch,
            ]),
            backoff_ms: one_of(&[0, 300, 9000]),
        }
    }

    fn has_marks(self) -> bool {
        matches!(self.kind, Kind::Store | Kind::SingleConsumer)
            || self.kind == Kind::Counter && !self.ordered
    }

    fn settings(self) -> ListenerSettings {
        let mut it = ListenerSettings::defaults();
        (it.concurrency, it.max_messages_per_poll) = (Some(self.concurrency), self.batch);
        (it.max_waiting_messages, it.queue_capacity) =
            (Some(Self::MAX_WAITING), Some(Self::CAPACITY));
        (it.retry.max_attempts, it.retry.backoff_ms) =
            (Some(Self::MAX_ATTEMPTS), Some(self.backoff_ms));
        it.fifo_batch_grouping_strategy = Some(self.grouping);
        it
    }

    fn retries(self) -> Retries {
        Retries::new(&self.settings(), None)
    }

    fn plan(self) -> Plan {
        let inputs = PlanInputs {
            settings: &self.settings(),
            parts: &Default::default(),
            needs: &Needs { batches: self.batch.is_some(), ..Needs::default() },
            messaging: &Messaging::default(),
            max_attempts: Self::MAX_ATTEMPTS,
        };
        Plan::new(&inputs, &self.kind.capabilities(self.ordered)).unwrap()
    }

    fn stories(self) -> Vec<Story> {
        let groups = one_of(&[1, 3, 20]);
        let story = |_| Story {
            group: self.ordered.then(|| fastrand::u8(..groups)),
            fails: one_of(&[0, 0, 0, 0, 1, 2, u32::MAX]),
            ..Story::default()
        };
        (0..fastrand::usize(1..60)).map(story).collect()
    }
}

/// Runs each seed until its queue is empty. `disturb` is called before each of the first steps.
fn for_each_seed(
    prepare: impl Fn(Setup, &mut Vec<Story>),
    disturb: impl Fn(Setup, &mut World),
    check: impl Fn(Setup, usize, &Story),
) {
    for seed in 0..SEEDS {
        fastrand::seed(seed);
        let setup = Setup::random();
        // Only a failure shows it.
        println!("seed {seed}: {setup:?}");
        let mut stories = setup.stories();
        prepare(setup, &mut stories);
        let mut world = World::new(setup, stories);
        let (mut steps, give_up_at) = (0, world.now + Duration::from_secs(6 * 60 * 60));
        while !world.broker.rows.is_empty() || world.core.entries.len() > 0 {
            assert!(world.now < give_up_at && steps < 200_000, "the queue never emptied");
            steps += 1;
            if world.is_closed {
                world.restart();
            } else if steps < 400 {
                disturb(setup, &mut world);
            } else if steps == 400 {
                world.set_status(Status::Running);
            }
            world.step();
        }
        let left = world.core.snapshot();
        assert_eq!((left.in_jobs, left.buffered, left.waiting, left.bytes), (0, 0, 0, 0));
        for (number, story) in world.stories.iter().enumerate() {
            assert!(story.successes + story.letters > 0, "{number} is lost");
            check(setup, number, story);
        }
    }
}

/// In a batch, those behind a failed member of their group run again.
fn reruns(setup: Setup) -> bool {
    setup.ordered && setup.batch.is_some()
}

#[test]
fn undisturbed_each_message_ends_once_after_exactly_its_attempts() {
    for_each_seed(
        |_, _| {},
        |_, _| {},
        |setup, number, story| {
            assert_eq!(story.letters, u32::from(story.fails == u32::MAX), "{number}");
            if !reruns(setup) {
                assert_eq!(
                    (story.successes + story.letters, story.failures),
                    (1, story.fails.min(3)),
                    "{number}"
                );
            }
        },
    );
}

#[test]
fn pauses_deploys_and_looks_repeat_nothing_and_spend_no_attempt() {
    let disturb = |setup: Setup, world: &mut World| match fastrand::u8(..100) {
        0 => world.set_status(Status::Paused),
        1 => world.set_status(Status::Stopping),
        2..8 => world.set_status(Status::Running),
        8 if setup.has_marks() => (0..25).for_each(|_| world.broker.look()),
        _ => {}
    };
    for_each_seed(
        |_, _| {},
        disturb,
        |setup, number, story| {
            assert!(story.successes + story.letters == 1 || reruns(setup), "{number} ended twice");
            if setup.has_marks() && !reruns(setup) {
                assert_eq!(
                    story.failures,
                    story.fails.min(3),
                    "the count of {number} was not kept"
                );
            }
        },
    );
}

#[test]
fn a_crash_loses_nothing_and_is_no_failure() {
    let disturb = |_, world: &mut World| {
        if fastrand::u8(..80) == 0 {
            world.restart();
        }
    };
    for_each_seed(
        |_, _| {},
        disturb,
        |_, number, story| {
            assert!(story.letters == 0 || story.fails == u32::MAX, "{number} was dead-lettered");
        },
    );
}

#[test]
fn a_message_that_kills_the_process_is_dead_lettered_without_its_neighbours() {
    let plant = |_, stories: &mut Vec<Story>| {
        let at = fastrand::usize(..stories.len());
        stories[at].kills = true;
    };
    for_each_seed(
        plant,
        |_, _| {},
        |setup, number, story| {
            let is_doomed = story.kills || story.fails == u32::MAX;
            assert!((story.letters > 0) == is_doomed || !setup.has_marks(), "{number}");
        },
    );
}

#[test]
fn outages_that_outlast_leases_lose_nothing_and_keep_groups_in_order() {
    // A single consumer's outage ends its connection, as a crash does.
    let disturb = |setup: Setup, world: &mut World| match fastrand::u8(..100) {
        0..2 if setup.kind != Kind::SingleConsumer => {
            world.outage_ends = Some(world.now + Duration::from_millis(fastrand::u64(..15_000)));
        }
        2 => world.set_status(Status::Paused),
        3..8 => world.set_status(Status::Running),
        _ => {}
    };
    for_each_seed(
        |_, _| {},
        disturb,
        |_, number, story| {
            assert!(story.letters == 0 || story.fails == u32::MAX, "{number} was dead-lettered");
        },
    );
}
