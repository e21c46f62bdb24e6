//! The life cycle of what runs in the background.

/// What a listener has been told to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It receives.
    Running,
    /// It receives nothing until it is resumed.
    Paused,
    /// It is finishing what it has started.
    Stopping,
    /// It has shut down.
    Stopped,
}
