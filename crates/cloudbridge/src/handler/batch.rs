//! The arguments of a batch handler.

use std::ops::Deref;

use super::{Ack, Delivery, Failure, FailureKind, FromDelivery, Needs, State};
use crate::{BoxError, CancellationToken};

/// The messages of one poll, as a handler's first argument. It is never empty.
///
/// A message that cannot be turned into `T` fails alone, and is not in the batch. An error from
/// the handler fails every member that it has not acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch<T>(pub Vec<T>);

/// An [`Ack`] for each member of the [`Batch`], in the same order.
///
/// On an ordered queue, a member behind a failed one of its group runs again even if it was
/// acknowledged, so that the group's last word is in order.
#[derive(Clone, Debug)]
pub struct BatchAck(Vec<Ack>);

impl BatchAck {
    /// Acknowledges every member that is not yet settled.
    pub fn ack(&self) {
        self.iter().for_each(Ack::ack);
    }

    /// Fails every member that is not yet settled.
    pub fn nack(&self, cause: impl Into<BoxError>) {
        let failure = Failure::marked_or(FailureKind::Nack, cause.into());
        self.iter().for_each(|member| member.nack(failure.clone()));
    }
}

macro_rules! list {
    (impl[$($T:ident)?] $List:ty, $Item:ty) => {
        impl<$($T)?> Deref for $List {
            type Target = [$Item];

            fn deref(&self) -> &[$Item] {
                &self.0
            }
        }

        impl<$($T)?> IntoIterator for $List {
            type Item = $Item;
            type IntoIter = std::vec::IntoIter<$Item>;

            fn into_iter(self) -> Self::IntoIter {
                self.0.into_iter()
            }
        }

        impl<'a, $($T)?> IntoIterator for &'a $List {
            type Item = &'a $Item;
            type IntoIter = std::slice::Iter<'a, $Item>;

            fn into_iter(self) -> Self::IntoIter {
                self.0.iter()
            }
        }
    };
}

list!(impl[T] Batch<T>, T);
list!(impl[] BatchAck, Ack);

/// Something that a batch handler can take after its [`Batch`].
#[diagnostic::on_unimplemented(
    message = "a batch handler cannot take `{Self}`",
    label = "expected `BatchAck`, `State<T>`, `Cloud` or `CancellationToken`",
    note = "what belongs to one message goes inside the batch, as in `Batch<(Json<T>, Delivery)>`"
)]
pub trait BatchArgument: Sized + Send + 'static {
    /// Says what must be there, so that its absence fails at start-up.
    fn declare(_needs: &mut Needs) {}

    /// Makes the argument from the batch's deliveries.
    fn from_batch(deliveries: &[Delivery]) -> Result<Self, BoxError>;
}

impl BatchArgument for BatchAck {
    fn declare(needs: &mut Needs) {
        needs.acknowledges();
    }

    fn from_batch(deliveries: &[Delivery]) -> Result<Self, BoxError> {
        Ok(Self(deliveries.iter().map(Delivery::ack_handle).collect()))
    }
}

impl<T: Clone + Send + Sync + 'static> BatchArgument for State<T> {
    fn declare(needs: &mut Needs) {
        needs.state::<T>();
    }

    fn from_batch(deliveries: &[Delivery]) -> Result<Self, BoxError> {
        same_for_all(deliveries)
    }
}

impl BatchArgument for CancellationToken {
    fn from_batch(deliveries: &[Delivery]) -> Result<Self, BoxError> {
        same_for_all(deliveries)
    }
}

pub(crate) fn same_for_all<T: FromDelivery>(deliveries: &[Delivery]) -> Result<T, BoxError> {
    T::from_delivery(deliveries.first().ok_or("a batch is never empty")?)
}
