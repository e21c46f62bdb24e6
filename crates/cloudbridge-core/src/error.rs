use std::fmt;
use std::sync::Arc;

/// Any error, boxed.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A result whose error defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms that mean the same on every provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The queue, table or key does not exist.
    NotFound,
    /// A condition on a write did not hold, or the resource exists with other settings.
    Conflict,
    /// The credentials are missing, wrong or not allowed to do this.
    Unauthorized,
    /// The service asked us to slow down, and did nothing of what was asked.
    Throttled,
    /// The service could not be reached, or failed for the moment. A write may have taken effect.
    Unavailable,
    /// No answer came in time. A write may have taken effect all the same.
    Timeout,
    /// The message, key or value is over a limit.
    TooLarge,
    /// The provider cannot do this.
    Unsupported,
    /// The delivery is no longer ours: its lease ended, or it is already settled.
    LeaseLost,
    /// An argument is not acceptable.
    InvalidInput,
    /// Stored or received data cannot be read.
    InvalidData,
    /// The configuration or a listener's set-up is wrong.
    Config,
    /// Anything else.
    Other,
}

impl ErrorKind {
    /// Whether the service may be back soon. [`Error::is_retryable`] also tells whether the very
    /// call may be made again.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Throttled | Self::Unavailable | Self::Timeout)
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NotFound => "not-found",
            Self::Conflict => "conflict",
            Self::Unauthorized => "unauthorized",
            Self::Throttled => "throttled",
            Self::Unavailable => "unavailable",
            Self::Timeout => "timeout",
            Self::TooLarge => "too-large",
            Self::Unsupported => "unsupported",
            Self::LeaseLost => "lease-lost",
            Self::InvalidInput => "invalid-input",
            Self::InvalidData => "invalid-data",
            Self::Config => "config",
            Self::Other => "other",
        })
    }
}

/// The one error type of CloudBridge. Clones share their source.
///
/// `{}` prints what failed; `{:#}` adds the chain of causes.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    is_final: bool,
}

impl Error {
    /// An error whose `message` says what failed and what to do. It must hold no secret.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None, is_final: false }
    }

    /// Keeps the underlying error, which callers can downcast from `source()`.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<BoxError>) -> Self {
        self.source = Some(source.into().into());
        self
    }

    /// Puts what was being done in front of the message.
    #[must_use]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    /// Keeps the call from being made again, whatever the kind. It is for a write that has taken
    /// effect in part, which a retry would only repeat.
    #[must_use]
    pub fn without_retry(mut self) -> Self {
        self.is_final = true;
        self
    }

    /// The same failure in other words, and without its source.
    #[must_use]
    pub fn reworded(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), source: None, ..self }
    }

    /// The portable kind.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        !self.is_final && self.kind.is_transient()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if f.alternate() {
            for cause in std::iter::successors(std::error::Error::source(self), |e| e.source()) {
                write!(f, ": {cause}")?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
