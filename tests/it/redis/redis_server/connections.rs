use std::path::Path;
use std::process::Stdio;

use cloudbridge::driver::queue::{Action, Receive};
use cloudbridge::redis::{RedisProvider, redis};
use cloudbridge::{Cloud, CloudBuilder, ErrorKind};
use futures_util::StreamExt;
use tokio::net::TcpListener;
use tokio::process::{Child, Command};

use crate::redis::{Peer, Raw, at, url_of};
use crate::support::{Log, assert_says, listen, millis};
use crate::testbed::{self, Cable, quick, soon, unique};

fn secure(password: &str) -> CloudBuilder {
    at(&format!("rediss://localhost:{}", testbed::port("redis_server") + 1))
        .set("cloud.redis.username", "secure")
        .set("cloud.redis.password", password)
}

#[tokio::test]
async fn tls_needs_the_authority_and_the_password() {
    let authority = testbed::authority("redis_server");
    let send = async |cloud: CloudBuilder| cloud.build().await.unwrap().queue("q").send("a").await;
    send(secure("p@ss word").set("cloud.redis.caFile", &authority)).await.unwrap();

    for (cloud, kind, says) in [
        (
            secure("hunter2").set("cloud.redis.caFile", &authority),
            ErrorKind::Unauthorized,
            "password",
        ),
        (secure("hunter2"), ErrorKind::Config, "not trusted"),
        (secure("hunter2").set("cloud.redis.caFile", "absent.pem"), ErrorKind::Config, "caFile"),
    ] {
        let error = send(cloud).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error:#}");
        assert_says(&error, &[says]);
        assert!(!format!("{error:#} {error:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn the_guides_acl_is_enough() {
    let (user, peer) = (unique(), Peer::of(&super::with_layout("native").await).await);
    let guide = include_str!("../../../../docs/providers/redis.md");
    let rule = guide.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    peer.tell(&rule.replace("orders", &user).split(' ').collect::<Vec<_>>()).await;

    let login = at(&url_of("redis_server")).set("cloud.redis.username", &user);
    let login = login.set("cloud.redis.password", "PASSWORD");
    let cloud = login.set("cloud.redis.namespace", "cloudbridge").build().await.unwrap();
    let (name, kv) = (unique() + ".fifo", cloud.kv());
    let raw = Raw::create(&cloud, &name, None).await;
    assert!(raw.subscription.receive(Receive::new(1, millis(50))).await.unwrap().is_empty());
    cloud.queue(&name).send("a").await.unwrap();
    raw.settle(&raw.take(1).await[0], Action::Ack).await.unwrap();
    kv.put(&name, "1").await.unwrap();
    assert_eq!(kv.list(&name).next().await.unwrap().unwrap().value, "1");

    peer.tell(&["ACL", "SETUSER", &user, "-time"]).await;
    let error = cloud.queue(&name).send("b").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unauthorized, "{error:#}");
}

#[tokio::test]
async fn a_client_certificate_is_shown() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name).display().to_string();
    let mut openssl = Command::new("openssl");
    openssl.args("req -x509 -subj /CN=stranger -newkey rsa:2048 -nodes".split(' '));
    openssl.args(["-keyout", &file("me.key"), "-out", &file("me.pem")]);
    assert!(openssl.output().await.unwrap().status.success());

    // The server takes a client without a certificate, but not one with a stranger's.
    let trusting =
        || secure("p@ss word").set("cloud.redis.caFile", testbed::authority("redis_server"));
    trusting().build().await.unwrap().kv().get("a").await.unwrap();
    let cloud = trusting().set("cloud.redis.certFile", file("me.pem"));
    let cloud = cloud.set("cloud.redis.keyFile", file("me.key")).build().await.unwrap();
    cloud.kv().get("a").await.unwrap_err();
}

#[tokio::test]
async fn the_applications_client_is_used() {
    let client = redis::Client::open(url_of("redis_server") + "/5").unwrap();
    let builder = Cloud::builder().provider(RedisProvider::new().client(client));
    let (cloud, name) = (builder.set("cloud.provider", "redis").build().await.unwrap(), unique());
    cloud.queue(&name).create().await.unwrap();
    let same_database = at(&(url_of("redis_server") + "/5")).build().await.unwrap();
    assert_eq!(Peer::of(&same_database).await.keys_with(&name).await, ["meta", "meta"]);
}

