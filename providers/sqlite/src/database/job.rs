//! One call on its way through the thread.

use std::sync::Arc;
use std::time::Instant;

use cloudbridge_core::{CancellationToken, Result};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::session::Change;
use super::{Call, Watch};
use crate::error::{Failure, Outcome};
use crate::tx::Tx;

pub(super) enum Access {
    Read,
    /// With the queues whose offers it may change.
    Write(Vec<Arc<Watch>>),
    /// A write that makes the file if it is missing.
    Create,
    /// A read, after the log has been emptied.
    Scrub,
    /// A write that a power cut may undo.
    Lease,
    Claim(Arc<Watch>, CancellationToken),
    /// A read under the write lock.
    Fence,
}

pub(super) struct Job {
    pub(super) access: Access,
    pub(super) submitted_at: Instant,
    work: Box<dyn Work>,
    _room: OwnedSemaphorePermit,
}

impl Job {
    pub(super) fn new<T: Send + 'static>(
        access: Access,
        call: impl Call<T>,
        room: OwnedSemaphorePermit,
    ) -> (Self, oneshot::Receiver<Result<T>>) {
        let (reply, answer) = oneshot::channel();
        let work = Box::new(TypedWork { call, answer: None, reply });
        (Self { access, submitted_at: Instant::now(), work, _room: room }, answer)
    }

    /// Runs the call and keeps its answer back. After an error the transaction must be undone.
    pub(super) fn run(&mut self, tx: &Tx<'_>) -> Outcome<()> {
        self.work.run(tx)
    }

    /// Gives the caller the answer if the transaction ended well, and otherwise its error.
    pub(super) fn finish(self, transaction: Result<()>) {
        self.work.finish(transaction);
    }

    /// The queues whose offers this job may change.
    pub(super) fn queues(&self) -> &[Arc<Watch>] {
        match &self.access {
            Access::Write(queues) => queues,
            Access::Claim(queue, _) => std::slice::from_ref(queue),
            _ => &[],
        }
    }

    pub(super) fn change(&self) -> Change {
        match self.access {
            Access::Read | Access::Scrub | Access::Fence => Change::None,
            // A lease need not outlast a power cut, because its holder does not.
            Access::Lease | Access::Claim(..) => Change::Unsynced,
            Access::Write(_) | Access::Create => Change::Durable,
        }
    }

    /// Whether this is a claim that nobody would get the messages of.
    pub(super) fn is_abandoned_claim(&self) -> bool {
        matches!(self.access, Access::Claim(..)) && self.work.caller_is_gone()
    }

    pub(super) fn is_stopped_claim(&self) -> bool {
        matches!(&self.access, Access::Claim(_, stop) if stop.is_cancelled())
    }
}

/// Hides the type of a call's answer.
trait Work: Send {
    fn run(&mut self, tx: &Tx<'_>) -> Outcome<()>;
    fn finish(self: Box<Self>, transaction: Result<()>);
    fn caller_is_gone(&self) -> bool;
}

struct TypedWork<F, T> {
    call: F,
    answer: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

impl<F: Call<T>, T: Send> Work for TypedWork<F, T> {
    fn run(&mut self, tx: &Tx<'_>) -> Outcome<()> {
        self.answer = Some(match (self.call)(tx) {
            Ok(value) => Ok(value),
            Err(Failure::Refused(error)) => Err(error),
            Err(failure) => return Err(failure),
        });
        Ok(())
    }

    fn finish(self: Box<Self>, transaction: Result<()>) {
        if let Some(answer) = transaction.err().map(Err).or(self.answer)
            && let Err(Err(error)) = self.reply.send(answer)
        {
            // Its text has the path, which may be a secret.
            tracing::debug!(kind = ?error.kind(), "a call failed after its caller had left");
        }
    }

    fn caller_is_gone(&self) -> bool {
        self.reply.is_closed()
    }
}
