//! A link for each connection that the configuration uses.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::config::{Config, Target};
use crate::link::Link;
use crate::telemetry::Recorder;
use crate::{Error, ErrorKind, Result};

pub(super) struct Links {
    pub(super) default: Arc<Link>,
    pub(super) configured: BTreeMap<Target, Arc<Link>>,
    /// To providers that only an object URL names.
    pub(super) for_objects: Mutex<BTreeMap<Target, Arc<Link>>>,
}

impl Links {
    pub(super) fn new(
        config: &Config,
        call_timeout: Duration,
        recorder: Option<&Arc<dyn Recorder>>,
    ) -> Result<Self> {
        let mut configured = BTreeMap::new();
        for target in config.selection.targets() {
            if !configured.contains_key(target) {
                let connection = config.connect(target)?;
                let link = Link::new(target, connection, config, call_timeout, recorder.cloned());
                tracing::info!(connection = target.connection, "using {link}");
                configured.insert(target.clone(), link);
            }
        }
        let default = configured.get(&config.selection.default).cloned();
        let default =
            default.ok_or_else(|| Error::new(ErrorKind::Config, "no default provider"))?;
        Ok(Self { default, configured, for_objects: Mutex::default() })
    }

    pub(super) fn to(&self, target: Option<&Target>) -> Arc<Link> {
        target.and_then(|target| self.configured.get(target)).unwrap_or(&self.default).clone()
    }
}
