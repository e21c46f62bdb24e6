//! A handler without the types of its arguments.

use std::any::Any;
use std::fmt;

use super::{Batch, BatchArgument, Delivery, FromDelivery, HandlerFuture, Needs};
use crate::BoxError;

/// One member of a batch, as the handler wants it.
pub(crate) type Decoded = Box<dyn Any + Send>;

pub(crate) type CallOne = dyn Fn(&Delivery) -> Result<HandlerFuture, BoxError> + Send + Sync;
type CallMany = dyn Fn(Vec<Decoded>, &[Delivery]) -> Result<HandlerFuture, BoxError> + Send + Sync;

/// An error from any of these means that the arguments could not be made.
pub(crate) enum Shape {
    Single(Box<CallOne>),
    Batch { decode: fn(&Delivery) -> Result<Decoded, BoxError>, call: Box<CallMany> },
}

/// Public only because [`Handler`](crate::listener::Handler) names it.
pub struct Erased {
    pub(crate) shape: Shape,
    pub(crate) needs: Needs,
}

impl fmt::Debug for Erased {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.needs.fmt(f)
    }
}

/// A handler's arguments, as a tuple.
pub trait Arguments: Sized {
    /// `start` is also given the delivery, or for a batch its first one.
    fn bind(start: impl Fn(Self, &Delivery) -> HandlerFuture + Send + Sync + 'static) -> Erased;
}

macro_rules! single {
    ($($Type:ident),*) => {
        /// Several views of one message, as in `Batch<(Json<Order>, Delivery)>`.
        #[diagnostic::do_not_recommend]
        impl<$($Type: FromDelivery),*> FromDelivery for ($($Type,)*) {
            fn declare(_needs: &mut Needs) {
                $($Type::declare(_needs);)*
            }

            fn from_delivery(_delivery: &Delivery) -> Result<Self, BoxError> {
                Ok(($($Type::from_delivery(_delivery)?,)*))
            }
        }

        impl<$($Type: FromDelivery),*> Arguments for ($($Type,)*) {
            fn bind(start: impl Fn(Self, &Delivery) -> HandlerFuture + Send + Sync + 'static) -> Erased {
                let mut needs = Needs::default();
                Self::declare(&mut needs);
                let call = move |delivery: &Delivery| Ok(start(Self::from_delivery(delivery)?, delivery));
                Erased { shape: Shape::Single(Box::new(call)), needs }
            }
        }
    };
}

macro_rules! batch {
    ($($Type:ident),*) => {
        impl<T: FromDelivery, $($Type: BatchArgument),*> Arguments for (Batch<T>, $($Type,)*) {
            fn bind(start: impl Fn(Self, &Delivery) -> HandlerFuture + Send + Sync + 'static) -> Erased {
                let mut needs = Needs { batches: true, ..Needs::default() };
                T::declare(&mut needs);
                $($Type::declare(&mut needs);)*
                let call = move |members: Vec<Decoded>, deliveries: &[Delivery]| {
                    let first = deliveries.first().ok_or("a batch is never empty")?;
                    let members = members.into_iter().filter_map(|member| Some(*member.downcast().ok()?));
                    Ok(start((Batch(members.collect()), $($Type::from_batch(deliveries)?,)*), first))
                };
                let decode = |delivery: &Delivery| Ok(Box::new(T::from_delivery(delivery)?) as Decoded);
                Erased { shape: Shape::Batch { decode, call: Box::new(call) }, needs }
            }
        }
    };
}

macro_rules! each_length {
    () => { single!(); };
    ($First:ident $(, $Rest:ident)*) => {
        single!($First $(, $Rest)*);
        batch!($($Rest),*);
        each_length!($($Rest),*);
    };
}

each_length!(A, B, C, D, E, F, G, H);
