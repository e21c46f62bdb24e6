//! One statement for a run of consecutive ids is much cheaper than one for each row.

/// The first and last id of each run, in ascending order.
pub(crate) fn runs(mut ids: Vec<i64>) -> Vec<(i64, i64)> {
    ids.sort_unstable();
    ids.chunk_by(|id, next| adjoin(*id, *next)).map(|run| (run[0], run[run.len() - 1])).collect()
}

pub(crate) fn adjoin(id: i64, next: i64) -> bool {
    id.checked_add(1) == Some(next)
}
