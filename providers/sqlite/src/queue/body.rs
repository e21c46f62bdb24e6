//! The rows with bodies and headers. Each is written once, read, and deleted.

use cloudbridge_core::queue::Stored;
use cloudbridge_core::{Message, store};
use rusqlite::{CachedStatement, OptionalExtension, Result, Row};

use super::group::Group;
use super::member::Member;
use super::varint;
use crate::column;
use crate::runs::runs;
use crate::tx::{Millis, Tx, system_time};

/// About what a row takes beside its message, with a margin so that empty ones count too.
const ROW_BYTES: usize = 128;
/// Bodies whose ids are no further apart than this are neighbours.
const NEAR: u64 = 4;
/// Neighbours of this size in all have most of their pages to themselves.
const DENSE_BYTES: usize = 16 << 10;
/// Up to this many scattered places cost little more than a note of them would.
const FEW_PLACES: usize = 4;
/// Spent bodies are deleted once they have this size, or else by housekeeping.
const MAX_SPENT_BYTES: i64 = 8 << 20;

pub(super) struct Body {
    pub(super) message: Message,
    sent_at: Option<Millis>,
}

impl Body {
    /// A message whose body was deleted by hand is set aside like one with damaged headers.
    fn missing() -> Self {
        let mut message = Message::default();
        *message.headers_mut() = store::read_headers(&[]);
        Self { message, sent_at: None }
    }

    fn read(row: &Row<'_>) -> Result<Self> {
        let mut message = Message::new(column::bytes(row, 3)?.unwrap_or_default());
        if let Some(json) = column::bytes(row, 2)? {
            *message.headers_mut() = store::read_headers(&json);
        }
        Ok(Self { message, sent_at: row.get(1)? })
    }

    pub(super) fn into_stored(self, member: &Member, group: Option<&Group>) -> Stored {
        let message = group.map(Group::text).into_iter().fold(self.message, Message::with_group);
        let mut stored = Stored::new(member.id.to_string(), message);
        (stored.deliveries, stored.attempts) = (Some(member.deliveries), Some(member.attempts));
        stored.sent_at = self.sent_at.map(system_time);
        stored
    }
}

pub(super) fn insert<'m>(
    tx: &Tx<'_>,
    messages: impl Iterator<Item = (i64, &'m Message)>,
) -> Result<()> {
    let mut insert = tx.prepare(
        "INSERT INTO cloudbridge_bodies (id, sent_at, headers, body) VALUES (?1, ?2, ?3, ?4)",
    )?;
    for (id, message) in messages {
        insert.execute((id, tx.now, store::headers_json(message), &message.body()[..]))?;
    }
    Ok(())
}

pub(super) struct Reader<'a>(CachedStatement<'a>);

impl<'a> Reader<'a> {
    pub(super) fn new(tx: &Tx<'a>) -> Result<Self> {
        let sql = "SELECT id, CAST(sent_at AS INTEGER), headers, body FROM cloudbridge_bodies
                   WHERE id BETWEEN ?1 AND ?2 ORDER BY id";
        tx.prepare(sql).map(Self)
    }

    /// Gives `take` a body for each id from `first` to `last`, for as long as it returns true.
    pub(super) fn range(
        &mut self,
        (first, last): (i64, i64),
        mut take: impl FnMut(Body) -> bool,
    ) -> Result<()> {
        let (mut rows, mut ids) = (self.0.query([first, last])?, first..=last);
        while !ids.is_empty() {
            let row = rows.next()?;
            let found = row.map(|row| row.get(0)).transpose()?;
            for id in ids.by_ref() {
                let row = row.filter(|_| found == Some(id));
                if !take(row.map_or_else(|| Ok(Body::missing()), Body::read)?) {
                    return Ok(());
                }
                if row.is_some() {
                    break;
                }
            }
        }
        Ok(())
    }

    pub(super) fn one(&mut self, id: i64) -> Result<Body> {
        Ok(self.0.query_row([id, id], Body::read).optional()?.unwrap_or_else(Body::missing))
    }
}

