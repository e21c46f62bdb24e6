//! Each feature through the public API. Where the baseline is the same without it, that is here too.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, ensure};
use cloudbridge::babel::envelope::{Schema, Schemas};
use cloudbridge::listener::Handler;
use cloudbridge::postgres::{PostgresConnection, sqlx};
use cloudbridge::prelude::*;
use cloudbridge::sqlite::SqliteConnection;
use serde::{Deserialize, Serialize};

use super::super::engine::{self, Backlog, QUEUE, Setup};
use super::super::job::Site;
use super::super::{Provider, limit};
use super::Call;
use crate::sample::measure;
use crate::workload::{self, BYTES, Order};

/// Just too large for a store's queue.
pub const LARGE_BODY: usize = 17_000_000;

const SEEN: &str = "CREATE TABLE seen (key text PRIMARY KEY)";
const SEE: &str = "INSERT INTO seen VALUES ($1) ON CONFLICT DO NOTHING";

#[derive(BabelMessage, Deserialize, Serialize)]
#[babel(urn = "urn:benchmark:noted")]
struct Noted {
    id: u64,
    note: String,
}

pub async fn run(call: Call, site: &Site, count: u64, is_on: bool) -> Result<()> {
    let mut builder = engine::builder(site, Setup::default())?;
    if call == Call::ClaimCheck {
        builder = builder
            .set("cloud.messaging.largePayloads", format!("file://{}.bodies/", site.address));
    } else if call == Call::Encryption && is_on {
        let marked =
            r#"{"type":"object","properties":{"note":{"type":"string","x-gdpr-sensitive":true}}}"#;
        builder = builder.schemas(Schemas::new().with(Noted::URN, Schema::parse(marked)?));
        builder = builder.set("cloud.babelqueue.keys", "7".repeat(64));
    }
    let cloud = &builder.clone().build().await?;
    let (kv, queue, backlog) = (cloud.kv(), cloud.queue(QUEUE), Backlog::of(count));
    let put = async |id: u64| kv.put(&id.to_string(), workload::body(id, BYTES)).await;
    queue.create().await?;
    for id in 0..if call == Call::Get { count } else { 1 } {
        put(id).await?;
    }
    if matches!(
        call,
        Call::Idempotency | Call::Inbox | Call::BatchHandler | Call::Move | Call::Stats
    ) {
        engine::fill(cloud, backlog).await?;
        limit::rest(site).await?;
    }
    let work = async {
        match call {
            Call::Put | Call::Get | Call::StartUp => {
                for id in 0..count {
                    match call {
                        Call::Put => drop(put(id).await?),
                        Call::Get => ensure!(kv.get(&id.to_string()).await?.is_some()),
                        _ => ensure!(builder.clone().build().await?.kv().get("0").await?.is_some()),
                    }
                }
            }
            Call::Idempotency => idempotency(cloud, count, is_on).await?,
            Call::Inbox => inbox(cloud, site.provider, count, is_on).await?,
            Call::BatchHandler if is_on => {
                let handler = async |Batch(orders): Batch<Json<Order>>, State(sum): Sum| {
                    tokio::task::yield_now().await;
                    sum.fetch_add(orders.iter().map(|order| order.id).sum(), Relaxed);
                };
                drain(cloud, count, options().max_messages_per_poll(100), handler).await?;
            }
            Call::BatchHandler => engine::drain(cloud, backlog, options(), false).await?,
            Call::Encryption => envelopes(cloud, count).await?,
            Call::ClaimCheck => {
                for id in 0..count {
                    queue
                        .send(Message::new(vec![7; LARGE_BODY]).with_header("id", id.to_string()))
                        .await?;
                }
                let handler = async |message: Message, State(sum): Sum| {
                    ensure!(message.body().len() == LARGE_BODY);
                    sum.fetch_add(message.header("id").unwrap_or_default().parse()?, Relaxed);
                    Ok(())
                };
                drain(cloud, count, options(), handler).await?;
            }
            Call::Move if is_on => {
                ensure!(queue.move_to(&cloud.queue("to")).run().await?.count == count)
            }
            Call::Move => {
                engine::drain(cloud, backlog, options(), false).await?;
                let bodies = (0..count).map(|id| workload::body(id, BYTES));
                all_ok(cloud.queue("to").send_batch(bodies).await)?;
            }
            Call::StreamPut => {
                let (stream, size) = (cloud.stream("s"), limit::SEND_BATCH);
                for first in (0..count).step_by(size as usize) {
                    let ids = first..count.min(first + size);
                    all_ok(
                        stream
                            .put_batch(ids.map(|id| (id.to_string(), workload::body(id, BYTES))))
                            .await,
                    )?;
                }
            }
            Call::Stats => ensure!(queue.stats().await?.total() == count),
        }
        Ok(())
    };
    measure(count, work).await
}

