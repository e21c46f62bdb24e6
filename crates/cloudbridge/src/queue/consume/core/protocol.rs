//! What goes into the core, and what comes out.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::{self, Attempts, Receive};
use tokio::time::Instant;

use super::Key;
use crate::handler::{DeadLetter, Decision, Failure, Held};
use crate::support::Status;
use crate::{Error, Result};

pub(crate) enum Event {
    Status(Status),
    /// A caller has begun, or ceased, to wait for the queue to be empty.
    Draining(bool),
    Polled(Box<PollAnswer>),
    /// The application's sink starts these together.
    Chosen(Vec<Key>),
    /// The application's sink has dropped it, or has stopped waiting for its start.
    Dropped(Key),
    /// An attempt has its verdict. The handler may still be running.
    Decided(Key, Decision),
    /// A job's handler has returned.
    Ended {
        keys: OneOrMany<Key>,
        took: Duration,
    },
    /// A job was recalled, or stopped at the gate.
    Unstarted(OneOrMany<Key>),
    /// No other listener of the process runs a suspect, until [`Action::EndSolo`].
    SoloPermitted,
    /// The result of [`Action::DeadLetter`].
    Published(Key, Result<Removal>),
    /// The result of one of [`Action::Copy`].
    Copied(Key, Result<(), CopyFailure>),
    /// The acknowledgement processor sends these.
    SendAcks(Vec<Key>),
    /// No acknowledgement is to wait for its batch.
    FlushAcks,
    Settled(SettleAnswers),
    /// The results of [`Action::Renew`].
    Renewed(Vec<Renewal>),
    /// Its lease has ended with its connection.
    Disconnected(Key),
}

pub(crate) enum Action {
    /// Hand one poll to the application's sink.
    Offer(Vec<(Key, Arc<Held>)>),
    /// Queue a job for the workers. `is_last_chance` lets it start during a shutdown.
    Run {
        members: OneOrMany<Member>,
        is_last_chance: bool,
    },
    /// Take the jobs of these entries out of the workers' queue, unless they have started.
    Recall(Vec<Key>),
    /// Cancel the handler of this message.
    Cancel(Arc<Held>),
    /// For the application's sink: the entry will not run here again.
    Over {
        key: Key,
        is_finished: bool,
    },
    RequestSolo,
    EndSolo,
    DeadLetter(Letter),
    /// Send these to the back of their own queue, with their attempts.
    Copy(Vec<Requeue>),
    /// Hand an acknowledgement to the processor.
    ProcessAck(Key, Arc<Held>),
    FlushProcessor,
    /// One request, which is tried until its leases would have run out.
    Settle(Vec<Request>),
    /// One request, tried once.
    Renew(Vec<Request>),
    /// Answer with [`Event::Disconnected`] for each of these whose connection has ended.
    CheckConnections(Vec<(Key, Arc<Held>)>),
    ExpectDemand(usize),
    /// Ask the polls that are out to return.
    StopPolls,
    Report(Notice),
    /// The shutdown is over, but for closing the subscription.
    Close {
        deadline: Instant,
        unsettled: usize,
    },
}

/// For the log.
pub(crate) enum Notice {
    ReceiveFailed(Error),
    ReceivingAgain,
    BudgetFull { setting: &'static str },
    LeaseLost(Arc<Held>, Loss),
    RunsAlone { held: Arc<Held>, deliveries: u32 },
    KillerAcknowledged(Arc<Held>),
    HandlersOverdue,
}

#[derive(Clone, Copy)]
pub(crate) enum Loss {
    Expired,
    Refused,
    Disconnected,
}

pub(crate) struct PollAnswer {
    pub(crate) request: Receive,
    pub(crate) asked_at: Instant,
    pub(crate) arrivals: Result<Vec<Arrival>>,
}

/// A received message, unwrapped.
pub(crate) struct Arrival {
    pub(crate) held: Arc<Held>,
    pub(crate) lease_deadline: Option<Instant>,
    /// The broker's count, with this delivery.
    pub(crate) deliveries: Option<u32>,
    /// What the driver has stored.
    pub(crate) stored: Option<Attempts>,
    /// What the engine wrote into this copy.
    pub(crate) carried: Option<Attempts>,
    /// The failures that its body tells of, as when another consumer retries by sending it again.
    pub(crate) failures_in_body: u32,
    /// When its emulated delay ends, or ended.
    pub(crate) not_before: Option<Instant>,
    /// How often it has to be received and given back to wait that delay out.
    pub(crate) delay_deliveries: u32,
    /// The broker keeps its group in order.
    pub(crate) is_ordered: bool,
    /// It is a redrive for another subscription of the topic.
    pub(crate) is_for_others: bool,
}

/// One message of a job.
#[derive(Clone)]
pub(crate) struct Member {
    pub(crate) key: Key,
    pub(crate) held: Arc<Held>,
    pub(crate) lane: Option<usize>,
    /// From 1.
    pub(crate) attempt: u32,
}

/// One thing to tell the broker.
pub(crate) struct Request {
    pub(crate) key: Key,
    pub(crate) held: Arc<Held>,
    pub(crate) action: queue::Action,
    pub(crate) attempts: Option<Attempts>,
    /// The dead letter that this request makes, to report once it has succeeded.
    pub(crate) letter: Option<Box<DeadLetter>>,
    /// It removes a message that has been handled or dead-lettered.
    pub(crate) acknowledges: bool,
}

/// A message that is to become a dead letter.
pub(crate) struct Letter {
    pub(crate) key: Key,
    pub(crate) held: Arc<Held>,
    pub(crate) attempts: u32,
    pub(crate) failure: Failure,
    /// No earlier try has failed.
    pub(crate) may_move: bool,
}

/// How a dead letter's original is removed.
pub(crate) enum Removal {
    /// The letter is safe, so an acknowledgement is all that is left.
    Ack,
    /// This action makes the letter too.
    Move(queue::Action, Box<DeadLetter>),
}

pub(crate) struct Requeue {
    pub(crate) key: Key,
    pub(crate) held: Arc<Held>,
    pub(crate) attempts: Attempts,
    pub(crate) after: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CopyFailure {
    /// A copy might reach other queues too, or not this one.
    Unsafe,
    /// The right to send is missing, or the copy does not fit.
    Refused,
    Outage,
}

/// What one try of an [`Action::Settle`] has brought.
pub(crate) struct SettleAnswers {
    /// The requests that have ended, and whether the broker did each.
    pub(crate) ended: Vec<(Key, bool)>,
    /// Apart from those: the dead letters whose queue has refused a move.
    pub(crate) unmoved: Vec<(Key, Failure)>,
    pub(crate) error: Option<Error>,
    /// No request is left for another try.
    pub(crate) is_last: bool,
}

pub(crate) struct Renewal {
    pub(crate) key: Key,
    pub(crate) attempts: Option<Attempts>,
    /// The new deadline.
    pub(crate) result: Result<Option<Instant>>,
}

/// The members of a job. A lone message needs no allocation.
pub(crate) enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> OneOrMany<T> {
    pub(crate) fn map<U>(&self, mut convert: impl FnMut(&T) -> U) -> OneOrMany<U> {
        match self {
            Self::One(one) => OneOrMany::One(convert(one)),
            Self::Many(many) => OneOrMany::Many(many.iter().map(convert).collect()),
        }
    }
}

impl<T> Deref for OneOrMany<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::Many(many) => many,
        }
    }
}
