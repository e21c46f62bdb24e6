//! What a case works with, and what it leaves behind.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use cloudbridge::listener::{ListenerHandle, Listeners};
use cloudbridge::object::Object;
use cloudbridge::stream::CreateOptions;
use cloudbridge::{Cloud, CloudBuilder, ErrorKind, KvClient, QueueClient, StreamClient};
use futures_util::TryStreamExt;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::SecretStore;

/// What all cases of a run share.
pub(crate) struct Setting {
    pub(crate) builder: CloudBuilder,
    pub(crate) prefix: String,
    pub(crate) lease: Duration,
    pub(crate) patience: Duration,
    pub(crate) objects: Option<String>,
    pub(crate) secrets: Option<Box<dyn SecretStore>>,
    pub(crate) has_streams: bool,
}

/// The error with which a case steps aside.
#[derive(Debug)]
pub(crate) struct Skip(&'static str);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for Skip {}

/// Skips the case unless the driver claims what it needs.
pub(crate) fn needs(is_claimed: bool, otherwise: &'static str) -> Result<()> {
    if is_claimed { Ok(()) } else { Err(Skip(otherwise).into()) }
}

/// The kind of error, if there is one.
pub(crate) fn kind_of<T>(result: &cloudbridge::Result<T>) -> Option<ErrorKind> {
    result.as_ref().err().map(cloudbridge::Error::kind)
}

/// Fails the case unless the two are equal, and shows both.
pub(crate) fn same<T: PartialEq + fmt::Debug>(what: &str, found: T, expected: T) -> Result<()> {
    if found != expected {
        bail!(
            "{what}: expected {:.400}, found {:.400}",
            format!("{expected:?}"),
            format!("{found:?}")
        );
    }
    Ok(())
}

pub(crate) struct Rig {
    pub(crate) cloud: Cloud,
    pub(crate) was_refused_a_queue: AtomicBool,
    setting: Arc<Setting>,
    left_behind: Mutex<LeftBehind>,
}

#[derive(Default)]
struct LeftBehind {
    listeners: Vec<ListenerHandle>,
    queues: Vec<QueueClient>,
    streams: Vec<StreamClient>,
    key_prefixes: Vec<String>,
    folders: Vec<Object>,
}

impl Rig {
    pub(crate) fn new(cloud: Cloud, setting: Arc<Setting>) -> Self {
        Self { cloud, setting, was_refused_a_queue: false.into(), left_behind: Mutex::default() }
    }

    pub(crate) fn lease(&self) -> Duration {
        self.setting.lease
    }

    pub(crate) fn patience(&self) -> Duration {
        self.setting.patience
    }

    /// A name that nothing has, and that every provider takes.
    pub(crate) fn fresh_name(&self) -> String {
        format!("{}{:.8}", self.setting.prefix, Uuid::new_v4().simple().to_string())
    }

    /// A new queue, with its dead-letter queue.
    pub(crate) async fn queue(&self) -> Result<QueueClient> {
        self.create(self.fresh_name(), "it has no queues").await
    }

    pub(crate) async fn ordered_queue(&self) -> Result<QueueClient> {
        self.create(format!("{}.fifo", self.fresh_name()), "it has no ordered queues").await
    }

    async fn create(&self, name: String, if_unsupported: &'static str) -> Result<QueueClient> {
        let queue = self.cloud.queue(name);
        self.left_behind.lock().await.queues.push(queue.clone());
        let created = queue.create().await;
        // Also after a failure, which may have come when both were there.
        let dead_letters = queue.dead_letters().await;
        self.left_behind.lock().await.queues.extend(dead_letters.clone());
        needs(kind_of(&created) != Some(ErrorKind::Unsupported), if_unsupported)?;
        self.was_refused_a_queue.fetch_or(created.is_err(), Ordering::Relaxed);
        created?;
        dead_letters?;
        Ok(queue)
    }

    pub(crate) async fn stream(&self, shards: u32) -> Result<StreamClient> {
        let stream = self.cloud.stream(self.fresh_name());
        self.left_behind.lock().await.streams.push(stream.clone());
        stream.create_with(CreateOptions::new().shards(shards)).await?;
        Ok(stream)
    }

    /// A name that no consumer group has.
    pub(crate) async fn group(&self) -> String {
        let name = self.fresh_name();
        let prefixes =
            ["checkpoint", "group", "lease"].map(|of| format!("cloudbridge/{of}/{name}:"));
        self.left_behind.lock().await.key_prefixes.extend(prefixes);
        name
    }

    /// The store, and a prefix that no key has.
    pub(crate) async fn kv(&self) -> Result<(KvClient, String)> {
        let (kv, prefix) = (self.cloud.kv(), format!("{}/", self.fresh_name()));
        let read = kv.get(&prefix).await;
        needs(kind_of(&read) != Some(ErrorKind::Unsupported), "it has no key-value store")?;
        self.left_behind.lock().await.key_prefixes.push(prefix.clone());
        Ok((kv, prefix))
    }

    /// A prefix that no object has.
    pub(crate) async fn folder(&self) -> Result<Object> {
        let top = self.setting.objects.as_ref().context("the suite has no place for objects")?;
        let folder = self.cloud.object(top)?.join(&format!("{}/", self.fresh_name()))?;
        self.left_behind.lock().await.folders.push(folder.clone());
        Ok(folder)
    }

    pub(crate) fn secret_store(&self) -> Result<&dyn SecretStore> {
        self.setting.secrets.as_deref().context("the suite has no store of secrets")
    }

    /// For another cloud like this one.
    pub(crate) fn builder(&self) -> CloudBuilder {
        self.setting.builder.clone()
    }

    pub(crate) async fn start(&self, listeners: Listeners) -> Result<ListenerHandle> {
        let running = listeners.start().await?;
        self.left_behind.lock().await.listeners.push(running.clone());
        Ok(running)
    }

    /// Waits for a state that no event announces.
    pub(crate) async fn eventually<F: Future<Output = Result<()>>>(
        &self,
        check: impl Fn() -> F,
    ) -> Result<()> {
        let deadline = Instant::now() + self.patience();
        loop {
            match check().await {
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(50)).await,
                result => return result,
            }
        }
    }

    pub(crate) async fn clean_up(&self) -> Result<()> {
        let LeftBehind { listeners, queues, streams, key_prefixes, folders } =
            std::mem::take(&mut *self.left_behind.lock().await);
        let mut results = Vec::new();
        for running in listeners {
            results.push(running.shutdown().await);
        }
        for queue in queues {
            let deleted = queue.delete().await;
            if !matches!(kind_of(&deleted), Some(ErrorKind::NotFound | ErrorKind::Unsupported)) {
                results.push(deleted);
            }
        }
        for stream in streams {
            let deleted = stream.delete().await;
            results.extend((kind_of(&deleted) != Some(ErrorKind::NotFound)).then_some(deleted));
        }
        let kv = &self.cloud.kv();
        for prefix in key_prefixes {
            let deletions = kv
                .list(&prefix)
                .try_for_each_concurrent(32, |entry| async move { kv.delete(&entry.key).await });
            results.push(deletions.await);
        }
        for folder in folders {
            let deletions = folder
                .list()
                .try_for_each_concurrent(16, |entry| async move { entry.object.delete().await });
            results.push(deletions.await);
        }
        Ok(results.into_iter().collect::<Result<(), _>>()?)
    }
}
