//! Clients of what a provider stores: keys and values, locks on keys, and objects.

pub mod kv;
pub(crate) mod lease;
pub mod lock;
pub mod object;
