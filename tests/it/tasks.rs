//! Applications spawn these calls, so their futures must stay `Send`. No signature says so.

use cloudbridge::memory::MemoryOutbox;
use cloudbridge::prelude::*;
use futures_util::TryStreamExt;

use crate::support::*;

async fn spawned<F: Future<Output = cloudbridge::Result<()>> + Send + 'static>(
    calls: impl FnOnce(Cloud) -> F,
) {
    let cloud = tokio::spawn(builder().build()).await.unwrap().unwrap();
    tokio::spawn(calls(cloud)).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn queues_and_listeners_work_in_a_task() {
    spawned(async |cloud| {
        let (queue, other) = (cloud.queue("q"), cloud.queue("other"));
        queue.create().await?;
        queue.send("1").await?;
        queue.send_batch(["2"]).await.remove(0)?;
        queue.publish(Message::from("3")).await?;
        let refuse = async || Err::<(), _>(permanent("no"));
        cloud.listeners().listen("q", options(), refuse).run_until_empty().await?;
        assert_eq!(queue.redrive().await?.run().await?.count, 3);
        assert_eq!(queue.move_to(&other).run().await?.count, 3);
        assert_eq!(other.stats().await?.ready, Some(3));
        other.purge().await?;
        other.send("4").await?;
        assert_eq!(other.stats().await?.ready, Some(1));
        other.delete().await?;
        assert_eq!(cloud.queue_names().await?, ["q", "q.dlq"]);
        Ok(())
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn keys_locks_objects_and_streams_work_in_a_task() {
    spawned(async |cloud| {
        cloud.kv().put_json("k", &7).await?;
        assert_eq!(cloud.kv().get_json("k").await?, Some(7));
        cloud.lock("l").acquire().await?.release().await?;

        let object = cloud.object("memory://b/k")?;
        assert_eq!(object.put("abc").await?.size, 3);
        assert_eq!(object.text().await?, "abc");
        object.delete().await?;

        let stream = cloud.stream("s");
        stream.put("key", "1").await?;
        assert_eq!(stream.group("g").status().await?.len(), stream.shards().await?.len());

        let outbox = cloud.outbox().store(MemoryOutbox::new());
        assert_eq!(outbox.relay().drain(0).await?.published, 0);
        Ok(())
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn listings_outlive_their_clients() {
    let cloud = memory().await;
    cloud.kv().put("k", "v").await.unwrap();
    cloud.queue("q").send("m").await.unwrap();
    let keys = tokio::spawn(cloud.kv().list("k").try_collect::<Vec<_>>());
    let messages = tokio::spawn(cloud.queue("q").peek(9).try_collect::<Vec<_>>());
    assert_eq!(keys.await.unwrap().unwrap()[0].value, "v");
    assert_eq!(messages.await.unwrap().unwrap()[0].message.body(), "m");
}
