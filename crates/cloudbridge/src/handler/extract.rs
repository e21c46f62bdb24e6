//! The arguments that a handler can take.

use std::any::{TypeId, type_name};
use std::collections::BTreeSet;
use std::ops::Deref;

use serde::de::DeserializeOwned;

use super::{Ack, Delivery};
use crate::{BoxError, Bytes, CancellationToken, Message};

/// Something that a handler can take as an argument.
#[diagnostic::on_unimplemented(
    message = "a handler cannot take `{Self}`",
    label = "not something that a message can be turned into",
    note = "take `Json<T>` for a JSON body, `String` or `Bytes` for a plain one, or `Message`",
    note = "take `Data<T>` for a BabelQueue message, or its `Envelope`",
    note = "take `State<T>` for a value given to `Listeners::state`",
    note = "there are also `Ack`, `Inbox`, `Delivery`, `Cloud`, `CancellationToken`, and as the first argument `Batch<T>`"
)]
pub trait FromDelivery: Sized + Send + 'static {
    /// Says what must be there, so that its absence fails at start-up.
    fn declare(_needs: &mut Needs) {}

    /// Makes the argument. After an error the message is dead-lettered without retries.
    fn from_delivery(delivery: &Delivery) -> Result<Self, BoxError>;
}

/// What a handler's arguments need from its listener.
#[derive(Debug, Default)]
pub struct Needs {
    pub(crate) states: Vec<(TypeId, &'static str)>,
    pub(crate) settles: bool,
    pub(crate) batches: bool,
    pub(crate) blocks: bool,
    pub(crate) envelopes: bool,
    /// An argument that only a stream's record has.
    pub(crate) of_record: Option<&'static str>,
    pub(crate) checkpoints: bool,
    /// The URNs that it handles, if not all.
    pub(crate) urns: Option<BTreeSet<String>>,
    /// What is wrong with the handler itself.
    pub(crate) mistake: Option<String>,
}

impl Needs {
    /// The argument reads [`Delivery::state`] of this type.
    pub fn state<T: 'static>(&mut self) {
        self.states.push((TypeId::of::<T>(), type_name::<T>()));
    }

    /// The argument can acknowledge, which manual mode needs one to do.
    pub fn acknowledges(&mut self) {
        self.settles = true;
    }
}

/// The body, read from JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

impl<T: DeserializeOwned + Send + 'static> FromDelivery for Json<T> {
    fn from_delivery(delivery: &Delivery) -> Result<Self, BoxError> {
        let value = serde_json::from_slice(delivery.message().body());
        Ok(Self(value.map_err(|error| format!("the body is not the JSON expected: {error}"))?))
    }
}

impl<T> Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A clone of the value of this type that was given to [`Listeners::state`](crate::listener::Listeners::state).
#[derive(Clone, Copy, Debug)]
pub struct State<T>(pub T);

impl<T: Clone + Send + Sync + 'static> FromDelivery for State<T> {
    fn declare(needs: &mut Needs) {
        needs.state::<T>();
    }

    fn from_delivery(delivery: &Delivery) -> Result<Self, BoxError> {
        let state = delivery.state().cloned();
        Ok(Self(state.ok_or_else(|| format!("there is no state of type {}", type_name::<T>()))?))
    }
}

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl FromDelivery for Ack {
    fn declare(needs: &mut Needs) {
        needs.acknowledges();
    }

    fn from_delivery(delivery: &Delivery) -> Result<Self, BoxError> {
        Ok(delivery.ack_handle())
    }
}

macro_rules! extractors {
    ($($Type:ty: |$delivery:ident| $value:expr,)*) => {$(
        #[diagnostic::do_not_recommend]
        impl FromDelivery for $Type {
            fn from_delivery($delivery: &Delivery) -> Result<Self, BoxError> {
                Ok($value)
            }
        }
    )*};
}

extractors! {
    Message: |delivery| delivery.message().clone(),
    String: |delivery| delivery.message().text()?.to_owned(),
    Bytes: |delivery| delivery.message().body().clone(),
    Delivery: |delivery| delivery.clone(),
    CancellationToken: |delivery| delivery.cancellation_token(),
}
