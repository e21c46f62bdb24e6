//! The engine only cuts streams into calls, so these cases reach the driver through it.

use std::ops::Range;

use anyhow::{Result, ensure};
use cloudbridge::driver::object::PART_BYTES;
use cloudbridge::object::{Object, ObjectEntry, WriteOptions, Written};
use cloudbridge::{Bytes, ErrorKind};
use futures_util::future::join_all;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::raw::sorted;
use crate::rig::{Rig, kind_of, same};

const CONFLICT: Option<ErrorKind> = Some(ErrorKind::Conflict);
const NOT_FOUND: Option<ErrorKind> = Some(ErrorKind::NotFound);
/// One that is written in a single call, and one that is written in parts.
const BOTH_SIZES: [usize; 2] = [100, PART_BYTES + 1];

crate::cases!("object":
    any_size_comes_back,
    a_missing_object_is_not_found,
    a_range_is_cut_at_the_end,
    keys_are_literal,
    odd_segments_are_kept_or_refused,
    metadata_comes_back_and_is_replaced,
    conditions_hold,
    conditions_hold_for_parts,
    one_of_racing_creators_wins,
    only_finish_commits,
    a_read_never_mixes_two_writes,
    a_listing_takes_its_prefix_literally,
    a_listing_passes_every_page,
);

/// Its period divides no part's size, so a part out of place shows.
fn pattern(size: usize, seed: usize) -> Bytes {
    let period = Vec::from_iter((seed..seed + 251).map(|number| number as u8));
    Bytes::from(period.repeat(size / period.len() + 1)).slice(..size)
}

async fn holds(object: &Object, expected: &[u8]) -> Result<()> {
    let found = object.bytes().await?;
    ensure!(found == expected, "{object:?} has {} bytes, not those written", found.len());
    Ok(())
}

async fn names(
    folder: &Object,
    listing: impl Stream<Item = cloudbridge::Result<ObjectEntry>>,
) -> Result<Vec<String>> {
    let name = |entry: ObjectEntry| entry.object.url().key().replacen(folder.url().key(), "", 1);
    Ok(sorted(listing.map_ok(name).try_collect().await?))
}

async fn any_size_comes_back(rig: &Rig) -> Result<()> {
    let folder = rig.folder().await?;
    for size in [0, 1, (1 << 20) + 1, PART_BYTES, 2 * PART_BYTES, 2 * PART_BYTES + 7] {
        let (object, body) = (folder.join(&format!("{size}.bin"))?, pattern(size, size));
        let mut writer = object.writer(WriteOptions::new()).await?;
        writer.write_all(&body).await?;
        let Written { size: written, etag, .. } = writer.finish().await?;
        same("the size written", written, size as u64)?;

        let (mut reader, mut found) = (object.reader().await?, Vec::new());
        reader.read_to_end(&mut found).await?;
        ensure!(found == body, "{size} bytes came back as {} others", found.len());
        let (info, listed) = (object.info().await?, object.list().try_next().await?);
        same("the reader", (reader.size(), reader.etag()), (size as u64, &etag))?;
        for info in [Some(info), listed.and_then(|entry| entry.info)] {
            let told = info.map(|info| (info.size, info.etag, info.modified.is_some()));
            same("the size, ETag and time", told, Some((size as u64, etag.clone(), true)))?;
        }
    }
    Ok(())
}

async fn a_missing_object_is_not_found(rig: &Rig) -> Result<()> {
    let object = rig.folder().await?.join("a")?;
    object.put("x").await?;
    ensure!(object.exists().await?, "it does not exist after a write");
    object.delete().await?;
    object.delete().await?;
    ensure!(!object.exists().await?, "it exists after a delete");
    same("its info", kind_of(&object.info().await), NOT_FOUND)?;
    same("its bytes", kind_of(&object.bytes().await), NOT_FOUND)?;
    same("a range", kind_of(&object.range(5..9).await), NOT_FOUND)
}

