//! The header in which a copy carries its message's attempts.

use std::time::SystemTime;

use cloudbridge_core::clock;
use cloudbridge_core::queue::{Attempts, Stored};
use serde::Deserialize;

use super::headers::CARRIED_ATTEMPTS;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Note {
    failures: u32,
    solo_runs: u32,
    id: String,
    sent_at: Option<u64>,
    queue: String,
}

/// The header's value. `id` and `sent_at` are the original's.
pub(crate) fn write_attempts(
    attempts: Attempts,
    id: &str,
    sent_at: Option<SystemTime>,
    queue: &str,
) -> String {
    let note = serde_json::json!({
        "failures": attempts.failures,
        "soloRuns": attempts.solo_runs,
        "id": id,
        "sentAt": sent_at.map(clock::epoch_millis),
        "queue": queue,
    });
    note.to_string()
}

/// Gives a copy its original's id and time of sending, and returns its attempts. A header that
/// names another queue was forwarded by a consumer that does not know it, and means nothing here.
pub(crate) fn read_attempts(stored: &mut Stored, queue: &str) -> Option<Attempts> {
    let note = serde_json::from_str::<Note>(stored.message.header(CARRIED_ATTEMPTS)?).ok();
    let note = note.filter(|note| note.queue == queue)?;
    (stored.id, stored.sent_at) = (note.id, note.sent_at.map(clock::from_epoch_millis));
    Some(Attempts::new(note.failures, note.solo_runs))
}
