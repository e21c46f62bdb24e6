//! Running a handler on a message, and what follows from its result, for queues and streams alike.

mod ack;
mod arguments;
mod attempt;
mod batch;
mod chain;
mod claim;
mod context;
pub(crate) mod dead_letter;
mod decision;
mod delivery;
mod extract;
pub(crate) mod failure;
mod gather;
pub(crate) mod health;
mod held;
mod hooks;
mod middleware;
mod report;
pub(crate) mod retry;
pub(crate) mod running;
mod scope;
mod secrets;
pub(crate) mod settings;
mod thread;
mod tower;
pub(crate) mod trace;

use std::sync::Arc;

use futures_util::future::BoxFuture;

pub use self::ack::Ack;
pub(crate) use self::ack::Verdict;
pub(crate) use self::arguments::{Arguments, CallOne, Decoded, Erased, Shape};
pub(crate) use self::attempt::{Runner, Undecided};
pub(crate) use self::batch::same_for_all;
pub use self::batch::{Batch, BatchAck, BatchArgument};
pub(crate) use self::chain::Chain;
pub use self::chain::{Interceptor, Next};
pub(crate) use self::claim::ClaimHandle;
pub(crate) use self::context::{Context, Services, States};
pub use self::dead_letter::{DeadLetter, DeadLetterPublisher};
pub(crate) use self::decision::{Decision, Exhaustion, REST, Retries, Step};
pub(crate) use self::delivery::Call;
pub use self::delivery::Delivery;
pub use self::extract::{FromDelivery, Json, Needs, State};
pub use self::failure::{Failure, FailureKind, permanent};
pub(crate) use self::gather::Order;
pub use self::health::{Health, ShardHealth, Totals};
pub(crate) use self::held::{Held, LeaseView};
pub(crate) use self::hooks::{After, Before, ErrorHandler};
pub(crate) use self::middleware::{ListenerFormat, Middleware, OpenInterceptor};
pub use self::retry::RetryPolicy;
pub(crate) use self::retry::RetrySettings;
pub(crate) use self::scope::Scope;
pub(crate) use self::settings::ListenerSettings;
pub use self::settings::{AckMode, AckOrdering, BackPressureMode, FifoBatchGrouping, OnExhausted};
pub use self::tower::HandlerService;
pub(crate) use self::tower::Layered;
use crate::BoxError;

pub(crate) type HandlerFuture = BoxFuture<'static, Result<(), BoxError>>;

/// A function that can handle messages.
///
/// It is `async`, or wrapped in [`blocking`], and returns a [`HandlerResult`]. It takes up to
/// eight arguments: each a [`FromDelivery`], or else a [`Batch`] and then [`BatchArgument`]s.
#[diagnostic::on_unimplemented(
    message = "this function cannot handle messages",
    note = "a handler is `async` (wrap a plain function in `blocking(...)`), and its future is `Send`",
    note = "it takes up to eight of `Message`, `String`, `Bytes`, `Json<T>`, `Ack`, `State<T>`, \
            `Data<T>`, `Envelope`, `Inbox`, `Delivery`, `Cloud` and `CancellationToken`; a closure must name their types",
    note = "it returns `()` or `Result<(), E>`"
)]
pub trait Handler<Args>: Send + Sync + Sized + 'static {
    #[doc(hidden)]
    fn erase(self) -> Erased;
}

/// What a handler returns: `()`, or a `Result<(), E>` whose error can be boxed.
#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    label = "expected `()` or `Result<(), E>`",
    note = "`E` is any error, such as `anyhow::Error`, `BoxError` or `String`"
)]
pub trait HandlerResult {
    /// Success, or the reason for the failure.
    fn into_result(self) -> Result<(), BoxError>;
}

impl HandlerResult for () {
    fn into_result(self) -> Result<(), BoxError> {
        Ok(())
    }
}

#[diagnostic::do_not_recommend]
impl<E: Into<BoxError>> HandlerResult for Result<(), E> {
    fn into_result(self) -> Result<(), BoxError> {
        self.map_err(Into::into)
    }
}

/// A plain function as a handler; see [`blocking`].
#[derive(Clone, Copy, Debug)]
pub struct Blocking<F>(F);

/// Runs a plain function on a thread, of which all listeners share `workerThreads`.
///
/// A thread cannot be stopped. After a timeout or a lost lease its token is cancelled, and it keeps
/// its slot and its group until it returns.
pub fn blocking<F>(handler: F) -> Blocking<F> {
    Blocking(handler)
}

macro_rules! handlers {
    ($($argument:ident: $Type:ident),*) => {
        #[diagnostic::do_not_recommend]
        impl<F, Fut, $($Type),*> Handler<($($Type,)*)> for F
        where
            F: Fn($($Type),*) -> Fut + Send + Sync + 'static,
            Fut: Future<Output: HandlerResult> + Send + 'static,
            ($($Type,)*): Arguments,
        {
            fn erase(self) -> Erased {
                <($($Type,)*)>::bind(move |($($argument,)*), _| {
                    let running = self($($argument),*);
                    Box::pin(async move { running.await.into_result() })
                })
            }
        }

        #[diagnostic::do_not_recommend]
        impl<F, R, $($Type),*> Handler<($($Type,)*)> for Blocking<F>
        where
            F: Fn($($Type),*) -> R + Send + Sync + 'static,
            R: HandlerResult,
            ($($Type,)*): Arguments,
            $($Type: Send + 'static,)*
        {
            fn erase(self) -> Erased {
                let handler = Arc::new(self.0);
                let mut erased = <($($Type,)*)>::bind(move |($($argument,)*), delivery| {
                    let handler = handler.clone();
                    thread::run(delivery.call(), move || handler($($argument),*).into_result())
                });
                erased.needs.blocks = true;
                erased
            }
        }
    };
}

handlers!();
handlers!(a: A);
handlers!(a: A, b: B);
handlers!(a: A, b: B, c: C);
handlers!(a: A, b: B, c: C, d: D);
handlers!(a: A, b: B, c: C, d: D, e: E);
handlers!(a: A, b: B, c: C, d: D, e: E, g: G);
handlers!(a: A, b: B, c: C, d: D, e: E, g: G, h: H);
handlers!(a: A, b: B, c: C, d: D, e: E, g: G, h: H, i: I);
