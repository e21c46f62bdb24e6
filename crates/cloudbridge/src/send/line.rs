//! The items that wait for a request. A group is in one request at a time, or requests could
//! overtake each other. Its later items step aside meanwhile, so that they hold up no other group.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::sender::BatchLimits;

pub(super) trait Item {
    fn size(&self) -> usize;

    fn group(&self) -> Option<&str>;
}

pub(super) struct Line<T> {
    limits: BatchLimits,
    items: VecDeque<T>,
    /// The groups that are in a request or have items aside.
    groups: HashMap<Arc<str>, Group<T>>,
    /// Those that have items aside and are in no request, in the order in which they were freed.
    freed: VecDeque<Arc<str>>,
    /// How many items those have.
    freed_items: usize,
    requests: u64,
}

struct Group<T> {
    /// The number of the request that it is in, or 0.
    request: u64,
    aside: VecDeque<T>,
}

pub(super) struct Batch<T> {
    pub(super) items: Vec<T>,
    /// To [`release`](Line::release) once the request has ended.
    pub(super) groups: Vec<Arc<str>>,
    bytes: usize,
}

impl<T: Item> Batch<T> {
    fn has_room(&self, item: &T, limits: &BatchLimits) -> bool {
        self.items.is_empty()
            || self.items.len() < limits.max_batch && self.bytes + item.size() <= limits.max_bytes
    }

    fn push(&mut self, item: T) {
        self.bytes += item.size();
        self.items.push(item);
    }
}

impl<T: Item> Line<T> {
    pub(super) fn new(limits: BatchLimits) -> Self {
        let (items, groups, freed) = Default::default();
        Self { limits, items, groups, freed, freed_items: 0, requests: 0 }
    }

    /// The most items that further requests could take now.
    pub(super) fn len(&self) -> usize {
        self.items.len() + self.freed_items
    }

    pub(super) fn extend(&mut self, items: impl IntoIterator<Item = T>) {
        self.items.extend(items);
    }

    /// Empty only if all that waits is behind a request that is under way.
    pub(super) fn take(&mut self) -> Batch<T> {
        self.requests += 1;
        let items = Vec::with_capacity(self.len().min(self.limits.max_batch));
        let mut batch = Batch { items, groups: Vec::new(), bytes: 0 };
        self.take_freed(&mut batch);
        while let Some(item) = self.items.pop_front_if(|item| batch.has_room(item, &self.limits)) {
            // With one request at a time, no group can overtake itself.
            if let Some(name) = item.group().filter(|_| self.limits.parallel > 1) {
                match self.groups.get_mut(name) {
                    Some(group) if group.request == self.requests && group.aside.is_empty() => {}
                    Some(group) => {
                        group.aside.push_back(item);
                        self.freed_items += usize::from(group.request == 0);
                        continue;
                    }
                    None => {
                        let group = Group { request: self.requests, aside: VecDeque::new() };
                        batch.groups.push(name.into());
                        self.groups.insert(name.into(), group);
                    }
                }
            }
            batch.push(item);
        }
        batch
    }

    fn take_freed(&mut self, batch: &mut Batch<T>) {
        while let Some(group) = self.freed.front().and_then(|name| self.groups.get_mut(name))
            && group.aside.front().is_some_and(|item| batch.has_room(item, &self.limits))
        {
            self.freed_items -= group.aside.len();
            group.request = self.requests;
            while let Some(item) = group.aside.pop_front_if(|it| batch.has_room(it, &self.limits)) {
                batch.push(item);
            }
            batch.groups.extend(self.freed.pop_front());
        }
    }

    pub(super) fn release(&mut self, groups: Vec<Arc<str>>) {
        for name in groups {
            match self.groups.get_mut(&name).filter(|group| !group.aside.is_empty()) {
                Some(group) => {
                    group.request = 0;
                    self.freed_items += group.aside.len();
                    self.freed.push_back(name);
                }
                None => drop(self.groups.remove(&name)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its group, its place in the order of sending, and its size.
    type Sent = (Option<&'static str>, usize, usize);

    impl Item for Sent {
        fn size(&self) -> usize {
            self.2
        }

        fn group(&self) -> Option<&str> {
            self.0
        }
    }

    #[test]
    fn each_group_is_in_one_request_and_in_order_and_holds_up_no_other() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut line = Line::new(BatchLimits { max_batch: 4, max_bytes: 9, parallel: 8 });
            let (mut waiting, mut out) = (Vec::new(), Vec::<Batch<Sent>>::new());
            for place in 0..400 {
                let group = [None, Some("a"), Some("a"), Some("b"), Some("c")][rng.usize(..5)];
                let item = (group, place, rng.usize(1..12).saturating_sub(rng.usize(..9)));
                waiting.push(item);
                line.extend([item]);
                if rng.u8(..3) == 0 && !out.is_empty() {
                    line.release(out.swap_remove(rng.usize(..out.len())).groups);
                }
                if rng.bool() {
                    continue;
                }
                let is_busy = |group: Option<&str>| {
                    group.is_some() && out.iter().flat_map(|it| &it.items).any(|it| it.0 == group)
                };
                let free = waiting.iter().filter(|item| !is_busy(item.0)).count();
                assert!(line.len() >= free);
                let batch = line.take();
                assert_eq!(batch.items.is_empty(), free == 0, "seed {seed}");
                assert!(batch.items.len() <= 4 && (batch.bytes <= 9 || batch.items.len() == 1));
                for item in &batch.items {
                    assert!(!is_busy(item.0));
                    let oldest = waiting.iter().position(|it| it.0 == item.0).unwrap();
                    assert_eq!(waiting.remove(oldest), *item, "seed {seed}");
                }
                if batch.items.is_empty() {
                    assert_eq!(line.len(), 0);
                } else {
                    out.push(batch);
                }
            }
        }
    }
}
