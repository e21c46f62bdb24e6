use std::path::Path;

use cloudbridge::prelude::*;
use cloudbridge::sqlite::SqliteConnection;
use cloudbridge::stream::CreateOptions;

use super::{DECADES, check, fill, look, released, wanted};
use crate::support::{Log, drain, finish, options, peek, secs, send};

async fn open(file: &Path) -> Cloud {
    Cloud::builder().set("cloud.sqlite.path", file.display()).build().await.unwrap()
}

fn native(cloud: &Cloud) -> cloudbridge::sqlite::rusqlite::Connection {
    cloud.connection::<SqliteConnection>(None).unwrap().open_native().unwrap()
}

async fn unread_clicks(cloud: &Cloud, group: &str) -> String {
    let (log, options) = (Log::new(), StreamOptions::new().group(group));
    let listeners = cloud.listeners().listen_to_stream("clicks", options, log.taking(secs(0)));
    finish(&listeners.start().await.unwrap()).await;
    log.line()
}

/// Those of `keys` that the inbox has not had.
async fn new_to_the_inbox(cloud: &Cloud, keys: &[&str]) -> String {
    let log = Log::new();
    let seen = log.clone();
    let handler = move |key: String, inbox: Inbox, cloud: Cloud| {
        let inbox = inbox.scope("charges").key(&key).retention(DECADES);
        let mut connection = native(&cloud);
        let tx = connection.transaction().unwrap();
        if inbox.is_new_blocking(&tx).unwrap() {
            seen.note(key);
        }
        std::future::ready(tx.commit())
    };
    send(cloud, "charges", keys.iter().copied()).await;
    drain(cloud, "charges", options(), handler).await;
    log.line()
}

async fn store(file: &Path) {
    let folder = tempfile::tempdir().unwrap();
    let cloud = open(&folder.path().join("open.db")).await;
    fill(&cloud).await;

    let clicks = cloud.stream("clicks");
    clicks.create_with(CreateOptions::new().retention(DECADES)).await.unwrap();
    clicks.put("ada", "read").await.unwrap();
    assert_eq!(unread_clicks(&cloud, "billing").await, "read");
    clicks.put("ada", "unread").await.unwrap();

    cloud.outbox().create_tables().await.unwrap();
    assert_eq!(new_to_the_inbox(&cloud, &["first"]).await, "first");
    let mut connection = native(&cloud);
    let tx = connection.transaction().unwrap();
    cloud.outbox().write_blocking(&tx, "relayed", Message::from("pending")).unwrap();
    tx.commit().unwrap();
    connection.execute("VACUUM INTO ?1", [file.to_str()]).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_file_of_each_release_opens_whole() {
    if let Some(file) = wanted("sqlite.db") {
        store(&file).await;
    }
    for file in released("sqlite.db") {
        let folder = tempfile::tempdir().unwrap();
        let copy = folder.path().join("copy.db");
        std::fs::copy(&file, &copy).unwrap();
        let cloud = open(&copy).await;
        look(&cloud).await;
        let is_same = std::fs::read(file).unwrap() == std::fs::read(&copy).unwrap();
        assert!(is_same, "a read has changed the file");

        check(&cloud).await;

        cloud.stream("clicks").put("ada", "new").await.unwrap();
        assert_eq!(unread_clicks(&cloud, "billing").await, "unread new");
        assert_eq!(unread_clicks(&cloud, "audit").await, "read unread new");
        assert_eq!(new_to_the_inbox(&cloud, &["first", "second"]).await, "second");
        cloud.outbox().relay().flush().await.unwrap();
        assert_eq!(peek(&cloud, "relayed").await[0].text().unwrap(), "pending");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_whose_headers_cannot_be_read_is_set_aside_whole() {
    let folder = tempfile::tempdir().unwrap();
    let cloud = open(&folder.path().join("q.db")).await;
    let damage = "UPDATE cloudbridge_bodies SET headers = '{oops' WHERE body = CAST('bad' AS BLOB)";
    let damage = async || native(&cloud).execute_batch(damage).unwrap();
    super::damage::a_bad_row_is_set_aside_whole(&cloud, damage).await;
}

#[cfg(unix)]
#[tokio::test(flavor = "multi_thread")]
async fn a_listener_gets_over_a_deleted_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("q.db");
    let lose = async || std::fs::remove_file(&file).unwrap();
    super::damage::a_listener_gets_over_its_loss(&open(&file).await, lose).await;
}
