use cloudbridge::driver::queue::{
    Action, Attempts, QueueSpec, Receive, Received, Settlement, Stored,
};

use super::Postgres;
use crate::support::{grouped, secs, send};

fn counts<'a>(all: impl IntoIterator<Item = &'a Stored>) -> Vec<(u32, u32)> {
    all.into_iter().map(|it| it.attempts.unwrap()).map(|it| (it.failures, it.solo_runs)).collect()
}

#[tokio::test]
async fn each_entry_of_a_settlement_stores_its_own_attempts_or_leaves_them() {
    let cloud = Postgres::empty().await.cloud().await;
    send(&cloud, "q", ["1", "2", "3", "4"]).await;
    send(&cloud, "q.fifo", grouped("A1 A2 B3 C4")).await;
    let release = || Action::Release { after: secs(0), counts: true };
    let entry = |held: &Received, action, attempts: Option<(u32, u32)>| {
        let mut entry = Settlement::new(held.receipt.clone(), action);
        entry.attempts = attempts.map(|(failures, solo_runs)| Attempts::new(failures, solo_runs));
        entry
    };
    for name in ["q", "q.fifo"] {
        let queue = cloud.drivers().queues().await.unwrap().open(&QueueSpec::new(name)).await;
        let queue = queue.unwrap();
        let reader = queue.subscribe(&Default::default()).await.unwrap();
        let receive = async || reader.receive(Receive::new(9, secs(10))).await.unwrap();
        let first = receive().await;
        assert_eq!(counts(first.iter().map(|it| &it.stored)), [(0, 0); 4]);
        let batch = vec![
            entry(&first[3], release(), None),
            entry(&first[2], release(), Some((u32::MAX, 0))),
            entry(&first[1], Action::Extend { by: secs(60) }, Some((1, 2))),
            entry(&first[1], release(), None),
            entry(&first[0], release(), Some((3, 4))),
        ];
        assert!(reader.settle(batch).await.unwrap().iter().all(Result::is_ok));
        let second = receive().await;
        let expected = [(3, 4), (1, 2), (u32::MAX, 0), (0, 0)];
        assert_eq!(counts(second.iter().map(|it| &it.stored)), expected);

        let batch = vec![
            entry(&second[0], release(), None),
            entry(&second[1], release(), Some((1, 0))),
            entry(&first[2], release(), Some((7, 7))),
        ];
        let results = reader.settle(batch).await.unwrap();
        assert!(results.iter().map(Result::is_ok).eq([true, true, false]));
        let peeked = queue.peek(None).await.unwrap().items;
        assert_eq!(counts(&peeked), [(3, 4), (1, 0), (u32::MAX, 0), (0, 0)]);
        let picked = reader.pick(&peeked).await.unwrap();
        assert_eq!(counts(picked.iter().map(|it| &it.stored)), [(3, 4), (1, 0)]);
    }
}
