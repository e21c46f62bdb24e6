//! An upload in parts. It runs as a task, so that it can be aborted after its writer is dropped.

use cloudbridge_core::object::{Commit, Part, Upload, WriteOptions};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::mpsc;

use super::{Object, Store};
use crate::link::Supervised;
use crate::{CancellationToken, Result, support};

/// Further parts wait while this much is on its way.
const FLYING_BYTES: usize = 30 << 20;

/// Returns `None` if the writer gave up.
pub(super) async fn run(
    object: Object,
    store: Store,
    options: WriteOptions,
    mut parts: mpsc::Receiver<Part>,
    abandoned: CancellationToken,
) -> Result<Option<Commit>> {
    let upload = store.begin(object.at(), &options).await?;
    let outcome = send(&store, &upload, &options, &mut parts, &abandoned).await;
    if !matches!(outcome, Ok(Some(_)))
        && let Err(error) = upload.abort().await
    {
        let url = object.url();
        tracing::warn!("an unfinished upload to {url:?} may still take up space: {error:#}");
        return outcome.and(Err(error));
    }
    outcome
}

async fn send(
    store: &Store,
    upload: &Supervised<dyn Upload>,
    options: &WriteOptions,
    parts: &mut mpsc::Receiver<Part>,
    abandoned: &CancellationToken,
) -> Result<Option<Commit>> {
    let room = if store.capabilities().parallel_parts { FLYING_BYTES } else { 1 };
    let (mut flying, mut receipts) = (FuturesOrdered::new(), Vec::new());
    let mut part_bytes = 0;
    let is_whole = loop {
        tokio::select! {
            Some(sent) = flying.next() => match support::joined(sent) {
                Ok(receipt) => receipts.push(receipt),
                Err(error) => break Err(error),
            },
            part = parts.recv(), if flying.len() * part_bytes < room => {
                let Some(part) = part else { break Ok(false) };
                let (upload, is_last) = (upload.clone(), part.is_last);
                part_bytes = part.bytes.len();
                flying.push_back(tokio::spawn(async move { upload.part(part).await }));
                if is_last {
                    break Ok(true);
                }
            },
        }
    };
    // Also after a failure, since a part that landed after the abort would be kept.
    let others: Vec<_> = flying.collect().await;
    if !is_whole? || abandoned.is_cancelled() {
        return Ok(None);
    }
    for sent in others {
        receipts.push(support::joined(sent)?);
    }
    upload.finish(receipts, options, part_bytes as u64).await.map(Some)
}
