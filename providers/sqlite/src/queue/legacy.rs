//! Schemas 1 and 2, in which each message's state is a row of `cloudbridge_messages`. Such a file is
//! read as it is, and migrated by its first write.

use rusqlite::{Result, Row};

use super::editor::Editor;
use super::group::Group;
use super::member::Member;
use crate::tx::Tx;

/// How many rows a migration holds in memory.
const STEP: usize = 20_000;

const MEMBERS: &str = "SELECT group_name, id, CAST(due_at AS INTEGER),
        CAST(leased_until AS INTEGER), CAST(deliveries AS INTEGER)
    FROM cloudbridge_messages WHERE backlog = ?1 AND id > ?2 ORDER BY id";

fn read_member(row: &Row<'_>) -> Result<Member> {
    let deliveries = row.get::<_, i64>(4)?.try_into().unwrap_or(u32::MAX);
    Ok(Member { leased_until: row.get(3)?, deliveries, ..Member::new(row.get(1)?, row.get(2)?) })
}

/// The first `count` whose ids are greater than `after`.
pub(super) fn members(
    tx: &Tx<'_>,
    backlog: i64,
    after: i64,
    count: usize,
) -> Result<Vec<(Option<Group>, Member)>> {
    let read = |row: &Row<'_>| Ok((Group::read(row, 0)?, read_member(row)?));
    tx.prepare(MEMBERS)?.query_map([backlog, after], read)?.take(count).collect()
}

pub(super) fn visit(
    tx: &Tx<'_>,
    backlog: i64,
    mut visit: impl FnMut(&Member) -> Result<()>,
) -> Result<()> {
    tx.prepare(MEMBERS)?.query_map([backlog, 0], read_member)?.try_for_each(|it| visit(&it?))
}

/// Moves every message's state into chunks. The bodies stay where they are.
pub(crate) fn migrate(tx: &Tx<'_>) -> Result<()> {
    let sql = "SELECT backlog FROM cloudbridge_queues
               UNION SELECT backlog FROM cloudbridge_discarded";
    for backlog in tx.prepare(sql)?.query_map([], |row| row.get(0))? {
        let (backlog, mut after) = (backlog?, 0);
        loop {
            let members = members(tx, backlog, after, STEP)?;
            let Some((_, last)) = members.last() else { break };
            after = last.id;
            let mut editor = Editor::new(tx);
            editor.append(backlog, members)?;
            editor.finish()?;
        }
    }
    // Dropping a full table would keep a journal of all its pages in memory. Without the table,
    // release 0.1.0 fails where it would otherwise report an empty queue.
    tx.execute_batch("DELETE FROM cloudbridge_messages; DROP TABLE cloudbridge_messages")
}
