//! The queue service. What its calls do to the tables is in the functions of the schema.

mod handle;
mod horizon;
mod rhythm;
mod row;
mod send;
mod settle;
mod skew;
mod subscription;
mod time;
mod wake;

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::{Queue, QueueDriver, QueueSpec};
use cloudbridge_core::{Capabilities, Result, async_trait, store};
use sqlx::Row;

use self::handle::PostgresQueue;
use self::wake::Wakers;
use crate::database::{Database, Load};
use crate::schema;

#[derive(Clone)]
pub(crate) struct PostgresQueues {
    database: Database,
    wakers: Arc<Wakers>,
    notifies: bool,
    poll_interval: Duration,
}

impl PostgresQueues {
    pub(crate) fn new(database: Database, notifies: bool, poll_interval: Duration) -> Self {
        Self { database, wakers: Arc::default(), notifies, poll_interval }
    }
}

#[async_trait]
impl QueueDriver for PostgresQueues {
    async fn list(&self) -> Result<Vec<String>> {
        let names = sqlx::query(r#"SELECT name FROM cloudbridge_queues ORDER BY name COLLATE "C""#);
        let read = async {
            schema::require(&self.database).await?;
            self.database.all(names, |row| row.try_get(0)).await
        };
        self.database.or_nothing(read.await)
    }

    async fn create(&self, spec: &QueueSpec) -> Result<()> {
        let insert = sqlx::query(
            "INSERT INTO cloudbridge_queues (name, ordered) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        );
        let insert = insert.bind(name_of(spec)?).bind(spec.ordered);
        // The queue may be missing because the tables are. This is also how an owner upgrades them.
        schema::create_or_try_upgrade(&self.database).await?;
        self.database.rows(insert).await.map(drop)
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Arc<dyn Queue>> {
        let name = name_of(spec)?;
        let find = sqlx::query("SELECT ordered FROM cloudbridge_queues WHERE name = $1").bind(name);
        schema::require(&self.database).await?;
        let ordered = self.database.value(Load::default(), find).await?;
        let ordered = ordered.ok_or_else(store::no_such_queue)?;
        Ok(Arc::new(PostgresQueue::new(self.clone(), name, ordered)))
    }

    fn foresee(&self, spec: &QueueSpec) -> Option<Capabilities> {
        Some(store::capabilities(spec.ordered))
    }

    fn creates_on_first_use(&self) -> bool {
        true
    }
}

fn name_of(spec: &QueueSpec) -> Result<&str> {
    store::queue_name("PostgreSQL", spec)
}
