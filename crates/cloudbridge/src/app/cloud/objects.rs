//! Finds the store of an object URL.

use std::sync::Arc;

use cloudbridge_core::object::ObjectDriver;
use cloudbridge_core::{Connection, async_trait};

use super::{Cloud, Link};
use crate::config::{Service, Target};
use crate::store::object::{FILE, Files, Object, ObjectUrl};
use crate::support::lock;
use crate::{Error, ErrorKind, Result};

impl Cloud {
    /// The object or prefix at a URL, as text or as an [`ObjectUrl`]. Its scheme chooses the provider,
    /// whose section of the configuration applies whatever `cloud.provider` is. Nothing is contacted.
    pub fn object(&self, url: impl ToString) -> Result<Object> {
        let url: ObjectUrl = url.to_string().parse()?;
        let target = Target { provider: self.provider_of(&url)?, connection: None };
        if let Some(link) = self.0.links.get(&target) {
            return Ok(Object::new(link.clone(), url));
        }
        let mut further = lock(&self.0.further_links);
        let connection = || match target.provider {
            FILE => Ok(Arc::new(Disk) as _),
            _ => self.config().connect(&target),
        };
        let link = match further.get(&target) {
            Some(link) => link.clone(),
            None => Link::new(&target, connection()?, self.config(), None),
        };
        further.insert(target, link.clone());
        Ok(Object::new(link, url))
    }

    /// Like [`object`](Self::object), with the settings of an entry of `cloud.connections`.
    pub fn object_on(&self, connection: &str, url: impl ToString) -> Result<Object> {
        let (target, url) = (self.named_target(connection)?, url.to_string().parse()?);
        if self.provider_of(&url)? != target.provider {
            let provider = target.provider.to_uppercase();
            let problem =
                format!("the connection `{connection}` is to {provider}, so not to {url:?}");
            return Err(Error::new(ErrorKind::Config, problem));
        }
        Ok(Object::new(self.link(Some(target)), url))
    }

    fn provider_of(&self, url: &ObjectUrl) -> Result<&'static str> {
        match url.scheme() {
            FILE => Ok(FILE),
            scheme => self.config().providers.serving(Service::Objects, scheme),
        }
    }
}

struct Disk;

#[async_trait]
impl Connection for Disk {
    fn describe(&self) -> String {
        "this machine's files".to_owned()
    }

    async fn objects(&self) -> Result<Arc<dyn ObjectDriver>> {
        Ok(Arc::new(Files))
    }
}
