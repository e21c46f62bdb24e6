//! Where a queue is: its keys, and the server that has them.

use std::sync::Arc;

use cloudbridge_core::queue::QueueSpec;
use cloudbridge_core::{Error, Result};
use redis::FromRedisValue;

use super::scripts::{ADMIN, CREATE, MIGRATE};
use crate::config::Braces;
use crate::error::bad_reply;
use crate::line::Line;
use crate::queues::{Located, RedisQueues};
use crate::script::Call;

/// In the order in which `queue.lua` names them.
const KEYS: [&str; 16] = [
    "meta",
    "tail",
    "records",
    "due",
    "packs",
    "blocks",
    "sizes",
    "bell",
    "groups",
    "members",
    "rosters",
    "holds",
    "leases",
    "counts",
    "shares",
    "deadlines",
];
const BELL: usize = 7;
const HOLDS: usize = 11;

#[derive(Clone)]
pub(crate) struct Address {
    queues: RedisQueues,
    stem: String,
    keys: Arc<[String; KEYS.len()]>,
}

impl Address {
    pub(crate) fn new(queues: RedisQueues, name: &str) -> Self {
        let stem = queues.line.server.config.key_stem("queue", name);
        Self { keys: Arc::new(KEYS.map(|end| format!("{stem}{end}"))), queues, stem }
    }

    pub(crate) fn meta(&self) -> &String {
        &self.keys[0]
    }

    pub(crate) async fn create(&self, ordered: bool) -> Result<()> {
        CREATE.on([self.meta()]).arg(ordered).run(self.line()).await
    }

    pub(super) async fn delete(&self) -> Result<()> {
        self.admin("delete").run::<()>(self.line()).await?;
        self.queues.unlist(self.meta()).await
    }

    pub(super) fn keys(&self) -> &[String] {
        &self.keys[..]
    }

    /// A send names no more keys than it uses, since each one costs the server time.
    pub(super) fn keys_of_send(&self, ordered: bool) -> &[String] {
        &self.keys[..=if ordered { HOLDS } else { BELL }]
    }

    pub(super) fn deduplication_key(&self, id: &str) -> String {
        Braces::Escaped.key(&self.stem, "sent", id)
    }

    pub(super) fn bell(&self) -> &str {
        &self.keys[BELL]
    }

    pub(super) fn line(&self) -> &Line {
        &self.queues.line
    }

    pub(super) fn bad_reply(&self) -> Error {
        bad_reply(&self.line().server.address)
    }

    /// The other queue, if one script can change both.
    pub(super) fn neighbour(&self, other: &QueueSpec) -> Option<Self> {
        let Ok(Located::Native(other)) = self.queues.locate(other) else { return None };
        (self.queues.spans_slots() || other.stem == self.stem).then_some(other)
    }

    pub(super) fn admin(&self, step: &str) -> Call {
        let mut call = ADMIN.on(self.keys());
        call.arg(step);
        call
    }

    pub(super) async fn is_ordered(&self) -> Result<bool> {
        self.admin("is_ordered").run(self.line()).await
    }

    /// Runs a script that changes this queue and maybe another, which it migrates if need be.
    pub(super) async fn change<T: FromRedisValue>(
        &self,
        call: &Call,
        other: Option<&Self>,
    ) -> Result<T> {
        loop {
            if let Some(reply) = call.run_unless("OLDER", self.line()).await? {
                return Ok(reply);
            }
            for queue in std::iter::once(self).chain(other) {
                let step = MIGRATE.on(queue.keys());
                while !step.run::<bool>(self.line()).await? {}
            }
        }
    }
}