#[tokio::test]
async fn a_listener_resumes_after_an_outage_that_empties_the_script_cache() {
    let peer = Peer::of(&super::with_layout("native").await).await;
    for layout in ["native", "laravel", "list"] {
        let (cable, name) = (Cable::to(testbed::port("redis_server")).await, unique());
        let cloud = at(&format!("redis://127.0.0.1:{}", cable.port));
        let (cloud, log) =
            (cloud.set("cloud.redis.layout", layout).build().await.unwrap(), Log::<String>::new());
        let seen = log.clone();
        let running = listen(&cloud, &name, quick(), move |body: String| seen.noted(body)).await;

        cable.unplug();
        soon(async {
            while running.is_healthy() {
                tokio::time::sleep(millis(10)).await;
            }
        })
        .await;
        let error = cloud.queue(&name).stats().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error:#}");
        peer.tell(&["SCRIPT", "FLUSH"]).await;
        cable.cut();
        cloud.queue(&name).send("after").await.unwrap();
        assert_eq!(soon(log.reaches(1)).await, ["after".to_owned()]);
        running.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn a_connection_that_was_closed_at_rest_is_replaced_unseen() {
    let cable = Cable::to(testbed::port("redis_server")).await;
    let kv = at(&format!("redis://127.0.0.1:{}", cable.port)).build().await.unwrap().kv();
    kv.put("a", "1").await.unwrap();
    cable.cut();
    tokio::time::pause();
    tokio::time::advance(crate::support::secs(60)).await;
    tokio::time::resume();
    assert_eq!(kv.get("a").await.unwrap().as_deref(), Some("1"));
}

#[tokio::test]
async fn a_silent_server_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let cloud = at(&format!("redis://{}", silent.local_addr().unwrap()));
    let cloud = cloud.set("cloud.redis.timeoutMs", 100).build().await.unwrap();
    let error = cloud.kv().get("a").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert_says(error, &["timeoutMs"]);
}

/// A server for one test, with no durability, and its URL.
#[cfg(unix)]
async fn own_server(folder: &Path, policy: &str) -> (Child, String) {
    let socket = folder.join("redis.sock");
    let mut server = Command::new(testbed::folder("redis_server").join("bin/redis-server"));
    server.args(["--port", "0", "--save", "", "--maxmemory-policy", policy, "--unixsocket"]);
    let server = server.arg(&socket).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    soon(async {
        while tokio::net::UnixStream::connect(&socket).await.is_err() {
            tokio::time::sleep(millis(10)).await;
        }
    })
    .await;
    (server, format!("redis+unix://{}", socket.display()))
}

#[cfg(unix)]
#[tokio::test]
async fn only_a_server_that_can_lose_messages_is_warned_of() {
    let folder = tempfile::tempdir().unwrap();
    let (_server, url) = own_server(folder.path(), "allkeys-lru").await;
    let log = folder.path().join("log");
    let logger = tracing_subscriber::fmt().with_writer(std::fs::File::create(&log).unwrap());
    let _logging = tracing::subscriber::set_default(logger.finish());
    let logged_after = async |url: &str| {
        at(url).build().await.unwrap().queue_names().await.unwrap();
        std::fs::read_to_string(&log).unwrap()
    };
    assert!(!logged_after(&url_of("redis_server")).await.contains("WARN"));
    assert_says(logged_after(&url).await, &["appendonly yes", "maxmemory-policy noeviction"]);
}

#[cfg(unix)]
#[tokio::test]
async fn a_full_server_refuses_sends_and_can_be_drained() {
    let folder = tempfile::tempdir().unwrap();
    let (_server, url) = own_server(folder.path(), "noeviction").await;
    for (layout, name) in [("native", "a"), ("native", "b.fifo"), ("laravel", "c"), ("list", "d")] {
        let cloud = at(&url).set("cloud.redis.layout", layout).build().await.unwrap();
        let (raw, peer) = (Raw::create(&cloud, name, None).await, Peer::of(&cloud).await);
        cloud.queue(name).send("kept").await.unwrap();

        peer.tell(&["CONFIG", "SET", "maxmemory", "1"]).await;
        let error = cloud.queue(name).send("refused").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Throttled, "{error:#}");
        let received = raw.take(9).await;
        assert_eq!(crate::redis::bodies(&received), ["kept"]);
        raw.settle(&received[0], Action::Extend { by: millis(9000) }).await.unwrap();
        raw.settle(&received[0], Action::Ack).await.unwrap();
        assert_eq!(raw.queue.stats().await.unwrap().total(), 0);
        peer.tell(&["CONFIG", "SET", "maxmemory", "0"]).await;
    }
}