async fn a_range_is_cut_at_the_end(rig: &Rig) -> Result<()> {
    let (object, body) = (rig.folder().await?.join("a")?, pattern(3_000_000, 0));
    object.put(body.clone()).await?;
    let size = body.len();
    for Range { start, end } in
        [0..1, 7..7, 100..2_500_000, size - 1..size, size - 5..size + 5, size..size + 1]
    {
        let reader = object.range(start as u64..end as u64).await?;
        same("the whole size", reader.size(), size as u64)?;
        let found = reader.into_bytes().await?;
        ensure!(found == body[start..end.min(size)], "{start}..{end} gave {} bytes", found.len());
    }
    let beyond = object.range(2 * size as u64..).await?.into_bytes().await?;
    same("the bytes far past the end", beyond.len(), 0)
}

async fn keys_are_literal(rig: &Rig) -> Result<()> {
    let folder = rig.folder().await?;
    let all =
        ["a b", "a+b", "a%20b", "a%2Fb", "a/b", "q?x=1&y#z", "<'\">", "ключ 🔑", "v^1", " a "];
    for name in all {
        folder.join(name)?.put(name).await?;
    }
    for name in all {
        // By its URL as text, as another process would get it.
        holds(&rig.cloud.object(folder.join(name)?.url())?, name.as_bytes()).await?;
    }
    same("the listing", names(&folder, folder.list()).await?, sorted(all.map(Into::into).into()))
}

/// No store may take one of these for another key.
async fn odd_segments_are_kept_or_refused(rig: &Rig) -> Result<()> {
    let (folder, mut kept) = (rig.folder().await?, Vec::new());
    for name in ["a//b", "c/", "d/./e", "f\\g", "h."] {
        let object = rig.cloud.object(format!("{}{name}", folder.url()))?;
        match object.put(name).await {
            Err(error) if error.kind() == ErrorKind::InvalidInput => continue,
            written => written?,
        };
        holds(&object, name.as_bytes()).await?;
        kept.push(name.to_owned());
    }
    same("the listing", names(&folder, folder.list()).await?, kept)
}

async fn metadata_comes_back_and_is_replaced(rig: &Rig) -> Result<()> {
    let folder = rig.folder().await?;
    let options = (WriteOptions::new().content_type("text/csv").content_language("en-GB"))
        .cache_control("max-age=60")
        .content_disposition("attachment; filename=\"a b.csv\"")
        .content_encoding("br")
        .metadata("Order_1", "A & b=\"c\"")
        .metadata("order2", "%41");
    for size in BOTH_SIZES {
        let (object, body) = (folder.join(&size.to_string())?, pattern(size, 0));
        object.put_with(body.clone(), options.clone()).await?;
        same("the metadata", &object.info().await?.metadata, &options.metadata)?;
        holds(&object, &body).await?;
        object.put("x").await?;
        let left = object.info().await?.metadata;
        same("what a plain write leaves", (left.user.len(), left.cache_control), (0, None))?;
    }
    Ok(())
}

async fn conditions_hold(rig: &Rig) -> Result<()> {
    conditions_hold_at(rig, BOTH_SIZES[0]).await
}

async fn conditions_hold_for_parts(rig: &Rig) -> Result<()> {
    conditions_hold_at(rig, BOTH_SIZES[1]).await
}

async fn conditions_hold_at(rig: &Rig, size: usize) -> Result<()> {
    let object = rig.folder().await?.join("a")?;
    let put = async |seed, options| object.put_with(pattern(size, seed), options).await;
    let first = put(1, WriteOptions::new().if_absent()).await?.etag;
    same("a second creation", kind_of(&put(2, WriteOptions::new().if_absent()).await), CONFLICT)?;
    let second = put(3, WriteOptions::new().if_match(&first)).await?.etag;
    same("an old ETag", kind_of(&put(4, WriteOptions::new().if_match(&first)).await), CONFLICT)?;
    holds(&object, &pattern(size, 3)).await?;
    object.delete().await?;
    let gone = put(5, WriteOptions::new().if_match(second)).await;
    same("the ETag of what is gone", kind_of(&gone), CONFLICT)?;
    ensure!(!object.exists().await?, "a refused write has left an object");
    Ok(())
}

