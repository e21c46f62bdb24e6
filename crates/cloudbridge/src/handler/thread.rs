//! Runs a blocking handler.

use std::sync::{LazyLock, mpsc};

use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};

use super::{Call, Failure, HandlerFuture, trace};
use crate::{BoxError, support};

/// Used only as a pool of threads. The application's runtime would wait for its own when it ends,
/// so one stuck handler would keep the process alive for good.
static POOL: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let mut pool = Builder::new_current_thread();
    pool.thread_name("cloudbridge-handler").max_blocking_threads(u16::MAX.into()).build()
});

pub(super) fn run(
    call: &Call,
    handler: impl FnOnce() -> Result<(), BoxError> + Send + 'static,
) -> HandlerFuture {
    let (span, runtime, token) =
        (tracing::Span::current(), Handle::current(), call.threads().token());
    let trace = trace::current();
    let clock_hold = hold_paused_clock(&runtime);
    let thread = POOL.as_ref().map(|pool| {
        pool.spawn_blocking(move || {
            let _while_it_runs = (token, runtime.enter());
            span.in_scope(|| trace::within_blocking(trace, || support::catch_sync(handler)))
        })
    });
    Box::pin(async move {
        let ended = thread?.await?;
        drop(clock_hold);
        ended.map_err(Failure::panic)?
    })
}

/// A test's paused clock jumps ahead whenever its runtime is idle, unless that has a blocking task.
fn hold_paused_clock(runtime: &Handle) -> Option<mpsc::Sender<()>> {
    (runtime.runtime_flavor() == RuntimeFlavor::CurrentThread).then(|| {
        let (hold, released) = mpsc::channel();
        runtime.spawn_blocking(move || released.recv());
        hold
    })
}
