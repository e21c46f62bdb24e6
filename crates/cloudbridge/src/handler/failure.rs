//! Why an attempt failed.

use std::error::Error;
use std::fmt;
use std::iter::successors;
use std::sync::Arc;

use crate::BoxError;
use crate::support::catch_sync;

/// The ways in which an attempt fails. `Display` gives the dead letter's error type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// The handler or an interceptor returned an error.
    Error,
    /// The error was marked with [`permanent`]. It is not retried.
    Permanent,
    /// The message could not be turned into the handler's arguments. It is not retried.
    Decode,
    /// The handler or an interceptor panicked.
    Panic,
    /// The handler ran past `handlerTimeout`.
    Timeout,
    /// The handler called `nack`.
    Nack,
    /// In manual mode, the `Ack` was dropped unused.
    Unsettled,
    /// The message was delivered `maxDeliveries` times without an outcome.
    MaxDeliveries,
    /// The body is no envelope that can be accepted. It is not retried.
    Poison,
    /// The envelope is of a schema version that is not known. It is not retried.
    Version,
    /// No handler takes the envelope's URN.
    UnknownUrn,
    /// The engine called the attempt off, and the message will run again: its lease was lost, the
    /// time to shut down ran out, an earlier message of its group failed in the same batch, or it
    /// waits for a duplicate to end.
    Cancelled,
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Error => "error",
            Self::Permanent => "permanent",
            Self::Decode => "decode",
            Self::Panic => "panic",
            Self::Timeout => "timeout",
            Self::Nack => "nack",
            Self::Unsettled => "unsettled",
            Self::MaxDeliveries => "max-deliveries",
            Self::Poison => "poison",
            Self::Version => "unsupported-version",
            Self::UnknownUrn => "unknown-urn",
            Self::Cancelled => "cancelled",
        })
    }
}

/// An error and its [`FailureKind`]. `{}` prints the error; `{:#}` adds its causes.
#[derive(Clone, Debug)]
pub struct Failure(Marker);

/// Sits beneath a [`Failure`] as its source. A wrapper such as anyhow's hides the type of the error
/// at the top once it is boxed, but not the types of that error's sources.
#[derive(Clone)]
struct Marker {
    kind: FailureKind,
    error: Arc<dyn Error + Send + Sync>,
    text: Option<Arc<str>>,
}

/// Marks an error as one that a retry cannot mend, so its message is dead-lettered at once. The
/// mark survives `?`, boxing and added context.
///
/// ```
/// # use cloudbridge::prelude::*;
/// async fn on_amount(text: String) -> anyhow::Result<()> {
///     let cents: u64 = text.parse().map_err(permanent)?;
///     # let _ = cents;
///     Ok(())
/// }
/// ```
pub fn permanent(error: impl Into<BoxError>) -> Failure {
    Failure::new(FailureKind::Permanent, error)
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, error: impl Into<BoxError>) -> Self {
        Self(Marker { kind, error: error.into().into(), text: None })
    }

    pub(crate) fn panic(message: String) -> Self {
        Self::new(FailureKind::Panic, format!("panicked: {message}"))
    }

    /// `error` with the kind that it is marked with, or else with `kind`.
    pub(crate) fn marked_or(kind: FailureKind, error: BoxError) -> Self {
        error.downcast::<Self>().map_or_else(
            |error| {
                let marker = causes(&*error).find_map(|cause| cause.downcast_ref::<Marker>());
                Self::new(marker.map_or(kind, |marker| marker.kind), error)
            },
            |failure| *failure,
        )
    }

    /// How the attempt failed.
    pub fn kind(&self) -> FailureKind {
        self.0.kind
    }

    /// The error itself, to downcast. Unlike the failure, it can print decrypted values.
    pub fn error(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.0.error
    }

    pub(crate) fn skips_retries(&self) -> bool {
        use FailureKind::{Decode, MaxDeliveries, Permanent, Poison, Version};
        matches!(self.kind(), Permanent | Decode | MaxDeliveries | Poison | Version)
    }

    /// The same failure, which prints as `text` and no longer shows its causes.
    pub(crate) fn printed_as(self, text: String) -> Self {
        Self(Marker { text: Some(text.into()), ..self.0 })
    }
}

impl From<BoxError> for Failure {
    fn from(error: BoxError) -> Self {
        Self::marked_or(FailureKind::Error, error)
    }
}

/// The error and its sources. Limited, because a source may lead back to itself.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| error.source()).take(64)
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(text) = &self.0.text {
            return f.write_str(text);
        }
        let print = || {
            write!(f, "{}", self.error())?;
            if f.alternate() {
                for cause in causes(self.error()).skip(1).filter(|cause| !cause.is::<Marker>()) {
                    write!(f, ": {cause}")?;
                }
            }
            Ok(())
        };
        // Printing an error runs the application's code, in the midst of the engine's.
        catch_sync(print)
            .unwrap_or_else(|panic| write!(f, "(printing the error panicked: {panic})"))
    }
}

impl Error for Failure {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({})", self.kind)
    }
}

impl Error for Marker {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.error.source().filter(|_| self.text.is_none())
    }
}

impl fmt::Debug for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let error: &dyn fmt::Debug = self.text.as_ref().map_or(&self.error, |text| text);
        f.debug_struct("Marker").field("kind", &self.kind).field("error", error).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_permanent_mark_survives_anyhow_and_context() {
        let bare = anyhow::Error::from(permanent("no such account"));
        assert_eq!(Failure::from(BoxError::from(bare)).kind(), FailureKind::Permanent);

        let wrapped = anyhow::Error::from(permanent("no such account")).context("cannot charge");
        let failure = Failure::from(BoxError::from(wrapped));
        assert_eq!(failure.kind(), FailureKind::Permanent);
        assert_eq!(format!("{failure:#}"), "cannot charge: no such account");
    }

    #[test]
    fn an_unmarked_error_is_retried() {
        assert!(!Failure::from(BoxError::from(anyhow::anyhow!("busy"))).skips_retries());
    }
}
