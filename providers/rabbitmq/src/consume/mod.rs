//! Turns the server's pushes into the engine's polls.
//!
//! A [`Consumer`] has one [`Inlet`] at a time: a channel, and all that was delivered on it. A pump
//! task fills the inlet's buffer, polls take from it, and the deliveries end with the channel.

mod buffer;
mod groups;
mod inlet;
mod pump;
mod settle;
mod unacked;
mod window;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use cloudbridge_core::queue::{Receive, Received, Settlement, Subscription};
use cloudbridge_core::{CancellationToken, Result, async_trait, clock};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use self::inlet::Inlet;
use self::pump::Pump;
pub(crate) use self::window::MAX_WINDOW;
use crate::target::Target;

/// A classic queue says only whether a message was delivered before, so such a message is copied
/// with its count before it is handed out, or one that kills the process would never be found out.
/// That one is at the head of the queue. The rest are left alone, because a server that has crashed
/// says this of its whole backlog.
const MAX_RECOUNTS: usize = 1000;

pub(crate) struct Consumer {
    target: Arc<Target>,
    is_ordered: bool,
    inlet: Mutex<Option<Arc<Inlet>>>,
    recounts_left: Arc<AtomicUsize>,
    closing: CancellationToken,
}

impl Consumer {
    pub(crate) fn new(target: Arc<Target>, is_ordered: bool) -> Self {
        let (recounts_left, closing) = (Arc::new(MAX_RECOUNTS.into()), CancellationToken::new());
        Self { target, is_ordered, inlet: Mutex::default(), recounts_left, closing }
    }

    async fn inlet(&self) -> Result<Arc<Inlet>> {
        let mut current = self.inlet.lock().await;
        if let Some(inlet) = current.as_ref().filter(|inlet| !inlet.ended.is_cancelled()) {
            return Ok(inlet.clone());
        }
        let channel = self.target.server.consuming.new_channel().await?;
        let inlet = Arc::new(Inlet::new(self.target.clone(), channel, self.is_ordered));
        let pump = Pump::new(inlet.clone(), self.recounts_left.clone());
        tokio::spawn(pump.run(self.closing.clone()));
        Ok(current.insert(inlet).clone())
    }
}

#[async_trait]
impl Subscription for Consumer {
    async fn receive(&self, request: Receive) -> Result<Vec<Received>> {
        let deadline = clock::after(request.wait);
        let Some(inlet) = request.stop.run_until_cancelled(self.inlet()).await else {
            return Ok(Vec::new());
        };
        let inlet = inlet?;
        let mut demand = None;
        loop {
            let arrived = inlet.arrived.notified();
            let (received, look_again) = inlet.take(&request)?;
            if !received.is_empty() {
                return Ok(received);
            }
            demand.get_or_insert_with(|| inlet.demand(&request));
            if Instant::now() >= deadline {
                return Ok(received);
            }
            tokio::select! {
                biased;
                () = request.stop.cancelled() => return Ok(received),
                () = arrived => {}
                () = sleep_until(look_again.map_or(deadline, |at| at.min(deadline))) => {}
            }
        }
    }

    async fn settle(&self, batch: Vec<Settlement>) -> Result<Vec<Result<Option<Instant>>>> {
        Ok(settle::settle(batch).await.into_iter().map(|result| result.map(|()| None)).collect())
    }

    async fn close(&self) -> Result<()> {
        self.closing.cancel();
        let Some(inlet) = self.inlet.lock().await.take() else { return Ok(()) };
        inlet.ended.cancelled().await;
        Ok(())
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}
