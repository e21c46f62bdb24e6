//! Real processes that are killed and started again.

#[cfg(feature = "engine")]
mod crashes;
#[cfg(any(feature = "postgres", feature = "rabbitmq", feature = "redis"))]
mod servers;

use std::process::Stdio;
use std::{env, thread};

use tokio::process::Command;

/// The calling test, as a process of its own. A variable tells it which part to play.
fn this_test() -> Command {
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    child.stdout(Stdio::null()).kill_on_drop(true);
    child
}
