//! Finds the servers and tools of `testbed/servers.toml`.
//!
//! A test that uses one is in a module of its name, so that `scripts/test` can leave it out.

mod cable;
mod own;

use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cloudbridge::listener::{ListenerHandle, ListenerOptions};
use uuid::Uuid;

pub(crate) use self::cable::Cable;
pub(crate) use self::own::OwnServer;
use crate::support::{millis, secs};

const PATIENCE: Duration = secs(90);

/// The server's first port. A server that is not up fails the test.
pub(crate) fn port(server: &str) -> u16 {
    let declared = std::fs::read_to_string(root().join("testbed/servers.toml")).unwrap();
    let declared: toml::Table = declared.parse().unwrap();
    let port = declared[server]["port"].as_integer().unwrap().try_into().unwrap();
    if let Err(error) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)) {
        panic!("{server} is not up ({error}); start it with `testbed/run up {server}`");
    }
    port
}

/// The URL of that port.
pub(crate) fn endpoint(server: &str) -> String {
    format!("http://127.0.0.1:{}", port(server))
}

/// Where an entry is installed.
pub(crate) fn folder(entry: &str) -> PathBuf {
    root().join(".testbed").join(entry)
}

/// Where the set-up scripts of the running servers have written.
pub(crate) fn state() -> PathBuf {
    std::env::var_os("TESTBED_STATE").map_or_else(|| root().join(".testbed"), PathBuf::from)
}

/// The certificate of the authority that vouches for a broker, as `localhost`.
pub(crate) fn authority(server: &str) -> String {
    state().join(format!("{server}-ca.pem")).display().to_string()
}

/// Runs a script of `tests/peers` with an entry's Python, and returns what it prints.
pub(crate) async fn python(entry: &str, script: &str, arguments: &[&str]) -> String {
    let mut python = tokio::process::Command::new(folder(entry).join("bin/python"));
    // Compiling an SDK anew for each call would take seconds.
    python.env_remove("PYTHONDONTWRITEBYTECODE").env("PYTHONPYCACHEPREFIX", folder("bytecode"));
    python.arg(root().join("tests/peers").join(script)).args(arguments);
    let output = python.kill_on_drop(true).output().await;
    let output = output.unwrap_or_else(|e| panic!("{e}; run `testbed/run install {entry}`"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A name that no other test or run has, since servers can be left up.
pub(crate) fn unique() -> String {
    format!("t{:.12}", Uuid::new_v4().simple().to_string())
}

pub(crate) fn quick() -> ListenerOptions {
    ListenerOptions::new().backoff(millis(10)).poll_error_backoff(millis(50))
}

pub(crate) async fn soon<T>(wait: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, wait).await.expect("it never happened")
}

/// Waits until the listener's queues are empty, and shuts it down.
pub(crate) async fn finish(running: &ListenerHandle) {
    soon(crate::support::finish(running)).await;
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}
