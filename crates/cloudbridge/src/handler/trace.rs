//! The trace of the envelope that is being handled, which whatever the handler publishes continues.

use std::sync::Arc;

tokio::task_local! {
    static TRACE: Option<Arc<str>>;
}

pub(crate) fn current() -> Option<Arc<str>> {
    TRACE.try_with(Clone::clone).ok().flatten()
}

pub(crate) async fn within<F: Future>(trace: Option<Arc<str>>, handler: F) -> F::Output {
    TRACE.scope(trace, handler).await
}

pub(crate) fn within_blocking<T>(trace: Option<Arc<str>>, handler: impl FnOnce() -> T) -> T {
    TRACE.sync_scope(trace, handler)
}
