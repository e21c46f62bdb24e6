//! Puts records, and keeps those of each key in order.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use cloudbridge_core::stream::{MAX_KEY_CHARS, NewRecord, RecordId, Stream};

use super::{Endpoint, Open};
use crate::link::Supervised;
use crate::send::sender::{BatchLimits, Producer, behind_a_failure};
use crate::{Bytes, Error, ErrorKind, Result};

#[derive(Clone)]
pub(super) struct Outgoing {
    record: NewRecord,
    /// The sender keeps its key in order, which needs a driver that keeps order within a request.
    is_grouped: bool,
}

pub(super) struct StreamProducer(pub(super) Arc<Supervised<dyn Stream>>);

impl Producer for StreamProducer {
    type Item = Outgoing;
    type Id = RecordId;

    fn limits(&self) -> BatchLimits {
        let limits = self.0.limits();
        BatchLimits {
            max_batch: limits.max_put_batch,
            max_bytes: limits.max_put_bytes,
            parallel: limits.parallel_puts,
        }
    }

    fn size(&self, item: &Outgoing) -> usize {
        item.record.size()
    }

    fn group(item: &Outgoing) -> Option<&str> {
        item.is_grouped.then_some(&item.record.key)
    }

    async fn send(&self, batch: Vec<Outgoing>) -> Vec<Result<RecordId>> {
        self.0.put(batch.into_iter().map(|item| item.record).collect()).await
    }
}

pub(super) fn records<K: Into<String>, B: Into<Bytes>>(
    pairs: impl IntoIterator<Item = (K, B)>,
) -> Vec<NewRecord> {
    pairs.into_iter().map(|(key, body)| NewRecord::new(key, body)).collect()
}

pub(super) async fn put(
    endpoint: &Endpoint,
    records: Vec<NewRecord>,
    keeps_order: bool,
) -> Vec<Result<RecordId>> {
    let once = || async {
        let open = endpoint.open().await?;
        Ok(match keeps_order && !open.driver.limits().ordered_puts {
            true => in_rounds(&open, &records).await,
            false => together(&open, records.iter().collect(), keeps_order).await,
        })
    };
    let span = endpoint.probe.send_span(records.len());
    let results = endpoint.send(records.len(), once).await;
    endpoint.probe.sent(&span, &results);
    results.into_iter().map(|result| result.map_err(endpoint.failed_to("put to"))).collect()
}

pub(super) fn check(open: &Open, key: &str, body_bytes: usize) -> Result<()> {
    if key.is_empty() || key.chars().nth(MAX_KEY_CHARS).is_some() {
        let problem = format!("a partition key has 1 to {MAX_KEY_CHARS} characters");
        return Err(Error::new(ErrorKind::InvalidInput, problem));
    }
    let (size, limit) =
        (body_bytes.saturating_add(key.len()), open.driver.limits().max_record_bytes);
    if size > limit {
        let problem = format!("the record has {size} bytes with its key, and the limit is {limit}");
        return Err(Error::new(ErrorKind::TooLarge, problem));
    }
    Ok(())
}

async fn together(
    open: &Open,
    records: Vec<&NewRecord>,
    is_grouped: bool,
) -> Vec<Result<RecordId>> {
    let mut sending = open.sender.begin(records.len(), is_grouped);
    for record in records {
        let checked = check(open, &record.key, record.body.len());
        let item = checked.map(|()| Outgoing { record: record.clone(), is_grouped });
        sending.add(Some(&record.key), item).await;
    }
    sending.finish().await
}

/// First the first record of each key, then the second of each, and so on.
async fn in_rounds(open: &Open, records: &[NewRecord]) -> Vec<Result<RecordId>> {
    let (mut rounds, mut counts) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for (index, record) in records.iter().enumerate() {
        let round = counts.entry(&record.key).or_insert(0);
        rounds.resize_with(rounds.len().max(*round + 1), Vec::new);
        rounds[*round].push(index);
        *round += 1;
    }
    let (mut results, mut broken) = (vec![None; records.len()], HashSet::new());
    for mut round in rounds {
        round.retain(|index| !broken.contains(&records[*index].key));
        let batch = round.iter().map(|index| &records[*index]).collect();
        for (index, result) in round.iter().zip(together(open, batch, false).await) {
            broken.extend(result.is_err().then_some(&records[*index].key));
            results[*index] = Some(result);
        }
    }
    results.into_iter().map(|result| result.unwrap_or_else(|| Err(behind_a_failure()))).collect()
}
