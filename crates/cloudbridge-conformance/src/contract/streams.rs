//! Puts through the client, and reads through the driver.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use cloudbridge::driver::stream::{MAX_KEY_CHARS, Read, Record, StreamSpec};
use cloudbridge::stream::{CreateOptions, RecordId, StartPosition};
use cloudbridge::{Bytes, ErrorKind, StreamClient};

use super::raw::numbered;
use crate::rig::{Rig, kind_of, same};

crate::cases!("stream":
    any_key_and_body_come_back,
    each_key_keeps_its_shard_and_its_order,
    a_record_over_a_limit_fails_with_its_followers,
    reading_begins_at_each_kind_of_position,
    a_split_and_a_merge_name_their_parents,
    a_stream_is_created_listed_and_deleted,
);

/// What a shard has from `start`, read `max` at a time, and whether it has ended.
async fn read(
    rig: &Rig,
    (stream, shard): (&StreamClient, &str),
    start: StartPosition,
    max: usize,
) -> Result<(Vec<Record>, bool)> {
    let driver = rig.cloud.drivers().streams().await?.open(&StreamSpec::new(stream.name())).await?;
    let (mut read, mut records) = (Read::new(shard, start, max), Vec::new());
    loop {
        let page = driver.read(read.clone()).await?;
        ensure!(page.items.len() <= max, "a read of {max} returned {}", page.items.len());
        ensure!(!page.has_gap, "a read claims that records are missing");
        read.advance(&page);
        records.extend(page.items);
        if page.is_caught_up {
            return Ok((records, page.next.is_none()));
        }
        tokio::time::sleep(driver.limits().read_interval).await;
    }
}

async fn put<B: Into<Bytes>>(
    stream: &StreamClient,
    records: impl IntoIterator<Item = (String, B)>,
) -> Result<Vec<RecordId>> {
    Ok(stream.put_batch(records).await.into_iter().collect::<Result<_, _>>()?)
}

fn bodies(records: &[Record]) -> Vec<String> {
    records.iter().map(|record| String::from_utf8_lossy(&record.content.body).into()).collect()
}

async fn any_key_and_body_come_back(rig: &Rig) -> Result<()> {
    let stream = rig.stream(1).await?;
    let keys = ["key", " KEY ", "ключ🔑 '\"\\/", &"é".repeat(MAX_KEY_CHARS)];
    let bodies = [vec![], (0..=255).collect(), "значение".into(), vec![0xff; 300 << 10]];
    let mut expected = Vec::new();
    for (key, body) in keys.into_iter().zip(bodies.map(Bytes::from)) {
        expected.push((stream.put(key, body.clone()).await?.position, key.to_owned(), body));
    }
    let shard = stream.shards().await?.remove(0).id;
    let (records, _) = read(rig, (&stream, &shard), StartPosition::Earliest, 100).await?;
    let found = records.into_iter().map(|it| (it.position, it.content.key, it.content.body));
    same("the records", found.collect(), expected)
}

async fn each_key_keeps_its_shard_and_its_order(rig: &Rig) -> Result<()> {
    let stream = rig.stream(3).await?;
    let ids = put(&stream, (0..1200).map(|n| (format!("key-{}", n % 60), n.to_string()))).await?;
    let (mut by_key, mut homes) = (BTreeMap::<_, Vec<usize>>::new(), BTreeSet::new());
    for shard in stream.shards().await? {
        let (records, _) = read(rig, (&stream, &shard.id), StartPosition::Earliest, 250).await?;
        ensure!(!records.is_empty(), "none of 60 keys went to {}", shard.id);
        ensure!(records.is_sorted_by(|a, b| a.position < b.position), "positions do not grow");
        for (record, body) in records.iter().zip(bodies(&records)) {
            let (number, id) = (body.parse()?, RecordId::new(&*shard.id, record.position.clone()));
            same("the id that its put returned", ids.get(number), Some(&id))?;
            by_key.entry(record.content.key.clone()).or_default().push(number);
            homes.insert((record.content.key.clone(), shard.id.clone()));
        }
    }
    same("the pairs of key and shard", homes.len(), 60)?;
    ensure!(by_key.values().all(|numbers| numbers.is_sorted()), "a key is out of order");
    same("the records", by_key.values().map(Vec::len).sum(), 1200)
}

