//! The process stage: interceptors, the handler, and what follows from its result.

mod attempt;
mod chain;
mod gather;
mod hooks;
mod outcome;
mod tower;

pub(super) use self::attempt::{Runner, attempt};
pub(super) use self::chain::Chain;
pub use self::chain::{Interceptor, Next};
pub(super) use self::gather::Order;
pub(super) use self::hooks::{After, Before, ErrorHandler};
pub(super) use self::outcome::{Fate, conclude, exhaust};
pub use self::tower::HandlerService;
pub(super) use self::tower::Layered;
