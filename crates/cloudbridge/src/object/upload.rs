//! An upload in parts. It runs as a task, so that it can be aborted after its writer is dropped.

use std::sync::Arc;

use cloudbridge_core::object::{Part, Upload, WriteOptions};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::sync::mpsc;

use super::Object;
use super::store::Store;
use crate::{Result, guard};

/// Further parts wait while this much is on its way.
const FLYING_BYTES: usize = 30 << 20;

pub(super) struct Piece {
    pub(super) part: Part,
    pub(super) is_last: bool,
}

/// Returns the ETag, or `None` if the writer gave up.
pub(super) async fn run(
    object: Object,
    store: Store,
    options: WriteOptions,
    mut pieces: mpsc::Receiver<Piece>,
) -> Result<Option<String>> {
    let upload = store.call(0, || store.driver.begin(object.at(), &options)).await?;
    let outcome = send(&store, &upload, &options, &mut pieces).await;
    if !matches!(outcome, Ok(Some(_)))
        && let Err(error) = store.call(0, || upload.abort()).await
    {
        let url = object.url();
        tracing::warn!("an unfinished upload to {url:?} may still take up space: {error:#}");
        return outcome.and(Err(error));
    }
    outcome
}

async fn send(
    store: &Store,
    upload: &Arc<dyn Upload>,
    options: &WriteOptions,
    pieces: &mut mpsc::Receiver<Piece>,
) -> Result<Option<String>> {
    let room = if store.driver.capabilities().parallel_parts { FLYING_BYTES } else { 1 };
    let (mut flying, mut receipts) = (FuturesOrdered::new(), Vec::new());
    let mut part_bytes = 0;
    let last = loop {
        tokio::select! {
            Some(sent) = flying.next() => match guard::joined(sent) {
                Ok(receipt) => receipts.push(receipt),
                Err(error) => break Err(error),
            },
            piece = pieces.recv(), if flying.len() * part_bytes < room => match piece {
                Some(Piece { part, is_last: false }) => {
                    part_bytes = part.bytes.len();
                    let (store, upload) = (store.clone(), upload.clone());
                    flying.push_back(tokio::spawn(async move {
                        store.call(part.bytes.len() as u64, || upload.part(part.clone())).await
                    }));
                }
                last => break Ok(last),
            },
        }
    };
    // Also after a failure, since a part that landed after the abort would be kept.
    let others: Vec<_> = flying.collect().await;
    let Some(Piece { part, .. }) = last? else { return Ok(None) };
    for sent in others {
        receipts.push(guard::joined(sent)?);
    }
    let finish = || upload.finish(receipts.clone(), part.clone());
    store.commit(options, part.bytes.len() as u64, finish).await.map(Some)
}
