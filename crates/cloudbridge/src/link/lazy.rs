//! What is opened on its first use.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Mutex;

use crate::{Error, Result};

/// Callers that wait while a try meets an outage share its error. If each tried in turn, the
/// hundredth would wait for a hundred timeouts.
pub(super) struct Lazy<T> {
    value: OnceLock<T>,
    /// Locked during a try. It has the error of the last, if that was an outage.
    outage: Mutex<Option<Error>>,
    failed_tries: AtomicU64,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), outage: Mutex::default(), failed_tries: AtomicU64::new(0) }
    }
}

impl<T> Lazy<T> {
    pub(super) fn opened(&self) -> Option<&T> {
        self.value.get()
    }

    pub(super) async fn get<F: Future<Output = Result<T>>>(
        &self,
        open: impl FnOnce() -> F,
    ) -> Result<&T> {
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        let failed_before = self.failed_tries.load(Ordering::SeqCst);
        let mut outage = self.outage.lock().await;
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        if let Some(error) = &*outage
            && self.failed_tries.load(Ordering::SeqCst) != failed_before
        {
            return Err(error.clone());
        }
        // Boxed to keep every caller's future small.
        let value = Box::pin(open()).await.inspect_err(|error| {
            *outage = error.is_retryable().then(|| error.clone());
            self.failed_tries.fetch_add(1, Ordering::SeqCst);
        })?;
        Ok(self.value.get_or_init(|| value))
    }
}
