//! Keeps a hung or panicking driver from taking the engine with it.

use std::time::Duration;

use cloudbridge_core::clock;

use super::catch;
use crate::{Error, ErrorKind, Result};

/// Runs a driver call with a deadline.
pub(crate) async fn with_deadline<T>(
    limit: Duration,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    match tokio::time::timeout_at(clock::after(limit), catch(call)).await {
        Ok(Ok(result)) => result,
        Ok(Err(panic)) => {
            Err(Error::new(ErrorKind::Other, format!("the driver panicked: {panic}")))
        }
        Err(_) => Err(Error::new(
            ErrorKind::Timeout,
            format!(
                "no answer in {}, so the outcome is unknown (the limit is cloud.messaging.callTimeout)",
                humantime::format_duration(limit)
            ),
        )),
    }
}
