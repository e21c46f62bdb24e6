//! Plays the pump, the workers and the network around a core, in a random order, and checks the
//! promises at each step.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::{self, Receive};
use tokio::time::Instant;

use super::super::*;
use super::Setup;
use super::broker::{Broker, Kind};
use crate::handler::{Failure, FailureKind, Held, Verdict};
use crate::{Error, ErrorKind};

/// How one message's handler behaves, and what has become of it.
#[derive(Clone, Default)]
pub(super) struct Story {
    pub(super) group: Option<u8>,
    /// How many runs fail before one succeeds.
    pub(super) fails: u32,
    pub(super) kills: bool,
    pub(super) failures: u32,
    pub(super) successes: u32,
    pub(super) letters: u32,
    /// Crashes during which it was the only one running.
    pub(super) crashes_alone: u32,
}

/// Something under way, which ends at a random later time.
enum Task {
    Poll(Receive, Instant),
    Call(Action),
    Answer(Event),
    Handler(OneOrMany<Member>),
}

pub(super) struct World {
    setup: Setup,
    pub(super) core: Core,
    pub(super) broker: Broker,
    pub(super) stories: Vec<Story>,
    pub(super) now: Instant,
    pub(super) is_closed: bool,
    /// Every call fails before this. Once there has been an outage, leases may be lost.
    pub(super) outage_ends: Option<Instant>,
    status: Status,
    tasks: Vec<(Instant, Task)>,
    queued: VecDeque<OneOrMany<Member>>,
    running: Vec<usize>,
}

fn number(held: &Held) -> usize {
    held.id.parse().unwrap()
}

impl World {
    pub(super) fn new(setup: Setup, stories: Vec<Story>) -> Self {
        let (now, mut broker) = (Instant::now(), Broker::new(setup.kind));
        for (number, story) in stories.iter().enumerate() {
            broker.send(number, story.group, now, Default::default());
        }
        let (core, status) = (Core::new(Arc::new(setup.plan()), now), Status::Paused);
        let (tasks, queued, running) = Default::default();
        let mut world = Self {
            setup,
            core,
            broker,
            stories,
            now,
            is_closed: false,
            outage_ends: None,
            status,
            tasks,
            queued,
            running,
        };
        world.set_status(Status::Running);
        world
    }

    pub(super) fn set_status(&mut self, status: Status) {
        if self.status != Status::Stopping {
            self.status = status;
            self.turn(Some(Event::Status(status)));
        }
    }

    /// A new process takes over, and whatever was under way is gone.
    pub(super) fn restart(&mut self) {
        self.core = Core::new(Arc::new(self.setup.plan()), self.now);
        (self.tasks, self.queued, self.running) = Default::default();
        (self.status, self.is_closed) = (Status::Paused, false);
        self.broker.disconnect();
        self.set_status(Status::Running);
    }

    /// Lets the next task end, or the core's next timer fire.
    pub(super) fn step(&mut self) {
        let next = self
            .tasks
            .iter()
            .enumerate()
            .min_by_key(|(_, (at, _))| *at)
            .map(|(index, (at, _))| (index, *at));
        let timer = self.core.wake_at().filter(|timer| next.is_none_or(|(_, at)| *timer < at));
        self.now = self.now.max(timer.or(next.map(|(_, at)| at)).unwrap_or(self.now));
        let event = match next {
            Some((index, _)) if timer.is_none() => {
                let (_, task) = self.tasks.swap_remove(index);
                self.finish(task)
            }
            _ => None,
        };
        self.turn(event);
    }

    fn later(&mut self, longest_millis: u64, task: Task) {
        self.tasks.push((self.now + Duration::from_millis(fastrand::u64(..=longest_millis)), task));
    }

