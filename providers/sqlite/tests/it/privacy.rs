//! Who can read the file, and what it still holds of what was deleted.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use cloudbridge_core::Connection;
use cloudbridge_core::kv::{Condition, KvSpec};
use cloudbridge_core::queue::{Action, Purpose, Settlement, SubscribeOptions, Subscription};
use cloudbridge_core::stream::{NewRecord, StreamSpec};

use crate::support::{Client, LONG, NOW, connect, count_rows, execute, new_file};

/// Whether any file of the folder has the word `secret`. Another process looks, because closing a
/// file here would drop this one's locks on it.
fn has_secret(folder: &Path) -> bool {
    let found = Command::new("grep").args(["-rqa", "secret"]).arg(folder).status().unwrap();
    assert!(matches!(found.code(), Some(0 | 1)));
    found.success()
}

#[cfg(unix)]
#[tokio::test]
async fn a_new_file_is_its_owners_alone_and_our_folder_ignores_itself() {
    use std::os::unix::fs::PermissionsExt;

    let (folder, _) = new_file();
    for (name, is_ours) in [(".cloudbridge", true), ("data", false)] {
        let inner = folder.path().join(name);
        let _open = Client::new(&connect(&inner.join("q.db")), false).await;
        for file in ["q.db", "q.db-wal", "q.db-shm"] {
            let mode = inner.join(file).metadata().unwrap().permissions().mode();
            assert_eq!(mode & 0o777, 0o600, "{file}");
        }
        let ignored = std::fs::read_to_string(inner.join(".gitignore")).ok();
        assert_eq!(ignored.as_deref(), is_ours.then_some("*\n"));
    }
}

#[tokio::test]
async fn a_purge_or_deletion_of_a_queue_leaves_no_text_even_of_what_was_acknowledged() {
    for deletes in [false, true] {
        let (folder, path) = new_file();
        let client = Client::new(&connect(&path), false).await;
        let large = "secret".repeat(9000);
        client.send(&format!("{large} secret {large}"), NOW).await.unwrap();
        client.settle(&client.receive(1, NOW).await.unwrap()[0], Action::Ack).await.unwrap();
        assert!(has_secret(folder.path()));
        if deletes { client.queue.delete() } else { client.queue.purge() }.await.unwrap();
        assert!(!has_secret(folder.path()));
    }
}

/// Acknowledges 20 secrets that lie too far apart for their bodies to be deleted at once.
async fn acknowledge_scattered(client: &Client, subscription: &dyn Subscription) {
    client.send(&["secret 1 2 3 4 5 6 7 8 9"; 20].join(" "), NOW).await.unwrap();
    let held = client.receive(200, NOW).await.unwrap().into_iter().step_by(10);
    let acks = held.map(|it| Settlement::new(it.receipt, Action::Ack));
    assert!(subscription.settle(acks.collect()).await.unwrap().iter().all(Result::is_ok));
}

#[tokio::test]
async fn scattered_bodies_are_overwritten_by_a_purge_and_by_the_end_of_a_transfer() {
    for purges in [false, true] {
        let (folder, path) = new_file();
        let client = Client::new(&connect(&path), false).await;
        let options = SubscribeOptions::new(Some(LONG)).with_purpose(Purpose::Transfer);
        let transfer = client.queue.subscribe(&options).await.unwrap();
        acknowledge_scattered(&client, &*transfer).await;
        if purges { client.queue.purge() } else { transfer.close() }.await.unwrap();
        assert!(!has_secret(folder.path()), "{purges}");
    }
}

#[tokio::test]
async fn scattered_bodies_are_deleted_without_a_further_call() {
    let (_folder, path) = new_file();
    let connection = connect(&path);
    let client = Client::new(&connection, false).await;
    acknowledge_scattered(&client, &*client.subscription).await;
    let gone = async {
        while count_rows(&connection, "bodies") != 180 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(LONG, gone).await.unwrap();
    assert_eq!(count_rows(&connection, "spent"), 0);
}

/// Acknowledging at random makes SQLite move rows between pages. Version 3.40 left copies of some.
#[tokio::test]
async fn a_purge_with_a_filter_leaves_no_text_among_the_messages_that_stay() {
    for seed in 0..6 {
        let ((folder, path), mut rng) = (new_file(), fastrand::Rng::with_seed(seed));
        let client = Client::new(&connect(&path), false).await;
        let options = SubscribeOptions::new(Some(10 * LONG)).with_purpose(Purpose::Transfer);
        let (transfer, mut held) = (client.queue.subscribe(&options).await.unwrap(), Vec::new());
        let ack = async |all: Vec<cloudbridge_core::queue::Received>| {
            let acks = all.into_iter().map(|it| Settlement::new(it.receipt, Action::Ack));
            assert!(transfer.settle(acks.collect()).await.unwrap().iter().all(Result::is_ok));
        };
        for _ in 0..30 {
            let word = |_| {
                ["secret", "secret", "public"][rng.usize(..3)]
                    .repeat([3, 10, 40, 150][rng.usize(..4)])
            };
            client.send(&Vec::from_iter((0..100).map(word)).join(" "), NOW).await.unwrap();
            held.extend(client.receive(100, NOW).await.unwrap());
            ack(held.extract_if(.., |_| rng.u8(..4) == 0).collect()).await;
        }
        ack(held.extract_if(.., |it| it.stored.message.body()[0] == b's').collect()).await;
        transfer.close().await.unwrap();
        assert!(!has_secret(folder.path()), "seed {seed}");
        let kept = client.queue.peek(None).await.unwrap().items;
        assert!(kept.iter().map(|it| &it.message).eq(held.iter().map(|it| &it.stored.message)));
    }
}

#[tokio::test]
async fn a_deleted_key_or_stream_or_a_discarded_outbox_row_leaves_no_text() {
    for service in ["key", "stream", "outbox"] {
        let (folder, path) = new_file();
        let connection = connect(&path);
        if service == "stream" {
            let (streams, spec) = (connection.streams().await.unwrap(), StreamSpec::new("s"));
            streams.create(&spec).await.unwrap();
            let stream = streams.open(&spec).await.unwrap();
            stream.put(vec![NewRecord::new("secret", "secret")]).await.unwrap();
            stream.delete().await.unwrap();
        } else if service == "outbox" {
            let outbox = connection.outbox().await.unwrap();
            outbox.create_tables().await.unwrap();
            let columns = "cloudbridge_outbox (queue, deduplication_id, created_at, body)";
            execute(&path, &format!("INSERT INTO {columns} VALUES ('q', 'a', 0, 'secret')"));
            outbox.mark_published(&[1]).await.unwrap();
        } else {
            let kv = connection.kv(&KvSpec::default()).await.unwrap();
            kv.put("secret", "secret".into(), None, Condition::Always).await.unwrap();
            kv.delete("secret", None).await.unwrap();
        }
        assert!(!has_secret(folder.path()), "{service}");
    }
}

#[tokio::test]
async fn text_that_a_long_read_keeps_in_the_log_goes_when_that_has_ended() {
    let (folder, path) = new_file();
    let connection = connect(&path);
    let client = Client::new(&connection, false).await;
    client.send("secret", NOW).await.unwrap();
    let reader = connection.open_native().unwrap();
    reader
        .execute_batch("BEGIN; CREATE TEMP TABLE t AS SELECT id FROM cloudbridge_bodies")
        .unwrap();
    client.queue.purge().await.unwrap();
    assert!(has_secret(folder.path()));
    reader.execute_batch("COMMIT").unwrap();
    let gone = async {
        while has_secret(folder.path()) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(LONG, gone).await.unwrap();
}
