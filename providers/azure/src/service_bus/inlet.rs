//! A link that receives: from a whole queue, or from one session that it has locked.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use cloudbridge_core::queue::{Attempts, Receipt, Receive, Received};
use cloudbridge_core::{Error, ErrorKind, Result, clock};
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::link::receiver::TerminalDeliveryState;
use fe2o3_amqp::types::messaging::{DeliveryState, Rejected};
use serde_amqp::Value;
use serde_amqp::primitives::Symbol;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::amqp::{Perishable, Watch, field, refusal};
use super::entity::{Entity, SESSION_FILTER};
use super::message::Origin;
use super::pump::{Arrival, Command, Poll, Pump};
use super::settle::{self, Lock};
use super::tally::{Ending, Tally};
use super::{foreign, lock, patiently};

/// How long the service looks for a free session, for one link.
const SESSION_WAIT: Duration = Duration::from_secs(10);
/// How long a session that is done with waits for its state to be written.
const STATE_WAIT: Duration = Duration::from_secs(5);
/// Below the shortest lock, and enough for a renewal.
const LEAST_LEASE: Duration = Duration::from_secs(2);

/// An entity, and how to read it.
pub(super) struct Source {
    pub(super) entity: Arc<Entity>,
    pub(super) origin: Origin,
    pub(super) longest_lock: Duration,
    /// Whether the log has said that another program keeps its state in the sessions.
    pub(super) has_warned_of_state: AtomicBool,
}

impl Source {
    /// When a lock that was just granted ends. The service states that by its own clock, so ours
    /// can be only so wrong.
    pub(super) fn deadline(&self, locked_until: Option<SystemTime>) -> Instant {
        let left = locked_until.and_then(|end| end.duration_since(SystemTime::now()).ok());
        clock::after(left.unwrap_or_default().max(LEAST_LEASE).min(self.longest_lock))
    }
}

pub(super) struct Inlet {
    pub(super) source: Arc<Source>,
    pub(super) link_name: String,
    pub(super) session: Option<Session>,
    watch: Arc<Watch>,
    /// No longer than the polls and deliveries that the engine holds.
    commands: mpsc::UnboundedSender<Command>,
}

pub(super) struct Session {
    pub(super) id: String,
    pub(super) deadline: Mutex<Instant>,
    unsettled: AtomicUsize,
    /// `None` while deliveries are not counted in the session's state.
    tally: Mutex<Option<Tally>>,
    /// Held while the state is written, so that an older one cannot overtake a newer.
    writing: tokio::sync::Mutex<()>,
}

impl Inlet {
    /// With sessions, fails with `Timeout` if none becomes free.
    pub(super) async fn attach(source: &Arc<Source>) -> Result<Self> {
        let session_wait = (source.origin == Origin::Sessions).then_some(SESSION_WAIT);
        let attach = timeout(SESSION_WAIT * 3, source.entity.receiver(session_wait));
        let silent = |_| Error::new(ErrorKind::Unavailable, "Service Bus has stopped answering");
        let (channel, receiver) = attach.await.map_err(silent)??;
        let session = session_wait.map(|_| Session::of(&receiver, source)).transpose()?;
        let (link_name, watch) = (channel.link_name.clone(), channel.watch.clone());
        let (commands, orders) = mpsc::unbounded_channel();
        tokio::spawn(Pump::new(receiver, source.origin).run(channel, orders));
        Ok(Self { source: source.clone(), link_name, session, watch, commands })
    }

    /// Up to `max` messages, or none by `end`. A session is polled only once.
    pub(super) async fn poll(
        self: &Arc<Self>,
        max: usize,
        end: Instant,
        request: &Receive,
    ) -> Result<Vec<Received>> {
        Ok(self.hand_over(self.arrivals(max, end, request).await?))
    }