    fn turn(&mut self, event: Option<Event>) {
        event.into_iter().for_each(|event| self.core.handle(event, self.now));
        self.core.advance(self.now);
        while let Some((room, max)) = self.core.room("q") {
            let request = self.core.begin_poll(&room, max);
            self.later(30, Task::Poll(request, self.now));
        }
        for action in Vec::from_iter(self.core.take_actions()) {
            match action {
                Action::Run { members, .. } => self.queued.push_back(members),
                Action::Recall(keys) => {
                    let is_recalled =
                        |job: &OneOrMany<Member>| job.iter().any(|it| keys.contains(&it.key));
                    let (recalled, rest): (VecDeque<_>, _) =
                        self.queued.drain(..).partition(is_recalled);
                    self.queued = rest;
                    for job in recalled {
                        self.later(0, Task::Answer(Event::Unstarted(job.map(|it| it.key))));
                    }
                }
                Action::RequestSolo => self.later(50, Task::Answer(Event::SoloPermitted)),
                Action::Close { unsettled, .. } => {
                    assert!(
                        unsettled == 0 || self.outage_ends.is_some(),
                        "a shutdown left messages unsettled"
                    );
                    self.is_closed = true;
                }
                Action::Report(Notice::LeaseLost(held, _)) => {
                    assert!(self.outage_ends.is_some(), "lost the lease of {}", held.id);
                }
                Action::Cancel(held) => held.lease.cancel(),
                Action::Settle(_) | Action::Renew(_) | Action::Copy(_) | Action::DeadLetter(_) => {
                    self.later(100, Task::Call(action));
                }
                _ => {}
            }
        }
        self.check_bounds();
        while self.running_jobs() < self.setup.concurrency
            && let Some(job) = self.queued.pop_front()
        {
            self.start(job);
        }
    }

    fn running_jobs(&self) -> usize {
        self.tasks.iter().filter(|(_, task)| matches!(task, Task::Handler(_))).count()
    }

    fn check_bounds(&self) {
        let (it, Setup { concurrency, batch, .. }) = (self.core.snapshot(), self.setup);
        let most = Setup::MAX_WAITING + Setup::CAPACITY + concurrency * batch.unwrap_or(1);
        let held = it.in_jobs + it.buffered + it.waiting;
        assert!(
            held <= most || self.setup.kind == Kind::SingleConsumer,
            "{held} messages are held"
        );
    }

    fn start(&mut self, job: OneOrMany<Member>) {
        assert_eq!(self.status, Status::Running, "a job started after a halt");
        if job.iter().any(|it| !it.held.lease.holds(self.now)) {
            return self.later(0, Task::Answer(Event::Unstarted(job.map(|it| it.key))));
        }
        job.iter().for_each(|it| it.held.lease.start());
        let numbers = Vec::from_iter(job.iter().map(|it| number(&it.held)));
        for (member, &this) in job.iter().zip(&numbers) {
            let story = &self.stories[this];
            assert!(
                member.attempt <= story.failures + 1,
                "{this} was charged a failure that it never had"
            );
            let group = self
                .stories
                .iter()
                .enumerate()
                .filter(|(_, it)| story.group.is_some() && it.group == story.group);
            for (other, it) in group {
                let is_done = it.successes + it.letters > 0 || numbers.contains(&other);
                assert!(other >= this || is_done, "{this} overtook {other}");
                assert!(!self.running.contains(&other), "{this} ran beside {other}");
            }
        }
        self.running.extend(numbers);
        let longest = *fastrand::choice(&[0, 5, 5, 200, 8000]).unwrap();
        self.later(longest, Task::Handler(job));
    }

    fn finish(&mut self, task: Task) -> Option<Event> {
        let is_down = self.outage_ends.is_some_and(|end| self.now < end);
        let answer = match task {
            Task::Poll(..) | Task::Call(_) if is_down => return self.refuse(task),
            Task::Answer(event) => return Some(event),
            Task::Handler(job) => return self.end_handler(&job),
            Task::Poll(request, asked_at) => {
                let arrivals = Ok(self.broker.receive(&request, self.now));
                Event::Polled(Box::new(PollAnswer { request, asked_at, arrivals }))
            }
            Task::Call(Action::Settle(batch)) => {
                let ended =
                    batch.iter().map(|request| (request.key, self.settle(request))).collect();
                Event::Settled(SettleAnswers {
                    ended,
                    unmoved: Vec::new(),
                    error: None,
                    is_last: true,
                })
            }
            Task::Call(Action::Renew(batch)) => {
                let renew = |it: &Request| Renewal {
                    key: it.key,
                    attempts: it.attempts,
                    result: self.broker.settle(it, self.now),
                };
                Event::Renewed(batch.iter().map(renew).collect())
            }
            Task::Call(Action::Copy(copies)) => {
                for Requeue { key, held, attempts, after } in copies {
                    let is_allowed = self.setup.kind == Kind::Counter;
                    if is_allowed {
                        self.broker.send(number(&held), None, self.now + after, attempts);
                    }
                    let result = if is_allowed { Ok(()) } else { Err(CopyFailure::Refused) };
                    self.later(100, Task::Answer(Event::Copied(key, result)));
                }
                return None;
            }
            Task::Call(Action::DeadLetter(Letter { key, held, failure, .. })) => {
                self.dead_letter(number(&held), &failure);
                Event::Published(key, Ok(Removal::Ack))
            }
            Task::Call(_) => return None,
        };
        self.later(100, Task::Answer(answer));
        None
    }

