//! What puts the parts together for a program: `Cloud`, its listeners, the checks and the test kit.

pub(crate) mod cloud;
pub(crate) mod discovery;
mod handle;
mod listeners;
mod review;
pub mod setup;
mod signal;
#[cfg(feature = "testing")]
pub mod testing;

pub use self::cloud::{Cloud, CloudBuilder};
pub use self::handle::ListenerHandle;
pub use self::listeners::{Listeners, Queues};
pub use self::signal::shutdown_signal;
