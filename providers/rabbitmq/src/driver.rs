use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use cloudbridge_core::queue::{Queue, QueueDriver, QueueSpec};
use cloudbridge_core::{Error, ErrorKind, Result, async_trait, store};

use crate::borrow::LOCK_SUFFIX;
use crate::config::QueueType;
use crate::consume::RECORD_SUFFIX;
use crate::error::if_found;
use crate::link::Server;
use crate::queue::OpenQueue;
use crate::target::Target;
use crate::{declaration, delay, lock};

pub(crate) struct Driver {
    server: Arc<Server>,
    targets: Mutex<HashMap<String, Weak<Target>>>,
}

impl Driver {
    pub(crate) fn new(server: Arc<Server>) -> Self {
        Self { server, targets: Mutex::default() }
    }

    fn target(&self, spec: &QueueSpec) -> Result<Arc<Target>> {
        let name = store::queue_name("rabbitmq", spec)?;
        let mut targets = lock(&self.targets);
        if let Some(target) = targets.get(name).and_then(Weak::upgrade) {
            return Ok(target);
        }
        let target = Arc::new(Target::new(self.server.clone(), name));
        targets.retain(|_, known| known.strong_count() > 0);
        targets.insert(name.to_owned(), Arc::downgrade(&target));
        Ok(target)
    }

    /// False also if the user may not know.
    async fn exists(&self, name: &str) -> Result<bool> {
        let link = &self.server.consuming;
        let found =
            async { Ok(link.count(name).await?.is_some() || link.is_readable(name).await?) };
        Ok(if_found(found.await)?.unwrap_or(false))
    }

    /// A classic queue confirms a message before it is on disk, so ours are quorum queues. But
    /// BabelQueue's SDKs fail on a queue that has any argument, so those that they may declare too
    /// get `None`, and so the server's default.
    async fn type_for(&self, spec: &QueueSpec) -> Result<Option<QueueType>> {
        if let Some(kind) = self.server.config.queue_type {
            return Ok(Some(kind));
        }
        let source = spec.dead_letters_of.as_deref();
        let has_envelopes = spec.has_envelopes || source.is_some_and(|it| it.has_envelopes);
        let mut kind = (spec.ordered || !has_envelopes).then_some(QueueType::Quorum);
        if let Some(QueueSpec { destination, ordered, .. }) = source
            && self.exists(destination).await?
        {
            let source = declaration::find(&self.server.consuming, destination, *ordered).await?;
            match source.kind {
                Some(QueueType::Classic) => kind = spec.ordered.then_some(QueueType::Classic),
                // With an argument, it is not shared.
                Some(QueueType::Quorum) if source.delivery_limit.is_some() => kind = source.kind,
                _ => {}
            }
        }
        Ok(kind)
    }
}

#[async_trait]
impl QueueDriver for Driver {
    async fn list(&self) -> Result<Vec<String>> {
        let Some(management) = &self.server.management else {
            let problem = "AMQP cannot list queues; set cloud.rabbitmq.managementUrl to the \
                           management plugin's address, such as http://localhost:15672";
            return Err(Error::new(ErrorKind::Unsupported, problem));
        };
        let mut names = management.list().await?;
        names.retain(|name| {
            !(name.starts_with(delay::PREFIX)
                || name.ends_with(LOCK_SUFFIX)
                || name.ends_with(RECORD_SUFFIX))
        });
        names.sort_unstable();
        Ok(names)
    }

    async fn create(&self, spec: &QueueSpec) -> Result<()> {
        let name = &self.target(spec)?.name;
        if self.exists(name).await? {
            return Ok(());
        }
        let kind = self.type_for(spec).await?;
        match declaration::create(&self.server.consuming, name, kind, spec.ordered).await {
            // Someone else may have been first, with other arguments.
            Err(error) if error.kind() == ErrorKind::Conflict && self.exists(name).await? => Ok(()),
            declared => declared,
        }
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Arc<dyn Queue>> {
        let target = self.target(spec)?;
        let declared = target.declared(spec.ordered).await?;
        Ok(Arc::new(OpenQueue::new(target, declared, spec.dead_letters_of.is_some())))
    }
}