    fn refuse(&mut self, task: Task) -> Option<Event> {
        let error = Error::new(ErrorKind::Unavailable, "the broker is down");
        Some(match task {
            Task::Poll(request, asked_at) => {
                Event::Polled(Box::new(PollAnswer { request, asked_at, arrivals: Err(error) }))
            }
            Task::Call(Action::Settle(batch)) => {
                let ended = batch.iter().map(|request| (request.key, false)).collect();
                Event::Settled(SettleAnswers {
                    ended,
                    unmoved: Vec::new(),
                    error: Some(error),
                    is_last: true,
                })
            }
            Task::Call(Action::Renew(batch)) => {
                let refuse = |it: &Request| Renewal {
                    key: it.key,
                    attempts: it.attempts,
                    result: Err(error.clone()),
                };
                Event::Renewed(batch.iter().map(refuse).collect())
            }
            Task::Call(Action::Copy(copies)) => {
                for copy in copies {
                    self.later(
                        100,
                        Task::Answer(Event::Copied(copy.key, Err(CopyFailure::Outage))),
                    );
                }
                return None;
            }
            Task::Call(Action::DeadLetter(it)) => Event::Published(it.key, Err(error)),
            _ => return None,
        })
    }

    fn settle(&mut self, request: &Request) -> bool {
        let this = number(&request.held);
        let is_done = self.broker.settle(request, self.now).is_ok();
        let (story, has_copy) =
            (&self.stories[this], self.broker.rows.iter().any(|row| row.number == this));
        let is_safe = story.successes + story.letters > 0 || has_copy;
        assert!(is_safe || !matches!(request.action, queue::Action::Ack), "{this} is lost");
        is_done
    }

    fn dead_letter(&mut self, this: usize, failure: &Failure) {
        let story = &mut self.stories[this];
        story.letters += 1;
        if failure.kind() != FailureKind::MaxDeliveries {
            assert!(
                story.failures >= Setup::MAX_ATTEMPTS,
                "{this} failed only {} times",
                story.failures
            );
        } else if self.setup.has_marks() {
            assert!(
                story.kills && story.crashes_alone > 0,
                "{this} never killed the process alone"
            );
        }
    }

    fn end_handler(&mut self, job: &OneOrMany<Member>) -> Option<Event> {
        if job.iter().any(|it| self.stories[number(&it.held)].kills) {
            if let [alone] = self.running[..] {
                self.stories[alone].crashes_alone += 1;
            }
            self.restart();
            return None;
        }
        let is_cancelled = job.iter().any(|it| !it.held.lease.holds(self.now));
        for member in job.iter() {
            self.running.retain(|other| *other != number(&member.held));
            let story = &mut self.stories[number(&member.held)];
            let verdict = if is_cancelled {
                Verdict::GiveBack
            } else if story.failures < story.fails {
                story.failures += 1;
                Verdict::Failure(Failure::new(FailureKind::Error, "no"))
            } else {
                story.successes += 1;
                Verdict::Success
            };
            let decision = self.setup.retries().decide(member.attempt, &verdict);
            self.core.handle(Event::Decided(member.key, decision), self.now);
        }
        Some(Event::Ended { keys: job.map(|it| it.key), took: Duration::from_millis(5) })
    }
}
