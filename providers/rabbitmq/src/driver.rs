use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use cloudbridge_core::queue::{Queue, QueueDriver, QueueSpec};
use cloudbridge_core::{Error, ErrorKind, Result, async_trait, store};

use crate::error::if_found;
use crate::link::Server;
use crate::management::Management;
use crate::queue::OpenQueue;
use crate::target::Target;
use crate::{declaration, delay, lock};

pub(crate) struct Driver {
    server: Arc<Server>,
    management: Option<Management>,
    targets: Mutex<HashMap<String, Weak<Target>>>,
}

impl Driver {
    pub(crate) fn new(server: Arc<Server>, management: Option<Management>) -> Self {
        Self { server, management, targets: Mutex::default() }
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
}

#[async_trait]
impl QueueDriver for Driver {
    async fn list(&self) -> Result<Vec<String>> {
        let Some(management) = &self.management else {
            let problem = "AMQP cannot list queues; set cloud.rabbitmq.managementUrl to the \
                           management plugin's address, such as http://localhost:15672";
            return Err(Error::new(ErrorKind::Unsupported, problem));
        };
        let mut names = management.list(&self.server.config).await?;
        names.retain(|name| !name.starts_with(delay::PREFIX));
        names.sort_unstable();
        Ok(names)
    }

    async fn create(&self, spec: &QueueSpec) -> Result<()> {
        let target = self.target(spec)?;
        if if_found(target.ready().await)?.is_some() {
            return Ok(());
        }
        let Server { consuming, config, .. } = &*self.server;
        match declaration::create(consuming, &target.name, config.queue_type, spec.ordered).await {
            // Someone else may have been first, with other arguments.
            Err(error) if error.kind() == ErrorKind::Conflict => {
                if_found(target.ready().await)?.map(drop).ok_or(error)
            }
            declared => declared,
        }
    }

    async fn open(&self, spec: &QueueSpec) -> Result<Arc<dyn Queue>> {
        let target = self.target(spec)?;
        target.ready().await?;
        let declared =
            declaration::find(&self.server.consuming, &target.name, spec.ordered).await?;
        Ok(Arc::new(OpenQueue::new(target, &declared)))
    }
}
