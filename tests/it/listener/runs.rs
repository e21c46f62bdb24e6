//! Quick listeners on ordered queues, which take long runs of each group.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cloudbridge::driver::queue::{Receive, Received, Settlement, Subscription};
use cloudbridge::prelude::*;
use cloudbridge::testing::Faults;
use cloudbridge::{Result, async_trait};
use tokio::time::{Instant, sleep};

use crate::support::*;

const QUEUE: &str = "q.fifo";
const GROUPS: usize = 500;

/// A store whose commits take 2 ms.
#[derive(Default)]
struct Store {
    /// How often a group was leased.
    leases: AtomicUsize,
    settles: AtomicUsize,
}

#[async_trait]
impl Faults for Store {
    fn capabilities(&self, _: &str, capabilities: &mut cloudbridge::Capabilities) {
        capabilities.limits_groups = true;
    }

    async fn receive(
        &self,
        _: &str,
        real: &dyn Subscription,
        request: Receive,
    ) -> Result<Vec<Received>> {
        let received = real.receive(request).await?;
        let groups = received.iter().map(|one| one.stored.message.group());
        self.leases.fetch_add(std::collections::HashSet::<_>::from_iter(groups).len(), Relaxed);
        sleep(millis(2)).await;
        Ok(received)
    }

    async fn settle(
        &self,
        _: &str,
        real: &dyn Subscription,
        batch: Vec<Settlement>,
    ) -> Result<Vec<Result<Option<Instant>>>> {
        self.settles.fetch_add(1, Relaxed);
        sleep(millis(2)).await;
        real.settle(batch).await
    }
}

async fn filled(each: usize) -> (Cloud, Arc<Store>) {
    let store = Arc::new(Store::default());
    let cloud = faulty_builder(store.clone()).build().await.unwrap();
    let member = |n: usize| Message::from(n.to_string()).with_group((n % GROUPS).to_string());
    send(&cloud, QUEUE, (0..GROUPS * each).map(member)).await;
    (cloud, store)
}

/// The next number that each group must be given.
#[derive(Clone)]
struct Turns(Arc<Mutex<Vec<usize>>>);

impl Turns {
    fn new() -> Self {
        Self(Arc::new(Mutex::new((0..GROUPS).collect())))
    }

    fn take(&self, number: usize) {
        let next = &mut self.0.lock().unwrap()[number % GROUPS];
        *next += if *next == number { GROUPS } else { usize::MAX / 2 };
    }

    fn all_had(&self, each: usize) -> bool {
        self.0.lock().unwrap().iter().all(|next| next / GROUPS == each)
    }
}

#[tokio::test(start_paused = true)]
async fn groups_are_leased_for_many_messages_and_share_their_acknowledgements() {
    for (options, takes_runs) in [(options(), true), (options().max_waiting_messages(1000), false)]
    {
        let ((cloud, store), turns) = (filled(60).await, Turns::new());
        let seen = turns.clone();
        let handler = move |Json(number): Json<usize>| {
            seen.take(number);
            tokio::task::yield_now()
        };
        drain(&cloud, QUEUE, options.concurrency(64), handler).await;
        assert!(turns.all_had(60));
        let [leases, settles] = [&store.leases, &store.settles].map(|count| count.load(Relaxed));
        assert_eq!(leases < GROUPS * 60 / 5, takes_runs, "{leases} leases");
        assert!(settles < GROUPS * 60 / 100, "{settles} calls");
    }
}

#[tokio::test(start_paused = true)]
async fn groups_that_stop_in_the_middle_of_their_runs_leave_room_for_the_others() {
    let ((cloud, _), turns) = (filled(60).await, Turns::new());
    let seen = turns.clone();
    let handler = move |Json(number): Json<usize>, delivery: Delivery| {
        let fails = number / GROUPS == 20 && number % GROUPS >= 100 && delivery.attempt() == 1;
        let outcome = if fails { Err("not yet") } else { Ok(()) };
        std::future::ready(outcome.map(|()| seen.take(number)))
    };
    let running = listen(&cloud, QUEUE, options().concurrency(64).backoff(secs(30)), handler).await;
    sleep(secs(5)).await;
    let health = running.health().remove(0);
    assert_eq!(health.totals.acknowledged, 100 * 60 + 400 * 20);
    assert!(health.waiting < 1000 && health.is_healthy(), "{health:?}");
    finish(&running).await;
    assert!(turns.all_had(60));
}

#[tokio::test(start_paused = true)]
async fn runs_go_back_when_handlers_turn_slow() {
    let (cloud, _) = filled(60).await;
    let handler = |Json(number): Json<usize>| async move {
        if number / GROUPS >= 20 {
            sleep(secs(600)).await;
        }
    };
    let _running = listen(&cloud, QUEUE, options().concurrency(8), handler).await;
    sleep(secs(1)).await;
    assert!(counts(&cloud, QUEUE).await[1] > 2000);
    // The polls that are out take some of them once more.
    sleep(secs(20)).await;
    // Only the runs of the groups that are running stay.
    let leased = counts(&cloud, QUEUE).await[1];
    assert!(leased <= 8 * 40, "{leased}");
}

#[tokio::test(start_paused = true)]
async fn under_load_releases_and_dead_letters_share_the_calls_of_acks() {
    let store = Arc::new(Store::default());
    let cloud = faulty_builder(store.clone()).build().await.unwrap();
    send(&cloud, "q", numbers(50_000)).await;
    let handler = async |body: String| {
        sleep(millis(1)).await;
        if body.ends_with('0') { Err("no") } else { Ok(()) }
    };
    let options = options().concurrency(200).max_attempts(2).backoff(millis(50));
    drain(&cloud, "q", options, handler).await;
    let letters = cloud.queue("q").dead_letters().await.unwrap().stats().await.unwrap();
    assert_eq!(letters.total(), 5000);
    let settles = store.settles.load(Relaxed);
    assert!(settles <= 75, "{settles}");
}