async fn a_record_over_a_limit_fails_with_its_followers(rig: &Rig) -> Result<()> {
    let stream = rig.stream(1).await?;
    let driver = rig.cloud.drivers().streams().await?.open(&StreamSpec::new(stream.name())).await?;
    let (huge, long) =
        ("x".repeat(driver.limits().max_record_bytes), "k".repeat(MAX_KEY_CHARS + 1));
    let batch = [("a", "1"), ("a", &huge), ("a", "3"), ("b", "4"), ("", "5"), (&long, "6")];
    let results = stream.put_batch(batch.map(|(key, body)| (key, body.to_owned()))).await;
    let (large, behind, invalid) =
        (Some(ErrorKind::TooLarge), Some(ErrorKind::Conflict), Some(ErrorKind::InvalidInput));
    let expected = vec![None, large, behind, None, invalid, invalid];
    same("the errors", results.iter().map(kind_of).collect(), expected)
}

async fn reading_begins_at_each_kind_of_position(rig: &Rig) -> Result<()> {
    let (stream, numbers) = (rig.stream(1).await?, numbered(6));
    let of_one_key = |range: std::ops::Range<usize>| {
        numbers[range].iter().map(|body| ("key".to_owned(), body.clone())).collect::<Vec<_>>()
    };
    let ids = put(&stream, of_one_key(0..4)).await?;
    let driver = rig.cloud.drivers().streams().await?.open(&StreamSpec::new(stream.name())).await?;
    let between = driver.present().await?;
    let last = put(&stream, of_one_key(4..6)).await?.remove(1);
    for (start, first) in [
        (StartPosition::Earliest, 0),
        (StartPosition::At(ids[1].position.clone()), 1),
        (StartPosition::After(ids[1].position.clone()), 2),
        (StartPosition::Since(between), 4),
        (StartPosition::After(last.position), 6),
        (StartPosition::Since(driver.present().await?), 6),
    ] {
        let (records, has_ended) = read(rig, (&stream, &last.shard), start.clone(), 2).await?;
        same(
            &format!("from {start}"),
            (&bodies(&records)[..], has_ended),
            (&numbers[first..], false),
        )?;
    }
    Ok(())
}

async fn a_split_and_a_merge_name_their_parents(rig: &Rig) -> Result<()> {
    let stream = rig.stream(1).await?;
    let batch = || numbered(40).into_iter().map(|number| (number.clone(), number));
    let root = put(&stream, batch()).await?.remove(0).shard;
    stream.split(&root).await?;
    same("a second split", kind_of(&stream.split(&root).await), Some(ErrorKind::InvalidInput))?;
    let children = BTreeSet::from_iter(put(&stream, batch()).await?.into_iter().map(|id| id.shard));
    let children = Vec::from_iter(children.iter().map(|id| id.to_string()));
    same("the children that get records", children.len(), 2)?;
    stream.merge(&children[1], &children[0]).await?;
    let heir = put(&stream, batch()).await?.remove(0).shard;

    let (mut shards, mut total) = (stream.shards().await?, 0);
    same("the shards", shards.len(), 4)?;
    for shard in &mut shards {
        let parents = match &shard.id {
            id if **id == *root => vec![],
            id if **id == *heir => children.clone(),
            _ => vec![root.to_string()],
        };
        shard.parents.sort_unstable();
        same("the parents", &shard.parents, &parents)?;
        let is_closed = *shard.id != *heir;
        same("whether it is listed as closed", shard.end.is_some(), is_closed)?;
        let (records, has_ended) =
            read(rig, (&stream, &shard.id), StartPosition::Earliest, 30).await?;
        same("whether reading ends", has_ended, is_closed)?;
        let last = records.last().context("a shard has no record")?.position.clone();
        ensure!(
            shard.end.as_ref().is_none_or(|end| *end >= last.sequence),
            "a record is past the end"
        );
        let (rest, has_ended) =
            read(rig, (&stream, &shard.id), StartPosition::After(last), 30).await?;
        same("after the last record", (rest.len(), has_ended), (0, is_closed))?;
        total += records.len();
    }
    same("the records", total, 120)
}

async fn a_stream_is_created_listed_and_deleted(rig: &Rig) -> Result<()> {
    let stream = rig.stream(2).await?;
    stream.create_with(CreateOptions::new().shards(5)).await?;
    same("the shards after a second creation", stream.shards().await?.len(), 2)?;
    let is_listed = async || {
        anyhow::Ok(rig.cloud.stream_names().await?.iter().any(|name| name == stream.name()))
    };
    ensure!(is_listed().await?, "it is not listed");
    stream.delete().await?;
    ensure!(!is_listed().await?, "it is still listed");
    same("a put", kind_of(&stream.put("key", "body").await), Some(ErrorKind::NotFound))?;
    same("its shards", kind_of(&stream.shards().await), Some(ErrorKind::NotFound))
}
