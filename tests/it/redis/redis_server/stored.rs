use std::collections::BTreeMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use cloudbridge::Cloud;
use cloudbridge::redis::redis::cmd;

use super::builder;
use crate::redis::Peer;
use crate::stored::{check, fill, released, wanted};
use crate::testbed::{soon, unique};

/// For each key, after its namespace: when it expires, or 0, and what `DUMP` gives, in base64.
type Dump = BTreeMap<String, (i64, String)>;

async fn empty() -> (Cloud, Peer, String) {
    let namespace = unique();
    let cloud = builder().set("cloud.redis.namespace", &namespace).build().await.unwrap();
    let peer = Peer::of(&cloud).await;
    (cloud, peer, namespace)
}

async fn store(file: &Path) {
    let (cloud, peer, namespace) = empty().await;
    fill(&cloud).await;
    let mut dump = Dump::new();
    for key in peer.ask::<Vec<String>>(&["KEYS", &format!("{namespace}:*")]).await {
        let expiry = peer.ask::<i64>(&["PEXPIRETIME", &key]).await.max(0);
        let value = BASE64_STANDARD.encode(peer.ask::<Vec<u8>>(&["DUMP", &key]).await);
        dump.insert(key[namespace.len()..].into(), (expiry, value));
    }
    std::fs::write(file, serde_json::to_string_pretty(&dump).unwrap()).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_dump_of_each_release_opens_whole() {
    if let Some(file) = wanted("redis.json") {
        store(&file).await;
    }
    for file in released("redis.json") {
        let (cloud, mut peer, namespace) = empty().await;
        let dump: Dump = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        for (key, (expiry, value)) in dump {
            let (key, value) =
                (format!("{namespace}{key}"), BASE64_STANDARD.decode(value).unwrap());
            let mut restore = cmd("RESTORE");
            restore.arg(key).arg(expiry).arg(value).arg("ABSTTL");
            restore.exec_async(&mut peer.0).await.unwrap();
        }
        soon(check(&cloud)).await;
    }
}
