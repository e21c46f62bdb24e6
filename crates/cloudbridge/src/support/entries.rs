//! The results of a call that carries several entries.

use crate::{Error, ErrorKind, Result};

/// One result for each of `entries`, also when the call failed as a whole.
pub(crate) fn per_entry<T>(entries: usize, results: Result<Vec<Result<T>>>) -> Vec<Result<T>> {
    let error = match results {
        Ok(results) if results.len() == entries => return results,
        Ok(results) => Error::new(
            ErrorKind::Other,
            format!("the driver gave {} results for {entries} entries", results.len()),
        ),
        Err(error) => error,
    };
    (0..entries).map(|_| Err(error.clone())).collect()
}
