use cloudbridge::ErrorKind;
use tokio::time::{Instant, sleep, timeout};

use super::{Condition, Store};
use crate::support::{assert_says, memory, secs};

#[tokio::test(start_paused = true)]
async fn a_lock_is_held_past_its_lease_and_its_tokens_grow() {
    let cloud = memory().await;
    let (first, mut rival) =
        (cloud.lock("job").owner("one").acquire().await.unwrap(), cloud.lock("job"));
    assert!(timeout(secs(600), rival.acquire()).await.is_err());
    assert_eq!((first.is_held(), rival.holder().await.unwrap()), (true, Some("one".to_owned())));
    assert!(cloud.lock("other").try_acquire().await.unwrap().is_some());

    first.release().await.unwrap();
    assert_eq!(rival.holder().await.unwrap(), None);
    let second = rival.try_acquire().await.unwrap().unwrap();
    assert!(rival.try_acquire().await.unwrap().is_none(), "one contender holds it twice");
    assert_eq!(second.token(), 2);
    drop(second);
    assert_eq!(timeout(secs(2), cloud.lock("job").acquire()).await.unwrap().unwrap().token(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_holder_gives_up_before_a_rival_has_waited_out_the_holders_lease() {
    let cloud = memory().await;
    let store = Store::new(&cloud);
    let held = cloud.lock("job").registry(store.clone()).acquire().await.unwrap();
    let (began, mut rival) = (Instant::now(), cloud.lock("job").lease_duration(secs(1)));
    store.set(Condition::Frozen);
    let (lost_after, taken) = tokio::join!(
        async {
            held.lost().await;
            began.elapsed().as_secs()
        },
        rival.acquire()
    );
    assert_eq!((lost_after, began.elapsed().as_secs()), (54, 60));

    store.set(Condition::Well);
    held.release().await.unwrap();
    sleep(secs(100)).await;
    assert!(taken.unwrap().is_held(), "the former holder's release took it away");
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_answer_is_lost_does_not_lose_the_lock() {
    let cloud = memory().await;
    let store = Store::new(&cloud);
    let mut lock = cloud.lock("job").registry(store.clone());
    store.set(Condition::LosingAnswers);
    assert_says(lock.try_acquire().await.unwrap_err(), &["cannot take the lock \"job\""]);
    store.set(Condition::Well);
    let held = lock.try_acquire().await.unwrap().unwrap();
    store.set(Condition::LosingAnswers);
    sleep(secs(30)).await;
    store.set(Condition::Well);
    sleep(secs(300)).await;
    assert!(held.is_held());
}

#[tokio::test(start_paused = true)]
async fn a_record_of_a_newer_release_is_left_alone() {
    let cloud = memory().await;
    cloud.kv().put("cloudbridge/lock/job", "v2:{}").await.unwrap();
    let error = cloud.lock("job").acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert_says(error, &["\"job\"", "upgrade"]);
}
