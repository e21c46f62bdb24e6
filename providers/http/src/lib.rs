//! What CloudBridge's REST drivers share. It is not meant for applications.

mod client;
pub mod objects;
mod repeat;
mod reply;
pub mod rows;
mod token;
mod url;

pub use client::Http;
pub use repeat::repeat;
pub use reply::Reply;
pub use reqwest;
pub use token::TokenCache;
pub use url::{encode, endpoint, is_private};
