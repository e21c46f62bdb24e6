//! A message's attempts, which travel in a header of its copies.
//!
//! Other consumers pass that header on, also through a redrive, after which the message must start
//! afresh. So the header counts only as far as the rest of the message agrees with it.

use cloudbridge_core::queue::Attempts;
use lapin::BasicProperties;
use lapin::types::AMQPValue;

use super::{SENT_AT, babelqueue, header, value};
use crate::declaration::text;

/// The failures, the solo runs and the message's [`SENT_AT`], with spaces between them.
pub(super) const RUNS: &str = "x-cloudbridge-v1-runs";

pub(super) fn read(properties: &BasicProperties, body: &[u8]) -> Attempts {
    let stored = || {
        let text = value::as_text(header(properties, RUNS)?);
        let mut fields = text.split(' ');
        let (failures, solo_runs) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        // Every send gives a message a new time.
        fields.next()?.parse().ok().filter(|time: &u64| *time == sent_at(properties))?;
        // BabelQueue's SDKs redrive an envelope by setting its own count to 0.
        let most = babelqueue::failures(properties, body).unwrap_or(u32::MAX);
        Some(Attempts::new(most.min(failures), solo_runs))
    };
    stored().unwrap_or_default()
}

/// The header for a copy of the message that has these properties. `None` if it needs none.
pub(super) fn to_header(attempts: Attempts, properties: &BasicProperties) -> Option<AMQPValue> {
    let Attempts { failures, solo_runs, .. } = attempts;
    (attempts != Attempts::default())
        .then(|| text(&format!("{failures} {solo_runs} {}", sent_at(properties))))
}

fn sent_at(properties: &BasicProperties) -> u64 {
    header(properties, SENT_AT).and_then(value::number).unwrap_or(0)
}
