//! Looks and transfers, which AMQP can do only by receiving.

use std::process::Stdio;
use std::sync::{Arc, Mutex};

use cloudbridge::driver::queue::Purpose;
use cloudbridge::rabbitmq::lapin::BasicProperties;
use cloudbridge::rabbitmq::lapin::options::QueueDeclareOptions;
use cloudbridge::{Cloud, CloudBuilder, Message, QueueClient};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::super::tamper::{BASIC_ACK, BASIC_DELIVER, tamper};
use super::{
    Native, at, created, limit_deliveries, look, port, rabbitmq, subscribe, subscribe_to, table,
    take_one, text, until, url,
};
use crate::support::{Log, assert_says, listen, numbers, secs, send};
use crate::testbed::{finish, quick, soon, unique};

fn unmanaged() -> CloudBuilder {
    at(&url(port()))
}

fn classic() -> CloudBuilder {
    unmanaged().set("cloud.rabbitmq.queueType", "classic")
}

/// A queue, and its dead-letter queue with these in it.
async fn with_letters(
    builder: CloudBuilder,
    ending: &str,
    bodies: impl IntoIterator<Item = String>,
) -> (Cloud, QueueClient, QueueClient) {
    let (cloud, queue) = created(builder, ending).await;
    let letters = queue.dead_letters().await.unwrap();
    let letter = |body| match ending {
        "" => Message::from(body),
        _ => Message::from(body).with_group("g"),
    };
    // One request at a time, since parallel ones can overtake each other.
    for some in Vec::from_iter(bodies.into_iter().map(letter)).chunks(200) {
        crate::support::all_ok(letters.send_batch(some.to_vec()).await);
    }
    (cloud, queue, letters)
}

/// The command, which `cargo test --workspace` builds beside the tests.
fn cloudbridge(port: u16, arguments: &[&str]) -> Child {
    let tests = std::env::current_exe().unwrap();
    let mut command = Command::new(tests.ancestors().nth(2).unwrap().join("cloudbridge"));
    command.env_clear().env("CLOUD_PROVIDER", "rabbitmq").env("CLOUD_RABBITMQ_URL", url(port));
    let child = command
        .args(arguments)
        .arg("--quiet")
        .stderr(Stdio::null())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    child.expect("build the command first: cargo test --workspace --all-features --no-run")
}