pub(super) fn delete(tx: &Tx<'_>, ids: Vec<i64>) -> Result<()> {
    let mut delete = tx.prepare("DELETE FROM cloudbridge_bodies WHERE id BETWEEN ?1 AND ?2")?;
    runs(ids).into_iter().try_for_each(|run| delete.execute(run).map(drop))
}

/// Like [`delete`], for ids with their messages' sizes. Deleting a small body alone would write a
/// whole page to the log, so those that are scattered wait until more of their neighbours are spent.
pub(super) fn delete_soon(tx: &Tx<'_>, mut bodies: Vec<(i64, usize)>) -> Result<()> {
    bodies.sort_unstable();
    let bytes =
        |place: &[(i64, usize)]| place.iter().map(|(_, size)| size + ROW_BYTES).sum::<usize>();
    let ids =
        |places: Vec<&[(i64, usize)]>| Vec::from_iter(places.concat().iter().map(|(id, _)| *id));
    let places = bodies.chunk_by(|(id, _), (next, _)| next.abs_diff(*id) <= NEAR);
    let (mut dense, mut scattered): (Vec<_>, _) =
        places.partition(|place| bytes(place) >= DENSE_BYTES);
    if scattered.len() <= FEW_PLACES {
        dense.append(&mut scattered);
    }
    delete(tx, ids(dense))?;
    if scattered.is_empty() {
        return Ok(());
    }
    let sql = "SELECT total FROM cloudbridge_spent ORDER BY total DESC";
    let before: i64 = tx.first(sql, [], |row| row.get(0))?.unwrap_or(0);
    let total = before.saturating_add(scattered.iter().map(|place| bytes(place) as i64).sum());
    let (mut packed, mut previous) = (Vec::new(), 0);
    for id in ids(scattered) {
        varint::put(&mut packed, id - std::mem::replace(&mut previous, id));
    }
    tx.execute("INSERT INTO cloudbridge_spent VALUES (?1, ?2)", (total, packed))?;
    if total >= MAX_SPENT_BYTES { delete_spent(tx) } else { Ok(()) }
}

pub(super) fn has_spent(tx: &Tx<'_>) -> Result<bool> {
    tx.prepare("SELECT 1 FROM cloudbridge_spent")?.exists([])
}

/// Deletes all that [`delete_soon`] has put off.
pub(crate) fn delete_spent(tx: &Tx<'_>) -> Result<()> {
    let (mut select, mut ids) = (tx.prepare("SELECT ids FROM cloudbridge_spent")?, Vec::new());
    for packed in select.query_map([], |row| column::bytes(row, 0))? {
        let packed = packed?.unwrap_or_default();
        let (mut rest, mut id) = (&packed[..], 0_i64);
        while let Some(step) = varint::take(&mut rest) {
            id = id.saturating_add(step).max(0);
            ids.push(id);
        }
    }
    tx.execute("DELETE FROM cloudbridge_spent WHERE total > 0", [])?;
    delete(tx, ids)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spent_bodies_never_reach_their_limit_and_take_no_others_with_them() {
        let mut connection = rusqlite::Connection::open_in_memory().unwrap();
        crate::schema::create(&mut connection).unwrap();
        let (tx, message) = (Tx::new(&connection), Message::default());
        insert(&tx, (0..20_000).map(|id| (id, &message))).unwrap();
        let count = |condition| {
            let sql = format!("SELECT count(*) FROM cloudbridge_bodies WHERE {condition}");
            tx.first(&sql, [], |row| row.get::<_, i64>(0)).unwrap().unwrap()
        };
        let (size, mut most_waiting) = (8 << 10, 0);
        for call in 0..20 {
            let ids = (call * 1000..(call + 1) * 1000).step_by(10);
            delete_soon(&tx, ids.map(|id| (id, size - ROW_BYTES)).collect()).unwrap();
            most_waiting = most_waiting.max(count("id % 10 = 0") - (19 - call) * 100);
        }
        assert_eq!(most_waiting, MAX_SPENT_BYTES / size as i64 / 100 * 100);
        delete_spent(&tx).unwrap();
        assert_eq!([count("id % 10 = 0"), count("id % 10 > 0")], [0, 18_000]);
    }
}
