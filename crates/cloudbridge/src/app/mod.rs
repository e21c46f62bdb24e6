//! What puts the parts together for a program: `Cloud`, its listeners, the checks and the test kit.

pub(crate) mod cloud;
pub(crate) mod discovery;
mod handle;
mod listeners;
mod providers;
mod review;
mod settings;
pub mod setup;
#[cfg(feature = "testing")]
pub mod testing;
mod warnings;

pub use self::cloud::{Cloud, CloudBuilder};
pub use self::handle::ListenerHandle;
pub use self::listeners::{Listeners, Queues};
