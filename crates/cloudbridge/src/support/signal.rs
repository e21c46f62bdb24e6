use crate::{Error, ErrorKind, Result};

/// Takes over SIGTERM and Ctrl-C, for the rest of the process's life. The future completes when
/// either comes. It must be called within a tokio runtime.
pub fn shutdown_signal() -> Result<impl Future<Output = ()> + Send + 'static> {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        signal(SignalKind::interrupt())
            .and_then(|first| Ok((first, signal(SignalKind::terminate())?)))
    };
    #[cfg(windows)]
    let signals = {
        use tokio::signal::windows::{ctrl_c, ctrl_shutdown};
        ctrl_c().and_then(|first| Ok((first, ctrl_shutdown()?)))
    };
    let (mut interrupt, mut terminate) = signals.map_err(|error| {
        Error::new(ErrorKind::Other, "cannot listen for signals").with_source(error)
    })?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
