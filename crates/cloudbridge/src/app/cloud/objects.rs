//! Finds the store of an object URL.

use std::sync::Arc;

use cloudbridge_core::object::ObjectDriver;
use cloudbridge_core::{Connection, async_trait};

use super::{Cloud, Link, Links};
use crate::config::{Config, SchemeOf, Target};
use crate::store::object::{FILE, Files, Object, ObjectUrl};
use crate::support::lock;
use crate::{Error, ErrorKind, Result};

impl Cloud {
    /// The object or prefix at a URL, as text or as an [`ObjectUrl`]. Its scheme chooses the provider,
    /// whose section of the configuration applies whatever `cloud.provider` is. Nothing is contacted.
    pub fn object(&self, url: impl ToString) -> Result<Object> {
        self.0.links.object(self.config(), url.to_string().parse()?)
    }

    /// Like [`object`](Self::object), with the settings of an entry of `cloud.connections`.
    pub fn object_on(&self, connection: &str, url: impl ToString) -> Result<Object> {
        let (target, url) = (self.named_target(connection)?, url.to_string().parse()?);
        if provider_of(self.config(), &url)? != target.provider {
            let provider = target.provider.to_uppercase();
            let problem =
                format!("the connection `{connection}` is to {provider}, so not to {url:?}");
            return Err(Error::new(ErrorKind::Config, problem));
        }
        Ok(Object::new(self.link(Some(target)), url))
    }
}

impl Links {
    pub(super) fn object(&self, config: &Config, url: ObjectUrl) -> Result<Object> {
        let target = Target { provider: provider_of(config, &url)?, connection: None };
        if let Some(link) = self.configured.get(&target) {
            return Ok(Object::new(link.clone(), url));
        }
        let mut further = lock(&self.for_objects);
        let connection = || match target.provider {
            FILE => Ok(Arc::new(Disk) as _),
            _ => config.connect(&target),
        };
        let link = match further.get(&target) {
            Some(link) => link.clone(),
            None => Link::new(&target, connection()?, config, self.default.caller.timeout(), None),
        };
        further.insert(target, link.clone());
        Ok(Object::new(link, url))
    }
}

fn provider_of(config: &Config, url: &ObjectUrl) -> Result<&'static str> {
    match url.scheme() {
        FILE => Ok(FILE),
        scheme => config.providers.serving(SchemeOf::Objects, scheme),
    }
}

struct Disk;

#[async_trait]
impl Connection for Disk {
    fn describe(&self) -> String {
        "this machine's files".to_owned()
    }

    fn is_local(&self) -> bool {
        true
    }

    async fn objects(&self) -> Result<Arc<dyn ObjectDriver>> {
        Ok(Arc::new(Files::default()))
    }
}
