use anyhow::{Result, bail, ensure};
use cloudbridge::listener::{Ack, AckMode, permanent};
use cloudbridge::{Message, SendOptions, headers};

use super::{Log, collect, finish, has_dead_letters, listen, quick, send_all};
use crate::contract::{numbered, sorted};
use crate::rig::{Rig, same};

crate::cases!("promise":
    p01_nothing_is_lost_among_failures,
    p01_the_first_settlement_wins,
    p01_copies_keep_their_group_and_are_not_dropped,
    p03_every_failure_ends_in_the_dead_letters,
    p04_waiting_retries_hold_no_slot,
);

async fn p01_nothing_is_lost_among_failures(rig: &Rig) -> Result<()> {
    let (queue, tries, done) = (rig.queue().await?, Log::new(), Log::new());
    let mut listeners = Vec::new();
    for _ in 0..2 {
        let (tries, done) = (tries.clone(), done.clone());
        let handler = move |body: String| {
            let fails = tries.push(body.clone()) == 1 && body.ends_with(['3', '7']);
            if !fails {
                done.push(body);
            }
            async move { if fails { Err("not yet") } else { Ok(()) } }
        };
        listeners.push(listen(rig, &queue, quick().concurrency(8), handler).await?);
    }
    send_all(&queue, numbered(150)).await?;
    done.reaches(rig, 150).await?;
    finish(rig, &queue, &listeners).await?;
    same("handled", sorted(done.entries()), numbered(150))?;
    has_dead_letters(rig, &queue, 0).await
}

async fn p01_the_first_settlement_wins(rig: &Rig) -> Result<()> {
    let (queue, log) = (rig.queue().await?, Log::new());
    send_all(&queue, vec!["ack, then fail", "nack, then succeed"]).await?;
    let seen = log.clone();
    let running = listen(rig, &queue, quick(), move |body: String, ack: Ack| {
        let is_first = seen.push(body.clone()) == 1;
        async move {
            if body.starts_with("ack") {
                ack.ack();
                ack.nack("too late");
                bail!("too late as well");
            } else if is_first {
                ack.nack("again, please");
                ack.ack();
            }
            Ok(())
        }
    });
    finish(rig, &queue, &[running.await?]).await?;
    let expected = ["ack, then fail", "nack, then succeed", "nack, then succeed"];
    same("handled", sorted(log.entries()), expected.map(str::to_owned).into())
}

async fn p01_copies_keep_their_group_and_are_not_dropped(rig: &Rig) -> Result<()> {
    let (queue, log) = (rig.ordered_queue().await?, Log::new());
    let message = Message::from("twin").with_group("g").with_header("mine", "1");
    let deduplicates = queue.capabilities().await?.deduplication.is_supported();
    for id in ["a", "b"] {
        let options = SendOptions::new();
        let options = if deduplicates { options.deduplication_id(id) } else { options };
        queue.send_with(message.clone(), options).await?;
    }
    let seen = log.clone();
    let running = listen(rig, &queue, quick(), move |message: Message| {
        seen.push(message);
        async { Err(permanent("no")) }
    });
    let running = running.await?;

    // Twice round, all within the window in which a broker would drop a repeat.
    for round in 1..=2 {
        log.reaches(rig, round * 2).await?;
        rig.eventually(|| async {
            let stats = queue.stats().await?;
            same("messages and dead letters", (stats.total(), stats.dead.unwrap_or(2)), (0, 2))
        })
        .await?;
        same("redriven", queue.redrive().await?.max(2).run().await?.count, 2)?;
    }
    log.reaches(rig, 6).await?;
    finish(rig, &queue, &[running]).await?;
    same("handled", log.entries(), vec![message; 6])
}

async fn p03_every_failure_ends_in_the_dead_letters(rig: &Rig) -> Result<()> {
    let (queue, runs) = (rig.queue().await?, Log::new());
    let retried = ["error", "nack", "panic", "timeout", "unsettled"];
    let mut sent: Vec<_> = retried.into_iter().chain(["permanent"]).map(Message::from).collect();
    sent.push(Message::new(&b"not \xff text"[..]));
    let has_headers = queue.capabilities().await?.limits.max_headers > 0;
    if has_headers {
        sent = sent.into_iter().map(|message| message.with_header("mine", "1")).collect();
    }
    send_all(&queue, sent.clone()).await?;

    let options = quick().max_attempts(2).concurrency(8).handler_timeout(rig.lease() / 4);
    let seen = runs.clone();
    let handler = move |kind: String, ack: Ack| {
        seen.push(kind.clone());
        async move {
            match kind.as_str() {
                "error" => bail!("it broke"),
                "nack" => ack.nack("it broke"),
                // Unlike `panic!`, this prints nothing.
                "panic" => std::panic::resume_unwind(Box::new("it broke")),
                "timeout" => std::future::pending().await,
                "permanent" => bail!(permanent("it broke")),
                _ => drop(ack),
            }
            Ok(())
        }
    };
    let running =
        listen(rig, &queue, options.acknowledgement_mode(AckMode::Manual), handler).await?;
    let letters = collect(rig, &queue.dead_letters().await?).await?;
    letters.reaches(rig, sent.len()).await?;
    finish(rig, &queue, &[running]).await?;

    same("dead letters", letters.entries().len(), sent.len())?;
    for original in sent {
        let kind = original.text().unwrap_or("decode");
        let Some(letter) = letters.entries().into_iter().find(|one| one.body() == original.body())
        else {
            bail!("the message that fails by {kind} is not among the dead letters");
        };
        let attempts = if retried.contains(&kind) { 2 } else { 1 };
        let found = ["mine", headers::SOURCE_QUEUE, headers::ERROR_TYPE, headers::ATTEMPTS];
        let expected = ["1", queue.name(), kind, &attempts.to_string()].map(|v| Some(v.to_owned()));
        if has_headers {
            let found = found.map(|name| letter.header(name).map(str::to_owned));
            same("a dead letter", found, expected)?;
            ensure!(letter.header(headers::ERROR_MESSAGE).is_some(), "{kind} has no error message");
        }
        let ran = runs.entries().iter().filter(|run| *run == kind).count();
        same(&format!("runs for {kind}"), ran, if kind == "decode" { 0 } else { attempts })?;
    }
    Ok(())
}

async fn p04_waiting_retries_hold_no_slot(rig: &Rig) -> Result<()> {
    let (queue, failed, done) = (rig.queue().await?, Log::new(), Log::new());
    let logs = (failed.clone(), done.clone());
    let options = quick().concurrency(1).backoff(rig.patience() * 10);
    listen(rig, &queue, options, move |body: String| {
        let fails = body == "failing";
        if fails { &logs.0 } else { &logs.1 }.push(body);
        async move { if fails { Err("later") } else { Ok(()) } }
    })
    .await?;
    send_all(&queue, vec!["failing"; 20]).await?;
    failed.reaches(rig, 20).await?;
    send_all(&queue, numbered(5)).await?;
    same("handled", sorted(done.reaches(rig, 5).await?), numbered(5))?;
    same("attempts before the backoff has passed", failed.entries().len(), 20)
}
