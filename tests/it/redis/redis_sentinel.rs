use std::collections::HashSet;
use std::sync::Mutex;

use cloudbridge::redis::redis::cmd;
use cloudbridge::{CloudBuilder, ErrorKind};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::{Peer, at, until, works_with_the_guides_acl};
use crate::support::{Log, assert_says, listen, millis};
use crate::testbed::{self, Cable, OwnServer, quick, soon, unique};

fn watched(urls: &str) -> CloudBuilder {
    at(urls)
        .set("cloud.redis.sentinelMaster", "main")
        .set("cloud.redis.sentinelPassword", "sentinel-secret")
        .set("cloud.redis.password", "server-secret")
}

fn url(port: u16) -> String {
    format!("redis://127.0.0.1:{port}")
}

#[tokio::test]
async fn the_guides_acls_are_enough_and_one_sentinel_may_be_down() {
    let (port, user) = (testbed::port("redis_sentinel"), unique());
    let guide = include_str!("../../../docs/providers/redis.md");
    let rule = guide.lines().find(|line| line.starts_with("ACL SETUSER locator")).unwrap();
    let sentinel = Peer::at(port + 3, "sentinel-secret").await;
    sentinel.tell(&rule.replace("locator", &user).split(' ').collect::<Vec<_>>()).await;

    let down = Cable::to(port + 3).await;
    down.unplug();
    let cloud = watched(&format!("{} {}", url(down.port), url(port + 3)))
        .set("cloud.redis.sentinelUsername", user)
        .set("cloud.redis.sentinelPassword", "PASSWORD");
    let primary = Peer::of(&watched(&url(port + 3)).build().await.unwrap()).await;
    works_with_the_guides_acl(cloud, &[primary]).await;
}

#[tokio::test]
async fn a_silent_sentinel_does_not_hold_back_the_answer_of_the_others() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let ports = [silent.local_addr().unwrap().port(), testbed::port("redis_sentinel") + 3];
    let cloud = watched(&ports.map(url).join(" ")).set("cloud.redis.timeoutMs", 3_600_000);
    soon(Peer::of(&cloud.build().await.unwrap())).await;
}

#[tokio::test]
async fn only_real_failures_are_attempts() {
    super::crashes::attempts_are_true(|| watched(&url(testbed::port("redis_sentinel") + 3))).await;
}

#[tokio::test]
async fn mistakes_are_explained() {
    let port = testbed::port("redis_sentinel");
    let right = || watched(&url(port + 3));
    let server = watched(&url(port + 1)).set("cloud.redis.sentinelPassword", "server-secret");
    for (cloud, kind, says) in [
        (right().set("cloud.redis.sentinelMaster", "other"), ErrorKind::Config, "sentinelMaster"),
        (server, ErrorKind::Config, "lists Sentinels"),
        (
            right().set("cloud.redis.sentinelPassword", "hunter2"),
            ErrorKind::Unauthorized,
            "sentinelPassword",
        ),
        (right().set("cloud.redis.password", "hunter2"), ErrorKind::Unauthorized, "password"),
    ] {
        let error = cloud.build().await.unwrap().queue("q").send("a").await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error:#}");
        assert_says(&error, &[says]);
        assert!(!format!("{error:#} {error:?}").contains("hunter2"));
    }
}

/// In the first failover the primary dies. In the second it is replaced and goes on answering.
#[tokio::test]
async fn no_confirmed_send_is_lost_in_a_failover() {
    let mut own = OwnServer::start("redis_sentinel").await;
    let cloud = watched(&url(own.port + 3)).set("cloud.redis.timeoutMs", 4000);
    let cloud = cloud.set("cloud.redis.namespace", "shop");
    let (cloud, log) = (cloud.build().await.unwrap(), Log::<String>::new());
    let seen = log.clone();
    let running = listen(&cloud, "live", quick(), move |body: String| seen.noted(body)).await;

    let confirmed = Mutex::new(HashSet::new());
    let sending = async {
        for number in 0_u32.. {
            if cloud.queue("kept").send(number.to_string()).await.is_ok() {
                confirmed.lock().unwrap().insert(number.to_string());
            }
            tokio::time::sleep(millis(2)).await;
        }
    };
    let goes_on = async |primary: u16, word: &str| {
        let count = || confirmed.lock().unwrap().len();
        let before = count();
        until(async || count() > before + 20).await;
        // Straight to the new primary, where only a listener that has followed finds it.
        let direct = at(&url(primary))
            .set("cloud.redis.password", "server-secret")
            .set("cloud.redis.namespace", "shop");
        direct.build().await.unwrap().queue("live").send(word).await.unwrap();
        until(async || log.entries().contains(&word.to_owned())).await;
    };
    let failing = async {
        goes_on(own.port + 1, "first").await;
        let mut control =
            BufReader::new(TcpStream::connect(("127.0.0.1", own.port)).await.unwrap());
        control.write_all(b"failover\n").await.unwrap();
        assert_eq!(soon(control.lines().next_line()).await.unwrap().as_deref(), Some("done"));
        goes_on(own.port + 2, "second").await;

        let sentinel = Peer::at(own.port + 3, "sentinel-secret").await;
        let mut force = cmd("SENTINEL");
        force.arg("FAILOVER").arg("main");
        until(async || force.exec_async(&mut sentinel.0.clone()).await.is_ok()).await;
        let primary = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"];
        until(async || sentinel.ask::<(String, u16)>(&primary).await.1 == own.port + 1).await;
        goes_on(own.port + 1, "third").await;
    };
    tokio::select! {
        () = sending => {}
        () = failing => {}
    }

    let kept = crate::support::peek(&cloud, "kept").await;
    let kept: HashSet<_> = kept.iter().map(|one| one.text().unwrap().to_owned()).collect();
    let confirmed = confirmed.into_inner().unwrap();
    assert_eq!(confirmed.difference(&kept).count(), 0, "of {}", confirmed.len());
    running.shutdown().await.unwrap();
    own.kill().await;
    own.stop().await;
}
