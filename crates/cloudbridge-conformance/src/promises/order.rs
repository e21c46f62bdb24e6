use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cloudbridge::Message;
use cloudbridge::listener::{Batch, BatchAck, OnExhausted};
use tokio::time::sleep;

use super::{Log, finish, has_dead_letters, listen, quick, send_all, text};
use crate::contract::numbered;
use crate::rig::{Rig, same};

const GROUPS: [&str; 4] = ["a", "b", "c", "d with a space, and é"];

crate::cases!("promise":
    p05_order_holds_through_retries_rivals_and_a_shutdown,
    p05_order_holds_through_a_partly_failed_batch,
    p05_a_group_goes_on_after_a_dead_letter,
    p05_a_held_group_waits_and_others_do_not,
);

fn interleaved(each: usize) -> Vec<Message> {
    let of_each_group = |text: String| GROUPS.map(|group| Message::from(&*text).with_group(group));
    numbered(each).into_iter().flat_map(of_each_group).collect()
}

fn of_group(messages: &[Message], group: &str) -> Vec<String> {
    messages.iter().filter(|message| message.group() == Some(group)).map(text).collect()
}

fn in_order(done: &Log<Message>, expected: &[String]) -> Result<()> {
    let done = done.entries();
    GROUPS.iter().try_for_each(|group| same(group, &*of_group(&done, group), expected))
}

async fn p05_order_holds_through_retries_rivals_and_a_shutdown(rig: &Rig) -> Result<()> {
    let (queue, tries, done) = (rig.ordered_queue().await?, Log::new(), Log::new());
    let start = || {
        let (tries, done) = (tries.clone(), done.clone());
        listen(rig, &queue, quick().concurrency(3).max_attempts(5), move |message: Message| {
            let (is_first, done) = (tries.push(message.clone()) == 1, done.clone());
            async move {
                sleep(Duration::from_millis(5)).await;
                ensure!(!(is_first && text(&message).ends_with(['2', '7'])), "not yet");
                done.push(message);
                Ok(())
            }
        })
    };
    send_all(&queue, interleaved(15)).await?;
    let (first, second) = (start().await?, start().await?);
    done.reaches(rig, 10).await?;
    first.shutdown().await?;
    let third = start().await?;
    if let Err(error) = done.reaches(rig, 60).await {
        bail!("{error:#}, with {:?}", queue.stats().await?);
    }
    finish(rig, &queue, &[second, third]).await?;
    in_order(&done, &numbered(15))
}

async fn p05_order_holds_through_a_partly_failed_batch(rig: &Rig) -> Result<()> {
    let (queue, tries, done) = (rig.ordered_queue().await?, Log::new(), Log::new());
    send_all(&queue, interleaved(8)).await?;
    let seen = done.clone();
    let handler = move |batch: Batch<Message>, acks: BatchAck| {
        let (tries, done) = (tries.clone(), seen.clone());
        async move {
            for (message, ack) in batch.into_iter().zip(acks) {
                ensure!(
                    tries.push(message.clone()) > 1 || !text(&message).ends_with('3'),
                    "not yet"
                );
                done.push(message);
                ack.ack();
            }
            Ok(())
        }
    };
    let running = listen(rig, &queue, quick().concurrency(2), handler).await?;
    done.reaches(rig, 32).await?;
    finish(rig, &queue, &[running]).await?;
    in_order(&done, &numbered(8))
}

async fn p05_a_group_goes_on_after_a_dead_letter(rig: &Rig) -> Result<()> {
    let (queue, tries) = (rig.ordered_queue().await?, Log::new());
    send_all(&queue, interleaved(3)).await?;
    let seen = tries.clone();
    let running = listen(rig, &queue, quick().concurrency(4), move |message: Message| {
        let fails = text(&message).ends_with('1');
        seen.push(message);
        async move { if fails { Err("never") } else { Ok(()) } }
    });
    finish(rig, &queue, &[running.await?]).await?;
    in_order(&tries, &[0, 1, 1, 1, 2].map(|number| format!("{number:05}")))?;
    has_dead_letters(rig, &queue, 4).await
}

async fn p05_a_held_group_waits_and_others_do_not(rig: &Rig) -> Result<()> {
    let (queue, done) = (rig.ordered_queue().await?, Log::new());
    let is_mended = Arc::new(AtomicBool::new(false));
    send_all(&queue, interleaved(3)).await?;
    let (seen, mended) = (done.clone(), is_mended.clone());
    let running =
        listen(rig, &queue, quick().on_exhausted(OnExhausted::Hold), move |message: Message| {
            let (done, is_mended) = (seen.clone(), mended.load(Ordering::Relaxed));
            async move {
                if !is_mended && message.group() == Some("a") && text(&message).ends_with('0') {
                    bail!("the charge failed");
                }
                done.push(message);
                Ok(())
            }
        });
    let running = running.await?;
    done.reaches(rig, 9).await?;
    let held = || running.health().remove(0).held_groups;
    rig.eventually(|| async { same("held groups", held(), vec!["a".to_owned()]) }).await?;
    same("handled in the held group", of_group(&done.entries(), "a"), vec![])?;

    is_mended.store(true, Ordering::Relaxed);
    finish(rig, &queue, &[running]).await?;
    in_order(&done, &numbered(3))
}