/// How many there are, once nobody holds any.
async fn settled_count(queue: &QueueClient) -> u64 {
    until(async || queue.stats().await.unwrap().in_flight == Some(0)).await;
    queue.stats().await.unwrap().ready.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_that_is_stopped_leaves_no_duplicate_and_one_that_is_killed_few() {
    for (builder, most_duplicates) in [(classic(), 0), (unmanaged(), 16)] {
        let (_, queue, letters) = with_letters(builder, "", numbers(2000)).await;
        // The link sends the signal before it passes on this many more deliveries and acknowledgements.
        let plan = Arc::new(Mutex::new(None::<(usize, &str, u32)>));
        let count = |method: &'static [u8]| {
            let plan = plan.clone();
            move |frame: &mut [u8]| {
                let is_due = |(left, ..): &mut (usize, _, _)| {
                    *left -= usize::from(frame.starts_with(method));
                    *left == 0
                };
                if let Some((_, name, id)) = plan.lock().unwrap().take_if(is_due) {
                    let kill = format!("kill -s {name} {id}");
                    std::process::Command::new("sh").args(["-c", &kill]).status().unwrap();
                }
                true
            }
        };
        let port = tamper(port(), count(BASIC_ACK), count(BASIC_DELIVER)).await;
        for (name, frames) in
            [1, 200, 400, 700, 900].map(|n| ("TERM", n)).into_iter().chain([("KILL", 900)])
        {
            let list = cloudbridge(port, &["dlq", "list", queue.name(), "--max", "5000"]);
            *plan.lock().unwrap() = Some((frames, name, list.id().unwrap()));
            assert!(!soon(list.wait_with_output()).await.unwrap().status.success());
            let allowed = if name == "KILL" { most_duplicates } else { 0 };
            let count = settled_count(&letters).await;
            assert!(
                (2000..=2000 + allowed).contains(&count),
                "{count} after SIG{name} at {frames}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_export_of_over_ten_thousand_is_whole() {
    let (_, queue, letters) = with_letters(classic(), "", numbers(12_000)).await;
    let export = cloudbridge(port(), &["dlq", "export", queue.name()]);
    let export = soon(export.wait_with_output()).await.unwrap();
    assert!(export.status.success());
    let body = |line: &str| {
        serde_json::from_str::<serde_json::Value>(line).unwrap()["body"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert!(str::from_utf8(&export.stdout).unwrap().lines().map(body).eq(numbers(12_000)));
    assert_eq!(settled_count(&letters).await, 12_000);
}

/// The small ones make the look ask for many at once.
#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn large_letters_are_all_listed_and_redriven_in_bounded_memory() {
    let (_, queue, letters) = with_letters(classic(), "", numbers(5)).await;
    let large = Message::new(vec![b'x'; 10_000_000]);
    for _ in 0..60 {
        letters.send(large.clone()).await.unwrap();
    }
    for (command, lines) in [("list", 65), ("redrive", 0)] {
        let mut child = cloudbridge(port(), &["dlq", command, queue.name()]);
        let (status, mut peak) = (format!("/proc/{}/status", child.id().unwrap()), 0);
        let (mut output, mut printed) = (BufReader::new(child.stdout.take().unwrap()).lines(), 0);
        loop {
            let status = std::fs::read_to_string(&status).unwrap_or_default();
            let kilobytes =
                status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
            peak = kilobytes.map_or(peak, |number| number.parse::<u64>().unwrap() >> 10);
            match tokio::time::timeout(secs(1) / 20, output.next_line()).await {
                Ok(Ok(Some(_))) => printed += 1,
                Ok(_) => break,
                Err(_) => {}
            }
        }
        assert!(child.wait().await.unwrap().success(), "{command}");
        assert!(printed >= lines, "{command} printed {printed} lines");
        assert!((1..300).contains(&peak), "{command} took {peak} MiB");
    }
    assert_eq!((settled_count(&letters).await, settled_count(&queue).await), (0, 65));
    queue.delete().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn looks_at_dead_letters_keep_them_and_their_order_under_any_limit() {
    for (builder, is_limited) in
        [(classic as fn() -> _, false), (unmanaged, true), (rabbitmq, true), (rabbitmq, false)]
    {
        for ending in ["", ".fifo"] {
            let (_, queue, letters) = with_letters(builder(), ending, numbers(40)).await;
            if is_limited {
                limit_deliveries(letters.name(), 1).await;
            }
            for _ in 0..2 {
                assert_eq!(look(&letters, 99).await, numbers(40), "{ending} {is_limited}");
            }
            assert_eq!(look(&letters, 3).await, numbers(3));
            assert_eq!(queue.redrive().await.unwrap().max(2).run().await.unwrap().count, 2);
            assert_eq!(look(&letters, 99).await, numbers(40)[2..], "{ending} {is_limited}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_looks_at_ordered_dead_letters_take_turns() {
    let (_, _, letters) = with_letters(unmanaged(), ".fifo", numbers(100)).await;
    let (first, second) = tokio::join!(look(&letters, 999), look(&letters, 999));
    assert_eq!([first, second, look(&letters, 999).await], [(); 3].map(|()| numbers(100)));
}

#[tokio::test]
async fn looks_at_a_live_queue_show_each_message_once_and_cost_no_delivery() {
    let ((cloud, queue), native) = (created(unmanaged(), "").await, Native::new().await);
    limit_deliveries(queue.name(), 1).await;
    // The copy of a message with a priority comes again before the others. All have one id.
    for (n, body) in numbers(30).iter().enumerate() {
        let properties = BasicProperties::default().with_message_id("same".into());
        native
            .publish(queue.name(), body, properties.with_priority(if n < 3 { 9 } else { 0 }))
            .await;
    }
    until(async || native.ready(queue.name()).await == 30).await;
    for _ in 0..3 {
        let mut seen = look(&queue, 99).await;
        seen.sort_by_key(|body| body.parse::<u8>().unwrap());
        assert_eq!(seen, numbers(30));
    }
    let subscription = subscribe(&cloud, queue.name()).await;
    for _ in 0..30 {
        assert_eq!(take_one(&*subscription).await.stored.deliveries, Some(1));
    }
}

#[tokio::test]
async fn what_the_server_says_of_a_message_s_death_outlasts_a_look_and_a_retry() {
    let ((cloud, queue), native, source) =
        (created(unmanaged(), "").await, Native::new().await, unique());
    let arguments = [
        ("x-message-ttl", 0_i32.into()),
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text(queue.name())),
    ];
    native.declare(&source, &arguments).await;
    native.publish(&source, "x", BasicProperties::default()).await;
    until(async || native.ready(queue.name()).await == 1).await;
    assert_eq!(look(&queue, 9).await, ["x"]);

    let log = Log::<Option<String>>::new();
    let seen = log.clone();
    let handler = move |message: Message| {
        let is_first = seen.len() == 0;
        seen.push(message.header("x-first-death-queue").map(str::to_owned));
        std::future::ready(if is_first { Err("not yet") } else { Ok(()) })
    };
    finish(&listen(&cloud, queue.name(), quick(), handler).await).await;
    assert_eq!(log.entries(), [Some(source.clone()), Some(source)]);
}

#[tokio::test]
async fn nobody_holds_a_message_only_where_nobody_consumes() {
    for builder in [classic, unmanaged] {
        let (cloud, queue) = created(builder(), "").await;
        send(&cloud, queue.name(), numbers(3)).await;
        let elsewhere = builder().build().await.unwrap().queue(queue.name());
        assert_eq!(elsewhere.stats().await.unwrap().in_flight, Some(0));
        let subscription = subscribe_to(&cloud, queue.name(), Purpose::Look).await.unwrap();
        take_one(&*subscription).await;
        assert_eq!(elsewhere.stats().await.unwrap().in_flight, None);
        subscription.close().await.unwrap();
        let stats = elsewhere.stats().await.unwrap();
        assert_eq!((stats.ready, stats.in_flight), (Some(3), Some(0)));
    }
}

#[tokio::test]
async fn an_auto_delete_queue_outlasts_a_look_and_a_pause() {
    let (native, cloud, name) = (Native::new().await, unmanaged().build().await.unwrap(), unique());
    let options = QueueDeclareOptions { auto_delete: true, ..QueueDeclareOptions::durable() };
    native.0.queue_declare(name.as_str().into(), options, table(&[])).await.unwrap();
    let refused = subscribe_to(&cloud, &name, Purpose::Look).await.err().unwrap();
    assert_says(refused, &["auto-delete"]);

    let subscription = subscribe(&cloud, &name).await;
    send(&cloud, &name, ["first"]).await;
    take_one(&*subscription).await;
    let waiting = cloudbridge::driver::queue::Receive::new(1, secs(60));
    let stop = waiting.stop.clone();
    let (polled, _) = tokio::join!(subscription.receive(waiting), async {
        native.ready(&name).await;
        stop.cancel();
    });
    assert!(polled.unwrap().is_empty());
    // What no poll takes for a second would be given back, and the consumer cancelled.
    send(&cloud, &name, ["second"]).await;
    tokio::time::sleep(secs(2)).await;
    assert_eq!(take_one(&*subscription).await.stored.message.body(), "second");
}
