//! Keeps a message without a delay due when the server's clock is set back, or when a standby with
//! a slower clock takes over.

use std::time::Duration;

use super::rhythm::Rhythm;
use crate::database::Database;

/// The runs then have the order of their numbers. They count as newly written, so that bookmarks do
/// not hide them.
const MAKE_DUE: &str = "UPDATE cloudbridge_runs
    SET at = now(), writer = DEFAULT
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM cloudbridge_runs
        WHERE queue = (SELECT id FROM cloudbridge_queues WHERE name = $1)
            AND kind IN ('offer', 'notice') AND at > now() + interval '1 s' AND is_immediate
        FOR UPDATE SKIP LOCKED))
    RETURNING true";

pub(super) struct SkewCheck(Rhythm);

impl SkewCheck {
    pub(super) fn new() -> Self {
        // A check reads every run that is not due yet.
        Self(Rhythm::new(Duration::from_secs(5), 100))
    }

    /// Returns whether it has made any message due.
    pub(super) async fn run_if_due(&self, database: &Database, queue: &str) -> bool {
        let Some(_turn) = self.0.turn() else { return false };
        match database.rows(sqlx::query(MAKE_DUE).bind(queue)).await {
            Ok(changed) => !changed.is_empty(),
            Err(error) => {
                tracing::warn!("cannot look for messages that a fast clock has hidden: {error}");
                false
            }
        }
    }
}
