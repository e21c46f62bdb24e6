//! The [`Cloud`] as a handler's argument. It reaches the handler as one of its listener's states.

use std::any::TypeId;
use std::sync::Arc;

use super::Cloud;
use crate::BoxError;
use crate::handler::{BatchArgument, Delivery, FromDelivery, States, same_for_all};

/// A type of its own, since the application may give another `Cloud` to `Listeners::state`.
struct OwnCloud(Cloud);

impl Cloud {
    /// The states that each of its listeners has.
    pub(in crate::app) fn states(&self) -> States {
        let mut states = States::new();
        states.insert(TypeId::of::<OwnCloud>(), Arc::new(OwnCloud(self.clone())));
        states
    }
}

#[diagnostic::do_not_recommend]
impl FromDelivery for Cloud {
    fn from_delivery(delivery: &Delivery) -> Result<Self, BoxError> {
        Ok(delivery.state::<OwnCloud>().ok_or("the listener belongs to no Cloud")?.0.clone())
    }
}

#[diagnostic::do_not_recommend]
impl BatchArgument for Cloud {
    fn from_batch(deliveries: &[Delivery]) -> Result<Self, BoxError> {
        same_for_all(deliveries)
    }
}
