mod attempts;
mod babelqueue_sdk;
mod babelqueue_suite;
mod connections;
mod damage;
mod hosted;
mod layouts;
mod memory;
mod model;
mod native;
mod replicas;
mod rolling;
mod runs;
mod stored;
mod tail;

use std::process::Stdio;

use cloudbridge::{Cloud, CloudBuilder};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};

use super::{Peer, at, conforms, until, url_of};
use crate::testbed;

pub(super) const LARAVEL_LACKS: &[&str] = &[
    "groups/",
    "p05_",
    "_in_a_group",
    "p11_looks_keep_the_order",
    "p01_copies_keep_their_group",
    "a_repeated_id_is_dropped",
    "a_message_can_be_picked",
];
pub(super) const LIST_LACKS: &[&str] = &[
    "groups/",
    "p05_",
    "_in_a_group",
    "p11_looks_keep_the_order",
    "p01_copies_keep_their_group",
    "a_repeated_id_is_dropped",
    "a_message_can_be_picked",
    "a_delay_is_kept",
    "a_release_can_wait",
    "a_release_that_waits",
];

fn builder() -> CloudBuilder {
    at(&url_of("redis_server"))
}

async fn with_layout(layout: &str) -> Cloud {
    builder().set("cloud.redis.layout", layout).build().await.unwrap()
}

/// A server for one test, with no durability, whose settings the test may change.
struct Scratch {
    port: u16,
    peer: Peer,
    _process: Child,
    _folder: TempDir,
}

impl Scratch {
    async fn start(options: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port();
        let folder = tempfile::tempdir().unwrap();
        let mut server = Command::new(testbed::folder("redis_server").join("bin/redis-server"));
        server.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
        server.args(options.split_whitespace()).current_dir(&folder).stdout(Stdio::null());
        let process = server.kill_on_drop(true).spawn().unwrap();
        until(async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
        Self { port, peer: Peer::at(port, "").await, _process: process, _folder: folder }
    }

    /// All its clouds have the same namespace.
    fn builder(&self) -> CloudBuilder {
        Cloud::builder().set("cloud.redis.url", format!("redis://127.0.0.1:{}", self.port))
    }

    async fn set(&self, setting: &str, value: &str) {
        self.peer.tell(&["CONFIG", "SET", setting, value]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_native_layout_conforms() {
    conforms(builder(), &[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_babelqueue_layouts_conform() {
    let with = |layout| builder().set("cloud.redis.layout", layout);
    tokio::join!(conforms(with("laravel"), LARAVEL_LACKS), conforms(with("list"), LIST_LACKS));
}

#[tokio::test]
async fn only_real_failures_are_attempts() {
    super::crashes::attempts_are_true(builder).await;
}
