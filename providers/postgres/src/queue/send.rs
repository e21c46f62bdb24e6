//! Storing messages, on a connection of the pool or in the application's transaction.

use std::any::Any;

use cloudbridge_core::queue::{Outgoing, QueueSpec, QueueTransaction};
use cloudbridge_core::{Connection, Error, ErrorKind, Message, Result, store};
use sqlx::{PgConnection, Postgres, Row, Transaction};

use super::{PostgresQueues, name_of};
use crate::database::{Statement, millis};
use crate::error::{check_in_transaction, translate};
use crate::{PostgresConnection, PostgresProvider};

pub(super) fn statement<'a>(
    queues: &PostgresQueues,
    name: &'a str,
    ordered: bool,
    batch: &[&Outgoing],
) -> Statement<'a> {
    let keys = batch.iter().map(|one| one.deduplication_id.as_deref().map(str::as_bytes));
    let send = sqlx::query("SELECT cloudbridge_send($1, $2, $3, $4, $5, $7, $6, $8, $9, $10)")
        .bind(name)
        .bind(ordered)
        .bind(queues.notifies)
        .bind(millis(store::DEDUPLICATION_WINDOW))
        .bind(Vec::from_iter(keys))
        .bind(Vec::from_iter(batch.iter().map(|one| millis(one.delay))));
    bind_messages(send, batch.iter().map(|one| &one.message))
}

/// Adds four arrays: groups, sizes, headers and bodies.
pub(super) fn bind_messages<'a, 'm>(
    statement: Statement<'a>,
    all: impl Iterator<Item = &'m Message> + Clone,
) -> Statement<'a> {
    statement
        .bind(Vec::from_iter(all.clone().map(|one| one.group().map(str::as_bytes))))
        .bind(Vec::from_iter(all.clone().map(|one| one.size() as i32)))
        .bind(Vec::from_iter(
            all.clone().map(|one| store::headers_json(one).map(String::into_bytes)),
        ))
        .bind(Vec::from_iter(all.map(|one| &one.body()[..])))
}

/// Reads the statement's answer, as the result of each message in turn.
pub(super) fn ids(answer: Option<Vec<i64>>) -> Result<impl FnMut(&Outgoing) -> Result<String>> {
    let mut ids = answer.ok_or_else(store::no_such_queue)?.into_iter();
    Ok(move |Outgoing { message, .. }: &Outgoing| {
        let id = ids.next();
        // Only a queue of the other kind gives no ids.
        store::check_message(message, message.group().is_some() == id.is_some())?;
        Ok(id.unwrap_or_default().to_string())
    })
}

macro_rules! joins {
    ($($Open:ty),*) => {$(
        impl QueueTransaction<PostgresProvider> for $Open {
            fn send(
                self,
                connection: &dyn Connection,
                spec: &QueueSpec,
                outgoing: Outgoing,
            ) -> impl Future<Output = Result<String>> {
                send_in(self, connection, spec, outgoing)
            }
        }
    )*};
}

joins!(&mut PgConnection, &mut Transaction<'_, Postgres>);

async fn send_in(
    transaction: &mut PgConnection,
    connection: &dyn Connection,
    spec: &QueueSpec,
    outgoing: Outgoing,
) -> Result<String> {
    let Some(PostgresConnection { queues, .. }) = (connection as &dyn Any).downcast_ref() else {
        let problem = "only a queue in PostgreSQL can join its transaction; use the outbox";
        return Err(Error::new(ErrorKind::Unsupported, problem));
    };
    check_in_transaction(transaction)?;
    let send = statement(queues, name_of(spec)?, outgoing.message.group().is_some(), &[&outgoing]);
    let answer = queues.database.adapt(send).fetch_one(transaction).await;
    let mut id = ids(answer.and_then(|row| row.try_get(0)).map_err(translate)?).map_err(|error| {
        let problem = "the transaction does not see the queue; it must be in the same database and \
                       schema, and under REPEATABLE READ be older than the transaction";
        Error::new(ErrorKind::NotFound, problem).with_source(error)
    })?;
    id(&outgoing)
}
