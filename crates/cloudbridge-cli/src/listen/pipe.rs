//! What has become of standard output, where that is a pipe.

#[cfg(not(unix))]
pub(super) use self::other::{is_closed, is_pipe, wait_until_read};
#[cfg(unix)]
pub(super) use self::unix::{is_closed, is_pipe, wait_until_read};

#[cfg(unix)]
mod unix {
    use std::io::stdout;
    use std::sync::LazyLock;
    use std::time::{Duration, Instant};

    use anyhow::{Context, Result};
    use cloudbridge::CancellationToken;
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::fs::{FileType, fstat};

    use crate::terminal::Closed;

    /// A reader that is waiting for a line takes it within this time, which is too short to sleep.
    const PROMPT_READ: Duration = Duration::from_micros(200);
    const LONGEST_PAUSE: Duration = Duration::from_millis(20);

    static IS_PIPE: LazyLock<bool> = LazyLock::new(|| {
        fstat(stdout()).is_ok_and(|file| FileType::from_raw_mode(file.st_mode) == FileType::Fifo)
    });

    pub(in crate::listen) fn is_pipe() -> bool {
        *IS_PIPE
    }

    /// Whether the reader has gone.
    pub(in crate::listen) fn is_closed() -> bool {
        let stdout = stdout();
        let mut watched = [PollFd::new(&stdout, PollFlags::OUT)];
        poll(&mut watched, Some(&Timespec::default())).is_ok()
            && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
    }

    /// Blocks until the pipe is empty, for which the system has no event. False if cancelled first.
    pub(in crate::listen) fn wait_until_read(cancelled: &CancellationToken) -> Result<bool> {
        if !*IS_PIPE {
            return Ok(true);
        }
        let began = Instant::now();
        loop {
            // In this order, a reader that takes the line and then ends has had it.
            let was_closed = is_closed();
            if unread_bytes().context("cannot tell what has left standard output")? == 0 {
                return Ok(true);
            } else if was_closed {
                return Err(Closed.into());
            } else if cancelled.is_cancelled() {
                return Ok(false);
            }
            match began.elapsed() {
                waited if waited < PROMPT_READ => std::thread::yield_now(),
                waited => std::thread::sleep(LONGEST_PAUSE.min(waited / 4)),
            }
        }
    }

    #[cfg(not(target_vendor = "apple"))]
    fn unread_bytes() -> rustix::io::Result<u64> {
        rustix::io::ioctl_fionread(stdout())
    }

    /// There the writing end has the count only as its size.
    #[cfg(target_vendor = "apple")]
    fn unread_bytes() -> rustix::io::Result<u64> {
        fstat(stdout()).map(|pipe| pipe.st_size.unsigned_abs())
    }
}

#[cfg(not(unix))]
mod other {
    use cloudbridge::CancellationToken;

    /// Anything may be one.
    pub(in crate::listen) fn is_pipe() -> bool {
        true
    }

    pub(in crate::listen) fn is_closed() -> bool {
        false
    }

    pub(in crate::listen) fn wait_until_read(_: &CancellationToken) -> anyhow::Result<bool> {
        Ok(true)
    }
}
