//! A queue or stream by its logical name: where it is, and opening it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::{Lazy, Link};
use crate::support::{self, lock};
use crate::telemetry::Probe;
use crate::{Error, ErrorKind, Result};

/// Past this many queues or streams, those that no client holds are forgotten.
const KEPT_ENDPOINTS: usize = 4096;

/// What the first use of a queue or stream does if there is none.
#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum MissingQueue {
    Fail,
    Create,
}

/// What differs between queues and streams.
pub(crate) trait Resource: Send + Sync + Sized + 'static {
    /// As messages and commands name it.
    const NOUN: &str;
    type Spec: Send + Sync;
    type Settings: Send + Sync;
    type Open: Send + Sync;

    /// The provider's name for it.
    fn destination(spec: &Self::Spec) -> &str;

    fn open(at: &Endpoint<Self>) -> impl Future<Output = Result<Self::Open>> + Send;

    fn create(at: &Endpoint<Self>) -> impl Future<Output = Result<()>> + Send;

    fn is_created_by_default(link: &Link) -> impl Future<Output = Result<bool>> + Send;
}

pub(crate) struct Endpoint<R: Resource> {
    pub(crate) name: Arc<str>,
    pub(crate) link: Arc<Link>,
    pub(crate) spec: R::Spec,
    pub(crate) settings: R::Settings,
    pub(crate) probe: Probe,
    pub(crate) missing: Option<MissingQueue>,
    pub(crate) resource: R,
    open: Mutex<Arc<Lazy<Arc<R::Open>>>>,
}

impl<R: Resource> Endpoint<R> {
    pub(crate) fn of(
        resource: R,
        name: &str,
        (link, probe): (Arc<Link>, Probe),
        (spec, settings): (R::Spec, R::Settings),
        missing: Option<MissingQueue>,
    ) -> Self {
        let (name, open) = (name.into(), Mutex::default());
        Self { name, link, spec, settings, probe, missing, resource, open }
    }

    /// Opens it, and never creates it.
    pub(crate) async fn existing(&self) -> Result<Arc<R::Open>> {
        if let Some(open) = lock(&self.open).opened() {
            return Ok(open.clone());
        }
        let lazy = lock(&self.open).clone();
        lazy.get(|| async { R::open(self).await.map(Arc::new) }).await.cloned()
    }

    /// Opens it for sending or listening, which creates it if the configuration says so.
    pub(crate) async fn open(&self) -> Result<Arc<R::Open>> {
        match self.existing().await {
            Err(error) if error.kind() == ErrorKind::NotFound => Box::pin(self.supply(error)).await,
            opened => opened,
        }
    }

    async fn supply(&self, absence: Error) -> Result<Arc<R::Open>> {
        if !self.creates().await? {
            let problem = format!(
                "it does not exist; check the name, create it with `cloudbridge {} create`, or \
                 set cloud.messaging.missingQueue to create",
                R::NOUN
            );
            return Err(Error::new(ErrorKind::NotFound, problem).with_source(absence));
        }
        R::create(self).await?;
        self.existing().await
    }

    /// Whether a first use creates it.
    pub(crate) async fn creates(&self) -> Result<bool> {
        match self.missing {
            Some(policy) => Ok(policy == MissingQueue::Create),
            None => R::is_created_by_default(&self.link).await,
        }
    }

    /// For one that is gone: another of its name may have other capabilities.
    pub(crate) fn forget(&self) {
        *lock(&self.open) = Arc::default();
    }

    /// After a listener's call has failed with `error`: if that says that the broker has lost it,
    /// creates it again where a first use would. The listener goes on trying either way.
    pub(crate) async fn restore_after(&self, error: &Error) {
        if error.kind() != ErrorKind::NotFound {
            return;
        }
        let restored = async {
            if self.creates().await? {
                R::create(self).await?;
                self.forget();
                tracing::warn!("{self} was gone with its messages, and has been created again");
            }
            Ok(())
        };
        if let Err(error) = restored.await.map_err(self.failed_to("create")) {
            tracing::error!("{error:#}");
        }
    }

    /// A result for each of `count` items. If it has been deleted since it was opened, `send` runs
    /// again as for a first use.
    pub(crate) async fn send<T, F: Future<Output = Result<Vec<Result<T>>>>>(
        &self,
        count: usize,
        send: impl Fn() -> F,
    ) -> Vec<Result<T>> {
        let is_gone = |it: &Result<T>| it.as_ref().is_err_and(|e| e.kind() == ErrorKind::NotFound);
        match send().await {
            Ok(results) if results.iter().any(is_gone) && !results.iter().any(Result::is_ok) => {}
            results => return support::per_entry(count, results),
        }
        self.forget();
        support::per_entry(count, send().await)
    }

    /// Says what failed on which: `cannot purge queue "orders" on SQLITE: ...`.
    pub(crate) fn failed_to(&self, action: &'static str) -> impl Fn(Error) -> Error {
        move |error| error.context(format_args!("cannot {action} {self}"))
    }
}

/// `queue "orders" (destination "prod-orders") on AWS`.
impl<R: Resource> fmt::Display for Endpoint<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, destination) = (&*self.name, R::destination(&self.spec));
        let alias = (name != destination).then(|| format!(" (destination {destination:?})"));
        let names = self.link.caller.hide_in(format!("{name:?}{}", alias.unwrap_or_default()));
        write!(f, "{} {names} on {}", R::NOUN, self.link.provider)
    }
}

/// The endpoints in use, by name. They are kept so that all clients of one share their batches.
pub(crate) struct Endpoints<R: Resource>(Mutex<HashMap<String, Arc<Endpoint<R>>>>);

impl<R: Resource> Endpoints<R> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn get_or(&self, name: &str, new: impl FnOnce() -> Endpoint<R>) -> Arc<Endpoint<R>> {
        let mut all = lock(&self.0);
        if let Some(endpoint) = all.get(name) {
            return endpoint.clone();
        }
        if all.len() >= KEPT_ENDPOINTS {
            all.retain(|_, endpoint| Arc::strong_count(endpoint) > 1);
        }
        all.entry(name.to_owned()).or_insert(Arc::new(new())).clone()
    }
}
