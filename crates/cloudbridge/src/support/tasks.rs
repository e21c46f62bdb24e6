//! Work on other tasks and threads, with their failures as our errors.

use std::io;
use std::task::Poll;

use tokio::task::JoinError;

use crate::{Error, ErrorKind, Result};

pub(crate) fn joined<T>(task: Result<Result<T>, JoinError>) -> Result<T> {
    task.map_err(|error| Error::new(ErrorKind::Other, "its task has ended").with_source(error))?
}

/// Works on files without blocking the runtime.
pub(crate) async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let portable = |error: io::Error| {
        let kind = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => ErrorKind::NotFound,
            io::ErrorKind::PermissionDenied => ErrorKind::Unauthorized,
            io::ErrorKind::FileTooLarge => ErrorKind::TooLarge,
            io::ErrorKind::InvalidData => ErrorKind::InvalidData,
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidFilename => ErrorKind::InvalidInput,
            io::ErrorKind::Unsupported => ErrorKind::Unsupported,
            _ => ErrorKind::Other,
        };
        Error::new(kind, error.to_string())
    };
    joined(tokio::task::spawn_blocking(move || work().map_err(portable)).await)
}

/// Goes to the back of the runtime's queue. Unlike with `yield_now`, the task stays runnable
/// meanwhile, so an idle thread can take it from one that a handler blocks.
pub(crate) async fn step_aside() {
    let mut has_stepped = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_stepped, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
