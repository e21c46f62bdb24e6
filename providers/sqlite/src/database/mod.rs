//! The way from async callers to the thread that owns the SQLite connection.

mod inbox;
mod job;
mod open;
mod scrub;
mod session;
#[cfg(test)]
mod tests;
mod watch;
mod worker;

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use cloudbridge_core::{CancellationToken, Error, ErrorKind, Result};
use tokio::sync::{Semaphore, oneshot};

use self::inbox::Inbox;
use self::job::{Access, Job};
use self::session::Session;
pub(crate) use self::watch::Watch;
use self::watch::Watches;
use self::worker::Worker;
use crate::error::Outcome;
use crate::file::DatabaseFile;
use crate::tx::Tx;

/// Calls that the thread holds at once. Further callers wait for room.
const MAX_JOBS: usize = 1024;

/// Work inside a transaction. It runs again if another call's failure rolls that back.
pub(crate) trait Call<T>: Fn(&Tx<'_>) -> Outcome<T> + Send + 'static {}

impl<T, F: Fn(&Tx<'_>) -> Outcome<T> + Send + 'static> Call<T> for F {}

/// Dropping this ends the thread, once it has finished the calls that it holds.
pub(crate) struct Database {
    file: DatabaseFile,
    must_exist: bool,
    jobs: SyncSender<Job>,
    room: Arc<Semaphore>,
    watches: Watches,
}

impl Database {
    pub(crate) async fn start(file: DatabaseFile, must_exist: bool) -> Result<Arc<Self>> {
        let (jobs, inbox) = sync_channel(MAX_JOBS);
        let (report, opened) = oneshot::channel();
        let room = Arc::new(Semaphore::new(MAX_JOBS));
        let database =
            Self { file: file.clone(), must_exist, jobs, room, watches: Watches::default() };
        let work = move || {
            let session = Session::open(file);
            let is_wanted = report.send(session.as_ref().err().cloned()).is_ok();
            if is_wanted && let Ok(session) = session {
                Worker::new(session).run(Inbox::new(inbox));
            }
        };
        thread::Builder::new().name("cloudbridge-sqlite".to_owned()).spawn(work).map_err(|e| {
            Error::new(ErrorKind::Unavailable, "the thread for SQLite cannot start").with_source(e)
        })?;
        match opened.await.map_err(|_| database.stopped())? {
            Some(error) => Err(error),
            None => Ok(Arc::new(database)),
        }
    }

    /// The one [`Watch`] that all handles of the queue `name` share.
    pub(crate) fn watch(&self, name: &str) -> Arc<Watch> {
        self.watches.get(name)
    }

    /// Runs `call` on a snapshot, without the write lock.
    pub(crate) async fn read<T: Send + 'static>(&self, call: impl Call<T>) -> Result<T> {
        self.submit(Access::Read, call).await
    }

    /// Like [`Database::read`], for a call that finds nothing where there is no database yet.
    pub(crate) async fn search<T: Send + 'static>(
        &self,
        nothing: T,
        call: impl Call<T>,
    ) -> Result<T> {
        match self.read(call).await {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.must_exist => Ok(nothing),
            found => found,
        }
    }

    /// Like [`Database::write`], and the only call that makes the file if it is missing.
    pub(crate) async fn create<T: Send + 'static>(&self, call: impl Call<T>) -> Result<T> {
        self.submit(Access::Create, call).await
    }

    /// Overwrites what a committed deletion has left: now, unless scrubs have had their share of
    /// the time or a lock is in the way, and otherwise in the background.
    pub(crate) async fn scrub(&self) -> Result<()> {
        self.submit(Access::Scrub, |_: &Tx<'_>| Ok(())).await.map_err(Error::without_retry)
    }

    /// Runs `call` under the write lock, and returns once that is committed.
    pub(crate) async fn write<T: Send + 'static>(&self, call: impl Call<T>) -> Result<T> {
        self.submit(Access::Write(Vec::new()), call).await
    }

    /// Like [`Database::write`], for a call that only leases, and so need not wait for the disk.
    pub(crate) async fn lease<T: Send + 'static>(&self, call: impl Call<T>) -> Result<T> {
        self.submit(Access::Lease, call).await
    }

    /// Like [`Database::read`], while no write is under way on any connection.
    pub(crate) async fn fence<T: Send + 'static>(&self, call: impl Call<T>) -> Result<T> {
        self.submit(Access::Fence, call).await
    }

    /// Like [`Database::write`], for a call that may change what `queues` have to offer.
    pub(crate) async fn write_queues<T: Send + 'static>(
        &self,
        queues: Vec<Arc<Watch>>,
        call: impl Call<T>,
    ) -> Result<T> {
        self.submit(Access::Write(queues), call).await
    }

    /// Like [`Database::write_queues`], for a call that writes nothing if the queue has nothing to
    /// offer or `stop` is cancelled. In those cases it does not wait for the write lock.
    pub(crate) async fn claim<T: Send + 'static>(
        &self,
        queue: &Arc<Watch>,
        stop: CancellationToken,
        call: impl Call<T>,
    ) -> Result<T> {
        self.submit(Access::Claim(queue.clone(), stop), call).await
    }

    async fn submit<T: Send + 'static>(&self, access: Access, call: impl Call<T>) -> Result<T> {
        let permit = self.room.clone().acquire_owned().await.map_err(|_| self.stopped())?;
        let (job, answer) = Job::new(access, call, permit);
        // The permit stands for a free place in the channel.
        self.jobs.try_send(job).map_err(|_| self.stopped())?;
        answer.await.map_err(|_| self.stopped())?
    }

    fn stopped(&self) -> Error {
        let path = self.file.path().display();
        let problem = format!("the thread for the SQLite file {path} has ended; connect again");
        Error::new(ErrorKind::Other, problem)
    }
}
