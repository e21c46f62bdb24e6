//! Whole listeners against a misbehaving broker, on paused time. A seed picks the settings, the
//! messages, the faults and the restarts, and the promises are checked as the run goes.
//!
//! `SIMULATION_SEEDS=5000..6000` runs other seeds.

mod audit;
mod network;
mod scenario;

use std::sync::Arc;

use cloudbridge::Cloud;
use cloudbridge::listener::{Ack, Batch, BatchAck, ListenerHandle};
use cloudbridge::memory::MemoryProvider;
use cloudbridge::testing::Faulty;
use tokio::time::{Instant, sleep, timeout};

use self::audit::Audit;
use self::network::Network;
use self::scenario::{Ending, Scenario};
use crate::support::{builder, listen, millis, secs};

#[test]
fn the_promises_hold_when_calls_are_slow_or_refused() {
    simulate(false);
}

#[test]
fn the_promises_hold_when_calls_hang_and_answers_are_lost() {
    simulate(true);
}

fn simulate(is_harsh: bool) {
    for_each_seed("0..300", async |seed| {
        let scenario = Arc::new(Scenario::random(is_harsh));
        let breaches = run(scenario.clone()).await;
        let first = &breaches[..breaches.len().min(5)];
        assert!(breaches.is_empty(), "seed {seed}: {first:#?}\n{scenario:#?}");
    });
}

/// Runs each on a paused runtime of its own.
pub(crate) fn for_each_seed(usual: &str, simulate: impl AsyncFn(u64)) {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or_else(|_| usual.to_owned());
    let (first, end) = seeds.split_once("..").expect("SIMULATION_SEEDS is a range such as 0..10");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        fastrand::seed(seed);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(simulate(seed));
    }
}

async fn run(scenario: Arc<Scenario>) -> Vec<String> {
    let audit = Arc::new(Audit::new(scenario.clone()));
    let network = Arc::new(Network::new(&scenario, audit.clone()));
    let broker = Faulty::new(MemoryProvider::new(), scenario.broker);
    let cloud = builder().provider(Faulty::shared(broker, network.clone()));
    let cloud = cloud.set("cloud.messaging.callTimeout", "5s").build().await.unwrap();

    let mut workers = Vec::new();
    for _ in 0..scenario.workers {
        workers.push(start(&cloud, &scenario, &audit).await);
    }
    let disturb = async {
        for _ in 0..scenario.disturbances {
            sleep(millis(fastrand::u64(..15_000))).await;
            workers.iter().for_each(|worker| audit.check_bounds(&worker.health()[0]));
            let worker = workers.swap_remove(fastrand::usize(..workers.len()));
            if fastrand::u8(..3) == 0 {
                worker.pause(scenario.queue).unwrap();
                sleep(millis(fastrand::u64(..3000))).await;
                worker.resume(scenario.queue).unwrap();
                workers.push(worker);
            } else {
                stop(&worker, &scenario, &audit).await;
                workers.push(start(&cloud, &scenario, &audit).await);
            }
        }
    };
    tokio::join!(produce(&cloud, &scenario), disturb);

    sleep(secs(60)).await;
    network.heal();
    let drained = timeout(secs(7200), workers[0].drained()).await;
    audit.expect(drained.is_ok(), || format!("the queue never drained: {workers:#?}"));
    for worker in &workers {
        stop(worker, &scenario, &audit).await;
    }
    audit.conclude()
}

async fn produce(cloud: &Cloud, scenario: &Scenario) {
    for burst in scenario.messages.chunks(fastrand::usize(1..60)) {
        let sent =
            cloud.queue(scenario.queue).send_batch_with(burst.iter().map(|m| m.outgoing())).await;
        sent.into_iter().for_each(|result| drop(result.unwrap()));
        sleep(millis(fastrand::u64(..2000))).await;
    }
}

async fn start(cloud: &Cloud, scenario: &Scenario, audit: &Arc<Audit>) -> ListenerHandle {
    let (options, audit, slots) = (scenario.options(), audit.clone(), Arc::new(()));
    let handle = move |members: Vec<(String, Ack)>| {
        let (audit, slot) = (audit.clone(), Arc::new(slots.clone()));
        async move {
            audit.check_concurrency(Arc::strong_count(&*slot) - 1);
            for (body, ack) in members {
                let (_running, time, ending) = audit.begin(&body);
                sleep(time).await;
                match ending {
                    Ending::Succeed => audit.succeed(&body, &ack),
                    Ending::Error => return Err("it broke"),
                    Ending::Panic => std::panic::resume_unwind(Box::new("it broke")),
                    Ending::Hang => std::future::pending().await,
                    Ending::Nack => {
                        ack.nack("it broke");
                        return Err("and so did the rest");
                    }
                }
            }
            Ok(())
        }
    };
    if scenario.batch.is_some() {
        let handler = move |batch: Batch<String>, acks: BatchAck| {
            handle(batch.into_iter().zip(acks).collect())
        };
        listen(cloud, scenario.queue, options, handler).await
    } else {
        listen(cloud, scenario.queue, options, move |body: String, ack: Ack| {
            handle(vec![(body, ack)])
        })
        .await
    }
}

async fn stop(worker: &ListenerHandle, scenario: &Scenario, audit: &Audit) {
    let (began, result) = (Instant::now(), worker.shutdown().await);
    let (taken, health) = (began.elapsed(), worker.health().remove(0));
    audit.expect(taken <= secs(25) + millis(10), || format!("a shutdown took {taken:?}"));
    let is_clean = result.is_ok() && health.totals.lost_leases + health.totals.failed_acks == 0;
    audit.expect(scenario.is_harsh || is_clean, || {
        format!("an unclean stop: {result:?} {health:?}")
    });
}