    /// Like [`poll`](Self::poll), and counts the deliveries in the session's state first.
    pub(super) async fn poll_and_count(
        self: &Arc<Self>,
        max: usize,
        end: Instant,
        request: &Receive,
    ) -> Result<Vec<Received>> {
        let (arrivals, tally) = tokio::join!(self.arrivals(max, end, request), self.read_tally());
        let (mut arrivals, tally) = (arrivals?, tally?);
        let first = arrivals.first().and_then(|arrival| arrival.number);
        if let (Some(session), Some(mut tally), Some(first)) = (&self.session, tally, first) {
            tally.forget_before(first);
            for Arrival { number, stored, .. } in &mut arrivals {
                let counted = number.zip(stored.deliveries).map(|(at, nth)| tally.begin(at, nth));
                let (deliveries, attempts) = counted.unzip();
                (stored.deliveries, stored.attempts) = (deliveries.or(stored.deliveries), attempts);
            }
            self.write_state(tally.state()).await?;
            *lock(&session.tally) = Some(tally);
        }
        Ok(self.hand_over(arrivals))
    }

    async fn arrivals(&self, max: usize, end: Instant, request: &Receive) -> Result<Vec<Arrival>> {
        let (reply, mut answer) = oneshot::channel();
        self.order(Command::Poll(Poll { max, max_bytes: request.max_bytes, reply }));
        let arrivals = tokio::select! {
            biased;
            arrivals = &mut answer => Some(arrivals.map_err(|_| self.watch.error())?),
            () = request.stop.cancelled() => None,
            () = sleep_until(end) => None,
        };
        answer.close();
        Ok(arrivals.or_else(|| answer.try_recv().ok()).unwrap_or_default())
    }

    fn hand_over(self: &Arc<Self>, arrivals: Vec<Arrival>) -> Vec<Received> {
        if let Some(session) = self.session.as_ref().filter(|_| !arrivals.is_empty()) {
            session.unsettled.fetch_add(arrivals.len(), Ordering::AcqRel);
            tokio::spawn(self.watch.gone.clone().run_until_cancelled_owned(self.clone().hold()));
        }
        let received = arrivals.into_iter().map(|arrival| {
            let deadline = match &self.session {
                Some(session) => *lock(&session.deadline),
                None => self.source.deadline(arrival.locked_until),
            };
            let receipt = Receipt::new(Lock::new(self.clone(), arrival.delivery, arrival.number));
            let mut received = Received::new(arrival.stored, receipt, Some(deadline));
            received.lease_lost = self.session.as_ref().map(|_| self.watch.gone.child_token());
            received
        });
        received.collect()
    }

