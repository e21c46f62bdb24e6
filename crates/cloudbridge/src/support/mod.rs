//! Small tools that know nothing of messages, drivers or settings.

mod backoff;
mod deadline;
mod entries;
mod ids;
mod lifecycle;
pub(crate) mod paging;
mod panics;
mod signal;
mod tasks;
pub(crate) mod versioned;

pub(crate) use self::backoff::backoff;
pub(crate) use self::deadline::with_deadline;
pub(crate) use self::entries::per_entry;
pub(crate) use self::ids::fresh_id;
pub use self::lifecycle::Status;
pub(crate) use self::lifecycle::{Lifecycle, LifecycleOwner, StopOnDrop};
pub(crate) use self::panics::{catch, catch_sync, lock};
pub use self::signal::shutdown_signal;
pub(crate) use self::tasks::{joined, on_disk, step_aside};
