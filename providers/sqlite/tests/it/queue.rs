use std::time::Duration;

use cloudbridge_core::queue::{Action, Outgoing, QueueStats, Receive};
use cloudbridge_core::{ErrorKind, Message};

use crate::support::{Client, LONG, NOW, bodies, connect, count_rows, new_file};

#[tokio::test]
async fn heads_come_first_and_followers_stop_at_one_that_is_not_due() {
    let (_folder, path) = new_file();
    let client = Client::new(&connect(&path), true).await;
    client.send("a1 a2 a3 b1", NOW).await.unwrap();
    client.send("b2 d1", Duration::MAX).await.unwrap();
    client.send("b3 c1 c2 d2", NOW).await.unwrap();
    client.expect(usize::MAX, NOW, "a1 b1 c1 a2 c2 a3").await;
    assert_eq!(client.queue.stats().await.unwrap(), QueueStats::new(2, 6, 2));
}

#[tokio::test]
async fn a_group_waits_for_its_last_lease_and_its_end_wakes_a_receive() {
    let (_folder, path) = new_file();
    let client = Client::new(&connect(&path), true).await;
    client.send("a1 a2 a3 a4", NOW).await.unwrap();
    let held = client.expect(3, NOW, "a1 a2 a3").await;
    client.settle(&held[1], Action::Ack).await.unwrap();
    client.settle(&held[0], Action::Extend { by: NOW }).await.unwrap();
    client.expect(3, NOW, "").await;
    client.during(client.expect(3, LONG, "a1 a4"), client.settle(&held[2], Action::Ack)).await;
}

#[tokio::test]
async fn a_receive_wakes_for_a_delay_and_for_an_expired_lease() {
    let (_folder, path) = new_file();
    let client = Client::new(&connect(&path), false).await;
    let soon = Duration::from_millis(20);
    client.send("1", soon).await.unwrap();
    let held = client.expect(1, LONG, "1").await;
    let deadline = client.settle(&held[0], Action::Extend { by: soon }).await.unwrap().unwrap();
    assert_eq!(client.expect(1, LONG, "1").await[0].stored.deliveries, Some(2));
    assert!(tokio::time::Instant::now() >= deadline);
}

#[tokio::test]
async fn every_waiting_receive_gets_its_turn() {
    let (_folder, path) = new_file();
    let client = Client::new(&connect(&path), false).await;
    let receive = async || client.receive(1, LONG).await.unwrap().len();
    let three = async { tokio::join!(receive(), receive(), receive()) };
    assert_eq!(client.during(three, client.send("1 2 3", NOW)).await, (1, 1, 1));
}

#[tokio::test]
async fn another_connection_wakes_a_receive_by_a_send_and_by_a_delete() {
    let (_folder, path) = new_file();
    let client = Client::new(&connect(&path), false).await;
    let other = Client::new(&connect(&path), false).await;
    client.during(client.expect(1, LONG, "1"), other.send("1", NOW)).await;
    let error = client.during(client.receive(1, LONG), other.queue.delete()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_receive_stops_at_its_byte_limit() {
    let (_folder, path) = new_file();
    let client = Client::new(&connect(&path), true).await;
    client.send("a1 a2 a3 a4", NOW).await.unwrap();
    for (max_bytes, expected) in [(0, vec!["a1"]), (3, vec!["a2", "a3"])] {
        let mut request = Receive::new(10, NOW);
        request.max_bytes = max_bytes;
        let received = client.subscription.receive(request).await.unwrap();
        assert_eq!(bodies(&received), expected);
        client.settle(&received[0], Action::Ack).await.unwrap();
    }
}

#[tokio::test]
async fn a_purge_frees_the_rows_and_keeps_deduplication_ids() {
    let (_folder, path) = new_file();
    let connection = connect(&path);
    let client = Client::new(&connection, false).await;
    let mut once = Outgoing::new(Message::from("x"));
    once.deduplication_id = Some("once".into());
    let send_once =
        async || client.queue.send(vec![once.clone()]).await.unwrap().remove(0).unwrap();
    let first = send_once().await;
    for _ in 0..10 {
        client.send(&["y"; 1000].join(" "), NOW).await.unwrap();
    }
    let held = client.expect(1, NOW, "x").await;

    client.queue.purge().await.unwrap();
    assert_eq!(send_once().await, first);
    for table in ["chunks", "bodies", "discarded"] {
        assert_eq!(count_rows(&connection, table), 0, "{table}");
    }
    let acked = client.settle(&held[0], Action::Ack).await;
    assert_eq!(acked.unwrap_err().kind(), ErrorKind::LeaseLost);
    assert!(client.send("z", NOW).await.unwrap()[0].parse::<u32>().unwrap() > 10_001);
}

#[tokio::test]
async fn a_peek_pages_through_every_message() {
    let (_folder, path) = new_file();
    let client = Client::new(&connect(&path), false).await;
    let mut sent = client.send(&["x"; 1000].join(" "), NOW).await.unwrap();
    sent.extend(client.send(&vec!["y".repeat(3 << 20); 3].join(" "), LONG).await.unwrap());
    client.receive(5, NOW).await.unwrap();

    let (mut seen, mut sizes, mut from) = (Vec::new(), Vec::new(), None);
    while sizes.is_empty() || from.is_some() {
        let page = client.queue.peek(from).await.unwrap();
        sizes.push(page.items.len());
        seen.extend(page.items.into_iter().map(|stored| stored.id));
        from = page.next;
    }
    assert_eq!((seen, sizes), (sent, vec![1000, 2, 1]));
}

#[tokio::test]
async fn a_receive_keeps_to_its_limit_for_each_group() {
    let (_folder, file) = new_file();
    let client = Client::new(&connect(&file), true).await;
    client.send("a1 a2 a3 b1 c1 c2 c3", NOW).await.unwrap();
    let mut request = cloudbridge_core::queue::Receive::new(10, NOW);
    request.max_per_group = 2;
    let received = client.subscription.receive(request).await.unwrap();
    assert_eq!(crate::support::bodies(&received), ["a1", "b1", "c1", "a2", "c2"]);
}
