use anyhow::{Result, ensure};
use cloudbridge::listener::{Delivery, permanent};
use cloudbridge::{ErrorKind, Message, QueueClient, SendOptions};
use tokio::time::Instant;

use super::{Log, collect, finish, has_dead_letters, listen, quick, send_all};
use crate::rig::{Rig, kind_of, needs, same};

crate::cases!("promise":
    p09_any_message_comes_out_as_it_went_in,
    p09_a_dead_letter_is_redriven_as_it_went_in,
    p10_an_option_works_or_is_refused,
    p10_an_oversized_message_fails_alone,
    p10_a_delay_is_kept_and_costs_no_attempt,
);

/// Each has a body of its own, and something that some broker refuses or alters.
pub(crate) fn awkward_messages() -> Vec<Message> {
    let with = |body: &str, headers: &[(&str, &str)]| {
        headers.iter().fold(Message::from(body), |message, (k, v)| message.with_header(*k, *v))
    };
    let many = (0..120).fold(Message::from("many"), |m, n| m.with_header(format!("h{n}"), "v"));
    vec![
        Message::default(),
        Message::from(" \t\r\n "),
        Message::new((0..=255).collect::<Vec<u8>>()),
        Message::from("\u{feff}é 漢 🦀 e\u{301} <a href='&amp;'>\\\"%20+</a>"),
        Message::from("nul \0, escape \u{1b} and \u{fffe}"),
        with("case", &[("Name", "upper"), ("name", "lower")]),
        with(
            "values",
            &[("empty", ""), ("spaced", " a b "), ("lines", "a\r\nb"), ("number", "007")],
        ),
        with(
            "names",
            &[("", "none"), ("ключ", "🦀\0"), ("a b:c", "1"), ("AWS.x", "1"), ("goog", "1")],
        ),
        with("long", &[("long", &"v".repeat(5000)), (&"n".repeat(300), "1")]),
        with(
            "ours",
            &[
                ("x-cloudbridge-wrap", "v1;body=empty"),
                ("x-cloudbridge-not-before", "99999999999999"),
            ],
        ),
        many,
    ]
}

/// A queue that has no headers at all must refuse the messages that have some.
async fn send_awkward_messages(queue: &QueueClient) -> Result<Vec<Message>> {
    let mut messages = awkward_messages();
    if queue.capabilities().await?.limits.max_headers == 0 {
        let with_headers: Vec<_> = messages.extract_if(.., |m| !m.headers().is_empty()).collect();
        for sent in queue.send_batch(with_headers).await {
            same("a send with headers", kind_of(&sent), Some(ErrorKind::Unsupported))?;
        }
    }
    send_all(queue, messages.clone()).await?;
    Ok(messages)
}

async fn arrive_whole(rig: &Rig, queue: &QueueClient, mut sent: Vec<Message>) -> Result<()> {
    let mut found = collect(rig, queue).await?.reaches(rig, sent.len()).await?;
    [&mut sent, &mut found]
        .into_iter()
        .for_each(|list| list.sort_by(|a, b| a.body().cmp(b.body())));
    same("messages", found.len(), sent.len())?;
    found.iter().zip(&sent).try_for_each(|(found, sent)| {
        same("a body", found.body(), sent.body())?;
        same("headers", found.headers(), sent.headers())
    })
}

async fn p09_any_message_comes_out_as_it_went_in(rig: &Rig) -> Result<()> {
    let queue = rig.queue().await?;
    arrive_whole(rig, &queue, send_awkward_messages(&queue).await?).await
}

async fn p09_a_dead_letter_is_redriven_as_it_went_in(rig: &Rig) -> Result<()> {
    let queue = rig.queue().await?;
    let sent = send_awkward_messages(&queue).await?;
    let count = sent.len() as u64;
    let failing = listen(rig, &queue, quick(), async || Err(permanent(""))).await?;
    finish(rig, &queue, &[failing]).await?;
    has_dead_letters(rig, &queue, count).await?;
    same("redriven", queue.redrive().await?.run().await?.count, count)?;
    arrive_whole(rig, &queue, sent).await
}

async fn p10_an_option_works_or_is_refused(rig: &Rig) -> Result<()> {
    let queue = rig.queue().await?;
    let (capabilities, plain) = (queue.capabilities().await?, || Message::from("plain"));
    for (what, support, message, options) in [
        ("a group", capabilities.ordering, plain().with_group("g"), SendOptions::new()),
        ("a delay", capabilities.delay, plain(), SendOptions::new().delay(rig.lease())),
        ("an id", capabilities.deduplication, plain(), SendOptions::new().deduplication_id("a")),
    ] {
        let sent = queue.send_with(message, options).await;
        same(what, kind_of(&sent), (!support.is_supported()).then_some(ErrorKind::Unsupported))?;
    }
    Ok(())
}

async fn p10_an_oversized_message_fails_alone(rig: &Rig) -> Result<()> {
    let queue = rig.queue().await?;
    let limit = queue.capabilities().await?.limits.max_message_bytes;
    needs(limit <= 128 << 20, "its messages have no limit worth testing")?;
    let sized = |size| Message::new(vec![b'x'; size]);
    let mut batch = vec![sized((limit / 3).min(300 << 10)); 10];
    batch.insert(4, sized(limit + 1));

    let results: Vec<_> = queue.send_batch(batch).await.iter().map(kind_of).collect();
    same(
        "the results",
        results,
        (0..11).map(|n| (n == 4).then_some(ErrorKind::TooLarge)).collect(),
    )?;
    same("delivered", collect(rig, &queue).await?.reaches(rig, 10).await?.len(), 10)
}

async fn p10_a_delay_is_kept_and_costs_no_attempt(rig: &Rig) -> Result<()> {
    let (queue, log) = (rig.queue().await?, Log::new());
    let capabilities = queue.capabilities().await?;
    needs(capabilities.delay.is_supported(), "it has no delays")?;
    let seen = log.clone();
    let running = listen(rig, &queue, quick(), move |delivery: Delivery| {
        seen.push((Instant::now(), delivery.attempt(), delivery.message().clone()));
        async {}
    });
    let (running, sent_at) = (running.await?, Instant::now());
    queue.send_with("later", SendOptions::new().delay(rig.lease())).await?;

    let (at, attempt, message) = log.reaches(rig, 1).await?.remove(0);
    let least = rig.lease().mul_f64(0.95).saturating_sub(capabilities.limits.delay_rounding);
    ensure!(at - sent_at >= least, "it came after {:?}", at - sent_at);
    same("the attempt and the message", (attempt, message), (1, "later".into()))?;
    finish(rig, &queue, &[running]).await
}