    async fn read_tally(&self) -> Result<Option<Tally>> {
        let reply = self.manage("get-session-state", Vec::new()).await?;
        let tally = match field(&reply, "session-state") {
            Some(Value::Binary(state)) => Tally::read(state),
            _ => Some(Tally::default()),
        };
        if tally.is_none() && !self.source.has_warned_of_state.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "another program keeps its state in sessions of {}, so a restart forgets their \
                 attempts, and maxDeliveries cannot stop a message of those that kills the process",
                self.source.entity.address.entity()
            );
        }
        Ok(tally)
    }

    /// Notes them for the next write of the session's state, at the latest when it is let go.
    pub(super) fn set_attempts(&self, number: i64, attempts: Attempts) {
        if let Some(session) = &self.session
            && let Some(tally) = &mut *lock(&session.tally)
        {
            tally.set_attempts(number, attempts);
        }
    }

    /// Writes what has been noted so far, unless the state is not ours to write.
    pub(super) async fn save_tally(&self) -> Result<()> {
        let Some(session) = &self.session else { return Ok(()) };
        let _alone = session.writing.lock().await;
        let Some(state) = lock(&session.tally).as_ref().map(Tally::state) else { return Ok(()) };
        self.write_state(state).await
    }

    async fn write_state(&self, state: Option<Vec<u8>>) -> Result<()> {
        let state = state.map_or(Value::Null, |bytes| Value::Binary(bytes.into()));
        self.manage("set-session-state", vec![("session-state", state)]).await.map(drop)
    }

    /// Calls an operation of the management node, about this link and its session.
    pub(super) async fn manage(
        &self,
        operation: &str,
        mut arguments: Vec<(&str, Value)>,
    ) -> Result<Value> {
        let link = Some(self.link_name.as_str()).filter(|_| !self.is_gone());
        if let Some(session) = &self.session {
            link.ok_or_else(|| settle::lost("the session's lock ended with its link"))?;
            arguments.push(("session-id", session.id.as_str().into()));
        }
        self.source.entity.manage(operation, link, arguments).await
    }

    /// Keeps a session until its lock has expired, even if its receipts are dropped. Letting it go
    /// any sooner would end their leases early, and leave their deliveries uncounted.
    async fn hold(self: Arc<Self>) {
        let end = || self.session.as_ref().map(|session| *lock(&session.deadline) + LEAST_LEASE);
        while let Some(end) = end().filter(|end| Instant::now() < *end) {
            sleep_until(end).await;
        }
    }

    /// Settles a delivery, and returns once the service has confirmed that.
    pub(super) async fn dispose(
        &self,
        delivery: &DeliveryInfo,
        state: TerminalDeliveryState,
    ) -> Result<()> {
        let outcome = self.watch.outcome(delivery.delivery_id());
        self.order(Command::Dispose(delivery.clone(), state));
        match self.watch.during(outcome).await? {
            Some(DeliveryState::Rejected(Rejected { error: Some(error) }))
                if error.condition != settle::dead_letter_condition() =>
            {
                Err(refusal(&error))
            }
            _ => Ok(()),
        }
    }

    /// A session is let go with its last delivery, so that it yields nothing before then.
    pub(super) async fn on_delivery_ended(self: &Arc<Self>, ended: Option<(i64, Ending)>) {
        let Some(session) = &self.session else { return };
        if let (Some(tally), Some((number, ending))) = (&mut *lock(&session.tally), ended) {
            tally.end(number, ending);
        }
        if session.unsettled.fetch_sub(1, Ordering::AcqRel) == 1 {
            // In a task, so that the session is let go even if the caller stops waiting.
            tokio::spawn(self.clone().let_go()).await.ok();
        }
    }

    async fn let_go(self: Arc<Self>) {
        if !self.is_gone() {
            let written = timeout(STATE_WAIT, patiently(|| self.save_tally())).await;
            let silent = |_| Err(Error::new(ErrorKind::Timeout, "no answer in time"));
            if let Err(error) = written.unwrap_or_else(silent) {
                tracing::warn!(
                    "cannot write the state of a session of {}, so what it has given back counts \
                     as delivered: {error:#}",
                    self.source.entity.address.entity()
                );
            }
        }
        self.order(Command::Close);
    }

    pub(super) async fn close(&self) {
        self.order(Command::Close);
        self.commands.closed().await;
        self.watch.gone.cancelled().await;
    }

    fn order(&self, command: Command) {
        // If the pump has ended, the watch says why.
        self.commands.send(command).ok();
    }
}

impl Perishable for Inlet {
    fn is_gone(&self) -> bool {
        self.watch.gone.is_cancelled()
    }
}

impl Session {
    fn of(receiver: &fe2o3_amqp::Receiver, source: &Source) -> Result<Self> {
        let filter = receiver.source().as_ref().and_then(|source| source.filter.as_ref());
        let id = filter.and_then(|filter| filter.get(&Symbol::from(SESSION_FILTER)));
        let id = id.filter(|id| **id != Value::Null).ok_or_else(|| {
            Error::new(ErrorKind::InvalidData, "Service Bus did not say which session it locked")
        })?;
        let locked_until = receiver.properties(|properties| {
            let name = Symbol::from("com.microsoft:locked-until-utc");
            foreign::time_of_ticks(properties.as_ref()?.get(&name)?)
        });
        let deadline = source.deadline(locked_until).into();
        Ok(Self {
            id: foreign::text(id.clone()),
            deadline,
            unsettled: 0.into(),
            tally: None.into(),
            writing: ().into(),
        })
    }
}
