//! Messages that were sent while the clock was an hour fast.

use cloudbridge_core::queue::{Action, QueueStats};

use crate::support::{Client, LONG, NOW, connect, execute, new_file};

/// Makes every row what it would be had it been written an hour from now.
const AN_HOUR_FAST: &str = "BEGIN;
    UPDATE cloudbridge_bodies SET sent_at = sent_at + 3600000;
    UPDATE cloudbridge_chunks SET latest = latest + 3600000, offered_at = offered_at + 3600000;
    COMMIT";

#[tokio::test]
async fn a_message_without_a_delay_is_due_and_a_delayed_one_is_not() {
    for (ordered, sends_again) in [(false, false), (false, true), (true, false), (true, true)] {
        let (_folder, path) = new_file();
        let client = Client::new(&connect(&path), ordered).await;
        client.send("a1 a2", NOW).await.unwrap();
        client.send("b1", LONG).await.unwrap();
        execute(&path, AN_HOUR_FAST);
        assert_eq!(client.queue.stats().await.unwrap(), QueueStats::new(2, 0, 1));

        if sends_again {
            client.send("a3", NOW).await.unwrap();
        }
        let held = client.expect(9, NOW, if sends_again { "a1 a2 a3" } else { "a1 a2" }).await;
        // A receive that finds only the delayed one must not take the write lock again and again.
        let native = connect(&path).open_native().unwrap();
        native.execute_batch("BEGIN IMMEDIATE").unwrap();
        client.expect(9, NOW, "").await;
        native.execute_batch("COMMIT").unwrap();
        client.settle(&held[0], Action::Ack).await.unwrap();
    }
}

#[tokio::test]
async fn a_waiting_receive_gets_a_message_from_a_process_whose_clock_is_fast() {
    let (_folder, path) = new_file();
    let client = Client::new(&connect(&path), false).await;
    let send = "BEGIN;
        INSERT INTO cloudbridge_bodies VALUES (1, 9e12, NULL, CAST('early' AS BLOB));
        INSERT INTO cloudbridge_chunks VALUES (1, 1, NULL, 9e12, 1, NULL, 0, NULL, 1, 1, 9e12, x'00');
        COMMIT";
    client.during(client.expect(1, LONG, "early"), async { execute(&path, send) }).await;
}
