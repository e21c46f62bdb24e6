use std::collections::BTreeMap;
use std::path::Path;

use cloudbridge::driver::queue::{Outgoing, QueueSpec};
use cloudbridge::prelude::*;

use super::{odd, released, wanted};
use crate::support::{Broker, Log, drain, memory, options, send, spied};

/// The body and the headers.
type OnTheWire = (String, BTreeMap<String, String>);

/// One for each part of the wrapping, with a broker that needs it.
fn originals() -> [(Broker, Message); 5] {
    let crowded = (0..12).fold(Message::from("x"), |it, n| it.with_header(format!("h{n}"), "v"));
    [
        (Broker::Narrow, Message::from("")),
        (Broker::Narrow, odd()),
        (Broker::Narrow, crowded),
        (Broker::Narrow, Message::from("x").with_header("x-cloudbridge-wrap", "the user's")),
        (Broker::Forgetful, Message::from("x").with_header("long", "v".repeat(1025))),
    ]
}

async fn store(file: &Path) {
    let mut all = Vec::<OnTheWire>::new();
    for (broker, original) in originals() {
        let (cloud, _) = spied(broker).await;
        send(&cloud, "q", [original]).await;
        let driver = cloud.drivers().queues().await.unwrap();
        let page = driver.open(&QueueSpec::new("q")).await.unwrap().peek(None).await.unwrap();
        let wrapped = &page.items[0].message;
        all.push((wrapped.text().unwrap().into(), wrapped.headers().clone()));
    }
    std::fs::write(file, serde_json::to_string_pretty(&all).unwrap()).unwrap();
}

#[tokio::test(start_paused = true)]
async fn what_each_release_wrapped_arrives_as_it_was_sent() {
    if let Some(file) = wanted("wrapped.json") {
        store(&file).await;
    }
    for file in released("wrapped.json") {
        let (cloud, log) = (memory().await, Log::<Message>::new());
        cloud.queue("q").create().await.unwrap();
        let driver = cloud.drivers().queues().await.unwrap();
        let queue = driver.open(&QueueSpec::new("q")).await.unwrap();
        let all: Vec<OnTheWire> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        for (body, headers) in all {
            assert!(headers.contains_key("x-cloudbridge-wrap"), "{body} is not wrapped");
            let mut message = Message::from(body);
            message.headers_mut().extend(headers);
            queue.send(vec![Outgoing::new(message)]).await.unwrap().remove(0).unwrap();
        }
        let seen = log.clone();
        drain(&cloud, "q", options(), move |message: Message| seen.noted(message)).await;
        assert_eq!(log.entries(), originals().map(|(_, original)| original));
    }
}
