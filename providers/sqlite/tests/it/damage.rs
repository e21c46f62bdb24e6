//! Rows that another program has filled with what CloudBridge never writes.

use cloudbridge_core::headers::UNREADABLE;
use cloudbridge_core::outbox::Claim;
use cloudbridge_core::queue::Action;
use cloudbridge_core::stream::{NewRecord, Read, StartPosition, StreamSpec};
use cloudbridge_core::{Connection, ErrorKind, Headers};

use crate::support::{Client, LONG, NOW, connect, count_rows, execute, new_file};

#[tokio::test]
async fn a_damaged_message_is_handed_over_with_the_rest() {
    let (_folder, path) = new_file();
    let client = Client::new(&connect(&path), false).await;
    client.send("1 2 3 4 5 6", NOW).await.unwrap();
    execute(
        &path,
        "UPDATE cloudbridge_bodies SET headers = '{oops' WHERE id = 1;
         UPDATE cloudbridge_bodies SET headers = x'ff00' WHERE id = 2;
         UPDATE cloudbridge_bodies SET headers = CAST(x'ff' AS TEXT) WHERE id = 3;
         UPDATE cloudbridge_bodies SET body = 'text', sent_at = 'noon' WHERE id = 4;
         DELETE FROM cloudbridge_bodies WHERE id = 5",
    );
    let expected = [Some("e29vcHM="), Some("/wA="), Some("/w=="), None, Some(""), None]
        .map(|stored| Headers::from_iter(stored.map(|it| (UNREADABLE.into(), it.into()))));
    let peeked = client.queue.peek(None).await.unwrap().items;
    assert!(peeked.iter().map(|it| it.message.headers()).eq(&expected));
    let received = client.expect(9, NOW, "1 2 3 text  6").await;
    assert!(received.iter().map(|it| it.stored.message.headers()).eq(&expected));
}

#[tokio::test]
async fn a_group_whose_name_is_damaged_goes_on_in_order() {
    for name in ["x'ff'", "CAST(x'ff' AS TEXT)"] {
        let (_folder, path) = new_file();
        let client = Client::new(&connect(&path), true).await;
        client.send("a1 a2 a3", NOW).await.unwrap();
        execute(&path, &format!("UPDATE cloudbridge_chunks SET group_name = {name}"));
        for held in client.expect(2, NOW, "a1 a2").await {
            client.expect(2, NOW, "").await;
            client.settle(&held, Action::Ack).await.unwrap();
        }
        client.expect(2, NOW, "a3").await;
    }
}

#[tokio::test]
async fn a_purge_gets_rid_of_a_damaged_chunk() {
    let (_folder, path) = new_file();
    let connection = connect(&path);
    let client = Client::new(&connection, true).await;
    client.send("a1 b1 c1", NOW).await.unwrap();
    execute(&path, "UPDATE cloudbridge_chunks SET members = x'ff' WHERE group_name = 'b'");
    assert_eq!(client.receive(9, NOW).await.unwrap_err().kind(), ErrorKind::InvalidData);

    client.queue.purge().await.unwrap();
    let rows = ["chunks", "discarded", "bodies"].map(|table| count_rows(&connection, table));
    assert_eq!(rows, [0, 0, 1]);
    client.send("b2", NOW).await.unwrap();
    client.expect(9, NOW, "b2").await;
}

#[tokio::test]
async fn a_damaged_outbox_row_is_marked_and_the_others_are_claimed() {
    let (_folder, path) = new_file();
    let outbox = connect(&path).outbox().await.unwrap();
    outbox.create_tables().await.unwrap();
    execute(
        &path,
        "INSERT INTO cloudbridge_outbox
             (queue, group_name, deduplication_id, created_at, attempts, last_error, headers, body)
         VALUES ('q', x'ff', 'a', 'noon', 0, NULL, '{}', ''),
                ('q', NULL, x'ff', 'noon', 0, NULL, '{}', ''),
                ('q', NULL, 'c', 'noon', 0, NULL, x'7b2261223a22ff227d', ''),
                ('q', NULL, 'd', 'noon', 'few', x'ff', '{}', 'whole')",
    );
    let rows = outbox.claim(Claim::new(0, 9, LONG)).await.unwrap();
    assert!(rows.iter().map(|row| row.unreadable.is_some()).eq([true, true, true, false]));
    assert_eq!(outbox.status().await.unwrap().pending, 4);
    outbox.failing(0, 9).await.unwrap();
}

#[tokio::test]
async fn a_damaged_record_does_not_stop_its_shard() {
    let (_folder, path) = new_file();
    let (streams, spec) = (connect(&path).streams().await.unwrap(), StreamSpec::new("s"));
    streams.create(&spec).await.unwrap();
    let stream = streams.open(&spec).await.unwrap();
    stream.put(vec![NewRecord::new("k", "1"), NewRecord::new("k", "2")]).await.unwrap();
    execute(&path, "UPDATE cloudbridge_records SET key = x'ff', body = 'text' WHERE rowid = 1");
    let shard = stream.shards().await.unwrap().remove(0).id;
    let page = stream.read(Read::new(shard, StartPosition::Earliest, 9)).await.unwrap();
    assert!(page.items.iter().map(|record| &record.content.body).eq(["text", "2"]));
}
