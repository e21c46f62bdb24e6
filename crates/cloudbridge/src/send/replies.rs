//! The results of one call, whose items may leave in several requests.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::oneshot;

use crate::support::lock;
use crate::{Error, ErrorKind, Result};

type Results<T> = Vec<Option<Result<T>>>;

/// Each item of the call holds this. The caller is answered once the last has let go of it.
pub(super) struct Replies<T> {
    results: Mutex<Results<T>>,
    /// The groups in which an item has failed. `None` if the call keeps no order.
    broken_groups: Option<Mutex<HashSet<String>>>,
    caller: Option<oneshot::Sender<Results<T>>>,
}

pub(super) struct Answer<T>(oneshot::Receiver<Results<T>>);

impl<T> Replies<T> {
    pub(super) fn new(count: usize, keeps_order: bool) -> (Arc<Self>, Answer<T>) {
        let (caller, answer) = oneshot::channel();
        let results = Mutex::new(Vec::from_iter((0..count).map(|_| None)));
        let broken_groups = keeps_order.then(Mutex::default);
        (Arc::new(Self { results, broken_groups, caller: Some(caller) }), Answer(answer))
    }

    /// An error breaks `group`.
    pub(super) fn set(&self, place: usize, group: Option<&str>, result: Result<T>) {
        if let (Err(_), Some(broken), Some(group)) = (&result, &self.broken_groups, group) {
            lock(broken).insert(group.to_owned());
        }
        if let Some(slot) = lock(&self.results).get_mut(place) {
            *slot = Some(result);
        }
    }

    pub(super) fn has_broken(&self, group: Option<&str>) -> bool {
        let broken = self.broken_groups.as_ref().zip(group);
        broken.is_some_and(|(broken, group)| lock(broken).contains(group))
    }
}

impl<T> Drop for Replies<T> {
    fn drop(&mut self) {
        let results = self.results.get_mut().unwrap_or_else(PoisonError::into_inner);
        let unread = self.caller.take().and_then(|it| it.send(std::mem::take(results)).err());
        for error in unread.into_iter().flatten().flatten().filter_map(Result::err) {
            tracing::warn!("a send failed after its caller stopped waiting: {error:#}");
        }
    }
}

impl<T> Answer<T> {
    pub(super) async fn wait(self) -> Vec<Result<T>> {
        let abandoned =
            || Error::new(ErrorKind::Other, "the runtime shut down, so the outcome is unknown");
        let results = self.0.await.unwrap_or_default().into_iter();
        results.map(|result| result.unwrap_or_else(|| Err(abandoned()))).collect()
    }
}
