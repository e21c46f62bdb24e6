//! A message that kills the real process, among others that do not.

use std::process::Stdio;

use cloudbridge::{Message, headers};
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use serde_json::json;

use super::{program, section};
use crate::support::{numbers, send};
use crate::testbed::{soon, unique};

/// Notes each start and each success. The killer waits for any others to start beside it.
const HANDLER: &str = r#"body=$(cat); echo "start $body" >>runs
if [ "$body" = killer ]; then sleep 0.2; echo died >>runs; kill -9 "$(cat pid)"; exit 1; fi
sleep 0.5; echo "end $body" >>runs"#;

async fn only_the_killer_is_buried(provider: &str, is_ordered: bool) {
    let folder = tempfile::tempdir().unwrap();
    let mut config = json!({ "cloud": {
        provider: section(provider),
        "messaging": { "receiveWaitSeconds": 1, "listener": { "maxDeliveries": 4 } },
        "queues": { "q": { "destination": unique(), "ordered": is_ordered } },
    }});
    if provider == "azure" {
        config["cloud"]["queues"]["q"]["azure"] = json!({ "lockSeconds": 5 });
    }
    let path = folder.path().join("cloudbridge.yaml");
    std::fs::write(&path, config.to_string()).unwrap();
    let cloud = cloudbridge::Cloud::builder().config_file(path).build().await.unwrap();
    cloud.queue("q").create().await.unwrap();
    let message = |body: String| match Message::from(&*body) {
        message if is_ordered => message.with_group(body),
        message => message,
    };
    send(&cloud, "q", ["killer".to_owned()].into_iter().chain(numbers(3)).map(message)).await;

    for deaths in 0.. {
        assert!(deaths <= 8, "{provider}: the killer goes on");
        let mut listen = program("cloudbridge");
        listen.args("listen q --concurrency 4 --visibility 3s --until-empty --".split(' '));
        listen.args(["/bin/sh", "-c", HANDLER]).env("PATH", "/usr/bin:/bin").current_dir(&folder);
        let mut child = listen.stderr(Stdio::null()).spawn().unwrap();
        std::fs::write(folder.path().join("pid"), child.id().unwrap().to_string()).unwrap();
        if soon(child.wait()).await.unwrap().success() {
            break;
        }
    }

    let runs = std::fs::read_to_string(folder.path().join("runs")).unwrap();
    let context = format!("{provider}, ordered: {is_ordered}\n{runs}");
    assert!(numbers(3).iter().all(|it| runs.contains(&format!("end {it}"))), "{context}");
    assert!(runs.matches("start killer\ndied\n").count() >= 2, "{context}");
    let letters = cloud.queue("q").dead_letters().await.unwrap();
    let letters: Vec<_> = letters.peek(9).map_ok(|it| it.message).try_collect().await.unwrap();
    let found = letters.iter().map(|it| (it.text().unwrap(), it.header(headers::ERROR_TYPE)));
    assert_eq!(Vec::from_iter(found), [("killer", Some("max-deliveries"))], "{context}");
}

#[tokio::test]
async fn a_killer_is_dead_lettered_only_after_it_has_run_alone() {
    let queues = [("aws", false), ("aws", true), ("oci", false), ("azure", false), ("azure", true)];
    join_all(queues.map(|(provider, is_ordered)| only_the_killer_is_buried(provider, is_ordered)))
        .await;
}
