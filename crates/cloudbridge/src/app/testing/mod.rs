//! [`TestCloud`] is for testing an application. [`Faulty`] puts faults of your own between the engine
//! and any provider:
//!
//! ```
//! use cloudbridge::driver::queue::{Outgoing, Queue};
//! use cloudbridge::memory::MemoryProvider;
//! use cloudbridge::testing::{Faults, Faulty};
//! use cloudbridge::{Cloud, Error, ErrorKind, Result, async_trait};
//!
//! struct Outage;
//!
//! #[async_trait]
//! impl Faults for Outage {
//!     async fn send(&self, _: &str, _: &dyn Queue, _: Vec<Outgoing>) -> Result<Vec<Result<String>>> {
//!         Err(Error::new(ErrorKind::Unauthorized, "the key was revoked"))
//!     }
//! }
//!
//! # #[tokio::main] async fn main() -> Result<()> {
//! let provider = Faulty::new(MemoryProvider::new(), Outage);
//! let cloud = Cloud::builder().provider(provider).set("cloud.provider", "memory").build().await?;
//! assert!(cloud.queue("orders").send("lost?").await.is_err());
//! # Ok(()) }
//! ```

mod cloud;
mod faulty;

pub use self::cloud::TestCloud;
pub use self::faulty::{Faults, Faulty};