async fn one_of_racing_creators_wins(rig: &Rig) -> Result<()> {
    let object = rig.folder().await?.join("a")?;
    let create = |racer: u8| object.put_with(vec![racer], WriteOptions::new().if_absent());
    let results = join_all((0..8).map(create)).await;
    same("the refusals", results.iter().filter(|it| kind_of(it) == CONFLICT).count(), 7)?;
    let winner = (0..).zip(&results).filter(|(_, result)| result.is_ok()).map(|(racer, _)| racer);
    holds(&object, &Vec::from_iter(winner)).await
}

async fn only_finish_commits(rig: &Rig) -> Result<()> {
    let folder = rig.folder().await?;
    let (old, new) = (folder.join("old")?, folder.join("new")?);
    old.put("old").await?;
    for object in [&old, &new] {
        let mut writer = object.writer(WriteOptions::new()).await?;
        writer.write_all(&pattern(12 << 20, 0)).await?;
        writer.shutdown().await?;
        same("the listing meanwhile", names(&folder, folder.list()).await?, vec!["old".into()])?;
        writer.abort().await?;
    }
    ensure!(!new.exists().await?, "an aborted write has left an object");
    holds(&old, b"old").await
}

async fn a_read_never_mixes_two_writes(rig: &Rig) -> Result<()> {
    let (object, first) = (rig.folder().await?.join("a")?, pattern(2 << 20, 1));
    object.put(first.clone()).await?;
    let reader = object.reader().await?;
    object.put(pattern(first.len(), 2)).await?;
    match reader.into_bytes().await {
        Ok(found) => ensure!(found == first, "it has bytes of the second write"),
        failed => same("the read", kind_of(&failed), CONFLICT)?,
    }
    Ok(())
}

async fn a_listing_takes_its_prefix_literally(rig: &Rig) -> Result<()> {
    let folder = rig.folder().await?;
    for name in ["a/1", "a/b/2", "a/b/3", "a+ &", "ab", "b"] {
        folder.join(name)?.put("x").await?;
    }
    for (prefix, all, children) in [
        ("", "a+ &,a/1,a/b/2,a/b/3,ab,b", "a+ &,a/,ab,b"),
        ("a", "a+ &,a/1,a/b/2,a/b/3,ab", "a+ &,a/,ab"),
        ("a/", "a/1,a/b/2,a/b/3", "a/1,a/b/"),
        ("a+ ", "a+ &", "a+ &"),
        ("c/", "", ""),
    ] {
        let at = folder.join(prefix)?;
        same(&format!("all of {at:?}"), &*names(&folder, at.list()).await?.join(","), all)?;
        same(&format!("{at:?}"), &*names(&folder, at.children()).await?.join(","), children)?;
    }
    let entries: Vec<_> = folder.children().try_collect().await?;
    let is_told_apart =
        |entry: &ObjectEntry| entry.info.is_none() == entry.object.url().is_prefix();
    ensure!(entries.iter().all(is_told_apart), "only a folder may lack its info: {entries:?}");
    Ok(())
}

async fn a_listing_passes_every_page(rig: &Rig) -> Result<()> {
    let folder = &rig.folder().await?;
    let all = Vec::from_iter((0..1010).map(|number| format!("{number:04}")));
    let put = |name: String| async move { folder.join(&name)?.put("x").await.map(drop) };
    stream::iter(all.clone()).map(Ok).try_for_each_concurrent(16, put).await?;
    same("the listing", &names(folder, folder.list()).await?, &all)?;
    same("the children", &names(folder, folder.children()).await?, &all)
}
