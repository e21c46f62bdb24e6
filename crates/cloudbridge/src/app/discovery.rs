//! What `#[queue_listener]` leaves for the builder to find.

use std::any::TypeId;

use super::Listeners;

/// One annotated function.
#[derive(Debug)]
pub struct Registration {
    /// The function's path, for logs and for a stable order.
    pub path: &'static str,
    /// The function's own type.
    pub function: fn() -> TypeId,
    /// Calls [`Listeners::listen`].
    pub listen: fn(Listeners) -> Listeners,
}

inventory::collect!(Registration);

pub(crate) fn linked() -> Vec<&'static Registration> {
    let mut linked: Vec<_> = inventory::iter::<Registration>().collect();
    linked.sort_by_key(|registration| registration.path);
    linked
}

/// One bound each, so that the compiler's error points at the part of a signature that is wrong.
pub mod checks {
    use crate::handler::{BatchArgument, FromDelivery, HandlerResult};

    /// An argument of a handler of single messages, or the members of a batch.
    pub fn argument<T: FromDelivery>() {}

    /// An argument that follows a batch.
    pub fn batch_argument<T: BatchArgument>() {}

    /// What a handler returns.
    pub fn result<T: HandlerResult>() {}
}
