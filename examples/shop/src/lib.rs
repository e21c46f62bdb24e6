//! An order goes from [`orders`] to [`charges`] to [`receipts`], each step through the outbox.

pub mod charges;
pub mod orders;
pub mod receipts;
