use cloudbridge_core::queue::Outgoing;
use cloudbridge_core::store::check_message;
use cloudbridge_core::{Message, Result};

use super::editor::Editor;
use super::group::Group;
use super::member::Member;
use super::{body, catalog, deduplication};
use crate::error::Outcome;
use crate::tx::Tx;

pub(super) fn send(tx: &Tx<'_>, name: &str, batch: &[Outgoing]) -> Outcome<Vec<Result<String>>> {
    let queue = catalog::find(tx, name)?;
    let mut results = Vec::with_capacity(batch.len());
    let mut accepted = Vec::with_capacity(batch.len());
    for (outgoing, id) in batch.iter().zip(reserve_ids(tx, batch.len())?) {
        if let Err(error) = check_message(&outgoing.message, queue.ordered) {
            results.push(Err(error));
        } else if let Some(key) = &outgoing.deduplication_id
            && let Some(first) = deduplication::claim(tx, queue.id, key, id)?
        {
            results.push(Ok(first.to_string()));
        } else {
            accepted.push((Member::new(id, tx.after(outgoing.delay)), &outgoing.message));
            results.push(Ok(id.to_string()));
        }
    }
    store(tx, queue.backlog, &accepted)?;
    Ok(results)
}

pub(super) fn reserve_ids(tx: &Tx<'_>, count: usize) -> Outcome<impl Iterator<Item = i64>> {
    Ok(tx.reserve("last_message", count)?..)
}

/// Adds messages that have been checked, and whose ids are the latest to have been reserved.
pub(super) fn store(tx: &Tx<'_>, backlog: i64, messages: &[(Member, &Message)]) -> Outcome<()> {
    body::insert(tx, messages.iter().map(|(member, message)| (member.id, *message)))?;
    let group = |message: &Message| message.group().map(|name| Group::Text(name.to_owned()));
    let members = messages.iter().map(|(member, message)| (group(message), *member));
    let mut editor = Editor::new(tx);
    editor.append(backlog, members.collect())?;
    Ok(editor.finish()?)
}