type Sum = State<Arc<AtomicU64>>;

fn options() -> ListenerOptions {
    Setup::default().options()
}

fn all_ok<T>(results: Vec<cloudbridge::Result<T>>) -> Result<()> {
    Ok(results.into_iter().try_for_each(|result| result.map(drop))?)
}

async fn drain<A>(
    cloud: &Cloud,
    count: u64,
    options: ListenerOptions,
    handler: impl Handler<A>,
) -> Result<()> {
    engine::drain_with(cloud, Backlog::of(count), options, handler).await
}

async fn idempotency(cloud: &Cloud, count: u64, is_on: bool) -> Result<()> {
    let handler = move |Json(order): Json<Order>, cloud: Cloud, State(sum): Sum| async move {
        for state in ["claimed", "done"].into_iter().filter(|_| !is_on) {
            cloud.kv().put(&order.id.to_string(), state).await?;
        }
        sum.fetch_add(workload::handle(order).await, Relaxed);
        anyhow::Ok(())
    };
    let by_id = Idempotency::new().key(|delivery| Some(delivery.id().to_owned()));
    let options = if is_on { options().idempotency(by_id) } else { options() };
    drain(cloud, count, options, handler).await
}

async fn inbox(cloud: &Cloud, provider: Provider, count: u64, is_on: bool) -> Result<()> {
    cloud.outbox().create_tables().await?;
    if provider == Provider::Sqlite {
        let database = cloud.connection::<SqliteConnection>(None)?.open_native()?;
        database.execute_batch(SEEN)?;
        let database = Mutex::new(database);
        let handler = move |Json(order): Json<Order>, inbox: Inbox, State(sum): Sum| {
            let mut database = database.lock().map_err(|_| anyhow!("a handler has panicked"))?;
            let tx =
                database.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
            let is_new = match is_on {
                true => inbox.key(order.id.to_string()).is_new_blocking(&tx)?,
                false => tx.prepare_cached(SEE)?.execute([order.id.to_string()])? == 1,
            };
            tx.commit()?;
            sum.fetch_add(order.id * u64::from(is_new), Relaxed);
            anyhow::Ok(())
        };
        return drain(cloud, count, options().concurrency(1), blocking(handler)).await;
    }
    let pool = cloud.connection::<PostgresConnection>(None)?.pool().clone();
    sqlx::raw_sql(SEEN).execute(&pool).await?;
    let handler = move |Json(order): Json<Order>, inbox: Inbox, State(sum): Sum| {
        let pool = pool.clone();
        async move {
            let mut tx = pool.begin().await?;
            let is_new = match is_on {
                true => inbox.key(order.id.to_string()).is_new(&mut tx).await?,
                false => {
                    sqlx::query(SEE)
                        .bind(order.id.to_string())
                        .execute(&mut *tx)
                        .await?
                        .rows_affected()
                        == 1
                }
            };
            tx.commit().await?;
            sum.fetch_add(order.id * u64::from(is_new), Relaxed);
            anyhow::Ok(())
        }
    };
    drain(cloud, count, options().concurrency(8), handler).await
}

async fn envelopes(cloud: &Cloud, count: u64) -> Result<()> {
    let all = Vec::from_iter((0..count).map(|id| Noted { id, note: "x".repeat(234) }));
    all_ok(cloud.queue(QUEUE).publish_batch(&all).await)?;
    let handler = async |Data(noted): Data<Noted>, State(sum): Sum| {
        sum.fetch_add(noted.id * u64::from(noted.note.starts_with('x')), Relaxed);
    };
    drain(cloud, count, options(), handler).await
}
