//! BabelQueue envelopes: messages that services in other languages share.
//!
//! ```
//! use cloudbridge::prelude::*;
//!
//! #[derive(BabelMessage, serde::Serialize, serde::Deserialize)]
//! #[babel(urn = "urn:shop:parcels:shipped")]
//! struct Shipped {
//!     parcel: u64,
//! }
//!
//! async fn on_shipped(Data(shipped): Data<Shipped>) {
//!     println!("parcel {} is on its way", shipped.parcel);
//! }
//!
//! # #[tokio::main] async fn main() -> cloudbridge::Result<()> {
//! let cloud = Cloud::in_memory().await?;
//! cloud.queue("parcels").publish(&Shipped { parcel: 7 }).await?;
//! let router = Router::new().route(on_shipped);
//! cloud.listeners().listen("parcels", ListenerOptions::new(), router).run_until_empty().await
//! # }
//! ```

mod binding;
mod extract;
mod format;
mod publication;
mod router;
mod sealing;
mod steps;

#[doc(inline)]
pub use cloudbridge_envelope as envelope;
pub use cloudbridge_envelope::{BabelMessage, Envelope, UnknownUrnStrategy};
pub use cloudbridge_macros::BabelMessage;

pub use self::extract::Data;
pub(crate) use self::format::BabelQueue;
pub use self::publication::Publication;
pub use self::router::Router;
pub use self::sealing::AsyncCipher;
pub(crate) use self::sealing::{BabelSettings, Sealing, SealingOptions};
