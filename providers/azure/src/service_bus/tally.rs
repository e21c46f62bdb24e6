//! Keeps deliveries and attempts in a session's state.
//!
//! Service Bus counts none when a session ends with its connection, so a message that kills the
//! process would be on its first delivery for ever. Each delivery is therefore written down before
//! it is handed over, and taken off again when the session is let go in good order.

use std::collections::BTreeMap;

use cloudbridge_core::queue::Attempts;
use serde_json::json;

/// Starts our state. The rest is a JSON object of deliveries by sequence number.
const V1: &[u8] = b"cloudbridge:v1:";
/// Here each value is `[deliveries, failures, solo runs]`. Release 0.1.0 takes this for another
/// program's state and leaves it alone, so it is written only while a message has attempts.
const V2: &[u8] = b"cloudbridge:v2:";

#[derive(Default)]
pub(super) struct Tally(BTreeMap<i64, Count>);

#[derive(Default)]
struct Count {
    ours: u32,
    /// What Service Bus has counted itself, as far as we know.
    theirs: u32,
    attempts: Attempts,
}

impl Count {
    fn has_attempts(&self) -> bool {
        self.attempts != Attempts::default()
    }
}

/// How a delivery has ended.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Removed,
    Counted,
    Uncounted,
}

impl Tally {
    /// `None` if the state is another program's, which must stay as it is.
    pub(super) fn read(state: &[u8]) -> Option<Self> {
        if state.is_empty() {
            return Some(Self::default());
        }
        let counts: BTreeMap<i64, [u32; 3]> = match state.strip_prefix(V1) {
            Some(json) => {
                let deliveries: BTreeMap<i64, u32> = serde_json::from_slice(json).ok()?;
                deliveries.into_iter().map(|(number, ours)| (number, [ours, 0, 0])).collect()
            }
            None => serde_json::from_slice(state.strip_prefix(V2)?).ok()?,
        };
        let count = |(number, [ours, failures, solo_runs]): (i64, [u32; 3])| {
            (number, Count { ours, theirs: 0, attempts: Attempts::new(failures, solo_runs) })
        };
        Some(Self(counts.into_iter().map(count).collect()))
    }

    /// `None` if Service Bus knows all that we do, so that no state is left behind.
    pub(super) fn state(&self) -> Option<Vec<u8>> {
        let is_v2 = self.0.values().any(Count::has_attempts);
        let value = |Count { ours, attempts, .. }: &Count| match is_v2 {
            true => json!([ours, attempts.failures, attempts.solo_runs]),
            false => json!(ours),
        };
        let ahead = self.0.iter().filter(|(_, it)| it.ours > it.theirs || it.has_attempts());
        let counts = BTreeMap::from_iter(ahead.map(|(number, count)| (number, value(count))));
        let (prefix, json) = (if is_v2 { V2 } else { V1 }, json!(counts).to_string());
        (!counts.is_empty()).then(|| [prefix, json.as_bytes()].concat())
    }

    /// A session delivers its oldest message first, so those before it are gone.
    pub(super) fn forget_before(&mut self, first: i64) {
        self.0.retain(|number, _| *number >= first);
    }

    /// Notes a delivery that Service Bus takes for the `nth`, and returns which it really is, with
    /// the message's attempts.
    pub(super) fn begin(&mut self, number: i64, nth: u32) -> (u32, Attempts) {
        let count = self.0.entry(number).or_default();
        (count.ours, count.theirs) = (nth.max(count.ours.saturating_add(1)), nth.saturating_sub(1));
        (count.ours, count.attempts)
    }

    pub(super) fn set_attempts(&mut self, number: i64, attempts: Attempts) {
        self.0.entry(number).and_modify(|count| count.attempts = attempts);
    }

    pub(super) fn end(&mut self, number: i64, ending: Ending) {
        match (self.0.get_mut(&number), ending) {
            (Some(count), Ending::Counted) => count.theirs += 1,
            (Some(count), Ending::Uncounted) => count.ours = count.ours.saturating_sub(1),
            _ => drop(self.0.remove(&number)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_version_is_written_only_while_a_message_has_attempts() {
        let text = |tally: &Tally| String::from_utf8(tally.state().unwrap()).unwrap();
        let mut tally = Tally::read(br#"cloudbridge:v1:{"7":2,"8":1}"#).unwrap();
        assert_eq!(tally.begin(7, 1), (3, Attempts::default()));
        tally.set_attempts(7, Attempts::new(2, 1));
        assert_eq!(text(&tally), r#"cloudbridge:v2:{"7":[3,2,1],"8":[1,0,0]}"#);

        let mut tally = Tally::read(text(&tally).as_bytes()).unwrap();
        assert_eq!(tally.begin(7, 1), (4, Attempts::new(2, 1)));
        tally.end(7, Ending::Removed);
        assert_eq!(text(&tally), r#"cloudbridge:v1:{"8":1}"#);
    }
}
