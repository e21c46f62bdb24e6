//! Writes out what a peek shows, and gives its messages back however that ends.

use std::pin::pin;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use cloudbridge::queue::Stored;
use cloudbridge::{ErrorKind, QueueClient};
use futures_util::TryStreamExt;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;

use crate::signal;

/// How far reading may be ahead of writing.
const AHEAD: usize = 256;
const AHEAD_BYTES: usize = 8 << 20;

type Filter = dyn Fn(&Stored) -> bool;

pub(crate) struct Look<'a> {
    pub(crate) queue: &'a QueueClient,
    pub(crate) filter: Option<Box<Filter>>,
    pub(crate) max: usize,
    /// It fails unless it can show all.
    pub(crate) is_strict: bool,
}

impl Look<'_> {
    /// Returns how many it has written. `write` gets the lines that are ready together, and has a
    /// thread of its own, so that a signal is heard while a full pipe blocks it.
    pub(crate) async fn for_each(
        self,
        line: impl Fn(&Stored) -> String + Send + 'static,
        mut write: impl FnMut(&[u8]) -> Result<()> + Send + 'static,
    ) -> Result<u64> {
        let Self { queue, filter, max, is_strict } = self;
        let mut interrupted = pin!(signal::interrupted()?);
        let most = if filter.is_some() { usize::MAX } else { max };
        let mut all = if is_strict { queue.peek_strictly(most) } else { queue.peek(most) };

        let (sender, mut receiver) = mpsc::channel(AHEAD);
        let writer = spawn_blocking(move || {
            let mut ready = Vec::new();
            while receiver.blocking_recv_many(&mut ready, AHEAD) > 0 {
                let lines = ready.iter().map(|(stored, _room)| line(stored));
                write(String::from_iter(lines).as_bytes())?;
                ready.clear();
            }
            anyhow::Ok(())
        });
        let (room, mut count) = (Arc::new(Semaphore::new(AHEAD_BYTES)), 0);
        let reading = async {
            while count < max
                && let Some(stored) = all.try_next().await.map_err(|it| advise(it, is_strict))?
            {
                if filter.as_ref().is_none_or(|accepts| accepts(&stored)) {
                    let size = stored.message.size().min(AHEAD_BYTES) as u32;
                    let room = room.clone().acquire_many_owned(size).await?;
                    if sender.send((stored, room)).await.is_err() {
                        break;
                    }
                    count += 1;
                }
            }
            anyhow::Ok(())
        };
        let read = tokio::select! {
            read = reading => Some(read),
            // The writer has failed, and says why.
            () = sender.closed() => Some(Ok(())),
            () = &mut interrupted => None,
        };
        drop(sender);
        all.close().await;

        let read = read.ok_or_else(|| anyhow!("interrupted"))?;
        tokio::select! {
            written = writer => written?.and(read).map(|()| count as u64),
            () = interrupted => Err(anyhow!("interrupted")),
        }
    }
}

fn advise(error: cloudbridge::Error, is_strict: bool) -> anyhow::Error {
    match error.kind() {
        ErrorKind::Unsupported | ErrorKind::InvalidData if is_strict => anyhow!(
            "{error:#}; --partial exports what can be read, and --remove removes just what it exports"
        ),
        _ => error.into(),
    }
}
