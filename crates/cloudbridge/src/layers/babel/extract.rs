//! Envelopes as a handler's arguments.

use std::ops::Deref;

use serde::de::DeserializeOwned;

use super::format::Decoded;
use super::{BabelMessage, Envelope};
use crate::BoxError;
use crate::handler::{Delivery, FromDelivery, Needs};

impl Delivery {
    /// The BabelQueue envelope, on a listener that takes them and if the body is one. Only the
    /// handler sees its data decrypted.
    pub fn envelope(&self) -> Option<&Envelope> {
        Decoded::of(self.reading()?)?.as_ref().ok()
    }
}

/// An envelope's `data`, decrypted and validated, as the type of its URN.
///
/// A handler that takes it gets only envelopes of that URN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Data<T>(pub T);

impl<T: BabelMessage + DeserializeOwned + Send + 'static> FromDelivery for Data<T> {
    fn declare(needs: &mut Needs) {
        needs.envelopes = true;
        needs.urns.get_or_insert_default().insert(T::URN.to_owned());
    }

    fn from_delivery(delivery: &Delivery) -> Result<Self, BoxError> {
        Ok(Self(envelope_of(delivery)?.data_as()?))
    }
}

impl<T> Deref for Data<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// With its data decrypted, and `attempts` set to the failed attempts so far.
#[diagnostic::do_not_recommend]
impl FromDelivery for Envelope {
    fn declare(needs: &mut Needs) {
        needs.envelopes = true;
    }

    fn from_delivery(delivery: &Delivery) -> Result<Self, BoxError> {
        let mut envelope = envelope_of(delivery)?.clone();
        envelope.set_attempts(i64::from(delivery.attempt()) - 1);
        Ok(envelope)
    }
}

pub(super) fn envelope_of(delivery: &Delivery) -> Result<&Envelope, BoxError> {
    Ok(delivery.envelope().ok_or("the message has no envelope")?)
}
