//! The application's pool and ours. They are apart, so that handlers which hold every connection of
//! the first cannot keep their own leases from being renewed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sqlx::PgPool;
use sqlx::pool::PoolConnectionMetadata;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::cutoff::{Cutoff, Role, answers};
use super::failover;
use super::lender::Lender;
use crate::url::{Target, Url};

/// A pool tries to connect until this has passed, and then tells no cause.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Pools {
    pub(super) application: PgPool,
    pub(super) cutoff: Cutoff,
    /// One permit fewer than our pool has connections, for the calls that an application's
    /// transaction can hold up.
    pub(super) blockable: Arc<Semaphore>,
    /// When a call was last given up for its silence.
    pub(super) gave_up_at: Mutex<Option<Instant>>,
    own_settings: PgPoolOptions,
    own: Mutex<Option<OwnPool>>,
    _failover: Option<AbortOnDropHandle<()>>,
}

#[derive(Clone)]
pub(super) struct OwnPool {
    pub(super) lender: Arc<Lender>,
    pub(super) made_at: Instant,
    /// The application's, which it may swap for new credentials.
    address: Arc<PgConnectOptions>,
}

impl Pools {
    pub(super) fn at(url: Url, max_connections: u32) -> Self {
        let Url { first_host, other_hosts, connect_timeout, target } = url;
        let (cutoff, has_met_read_only) = (Cutoff::new(), Arc::new(AtomicBool::new(false)));
        let connect_timeout = connect_timeout.unwrap_or(CONNECT_TIMEOUT);
        let settings = PgPoolOptions::new().max_connections(max_connections);
        let settings = settings.acquire_timeout(connect_timeout).test_before_acquire(false);
        let settings = refusing_others(settings, target, has_met_read_only.clone());
        let application = dropping_bad(settings.clone(), cutoff.clone(), has_met_read_only)
            .connect_lazy_with(first_host.clone());
        let failover = (!other_hosts.is_empty()).then(|| {
            let hosts = [vec![first_host], other_hosts].concat();
            let (pool, cutoff) = (application.clone(), cutoff.clone());
            tokio::spawn(failover::follow(hosts, target, connect_timeout, pool, cutoff))
        });
        Self::new(application, settings, cutoff, failover.map(AbortOnDropHandle::new))
    }

    /// Ours gets the hooks of the given pool, which may set a role or a `search_path`.
    pub(super) fn beside(given: PgPool) -> Self {
        let (settings, cutoff) = (given.options().clone(), Cutoff::new());
        let settings = settings.acquire_timeout(CONNECT_TIMEOUT).test_before_acquire(false);
        let weeding = tokio::spawn(failover::weed(given.clone(), cutoff.clone()));
        Self::new(given, settings, cutoff, Some(AbortOnDropHandle::new(weeding)))
    }

    fn new(
        application: PgPool,
        settings: PgPoolOptions,
        cutoff: Cutoff,
        _failover: Option<AbortOnDropHandle<()>>,
    ) -> Self {
        let size = settings.get_max_connections().max(2);
        let blockable = Arc::new(Semaphore::new(size as usize - 1));
        let own_settings = settings.min_connections(0).max_connections(size);
        let (own, gave_up_at) = Default::default();
        Self { application, cutoff, blockable, gave_up_at, own_settings, own, _failover }
    }

    /// Our pool, which is a new one after each cutoff.
    pub(super) fn own(&self) -> OwnPool {
        let mut own = self.own.lock().unwrap_or_else(PoisonError::into_inner);
        let address = self.application.connect_options();
        own.take_if(|it| it.made_at < self.cutoff.time() || !Arc::ptr_eq(&it.address, &address));
        own.get_or_insert_with(|| self.another()).clone()
    }

    /// A pool like ours, with no connection yet.
    pub(super) fn another(&self) -> OwnPool {
        let (made_at, address) = (Instant::now(), self.application.connect_options());
        let pool = self.own_settings.clone().connect_lazy_with((*address).clone());
        OwnPool { lender: Lender::new(pool), made_at, address }
    }
}

/// The pool then connects again, until the address leads to the right server or its time is up.
fn refusing_others(
    settings: PgPoolOptions,
    target: Target,
    has_met_read_only: Arc<AtomicBool>,
) -> PgPoolOptions {
    settings.after_connect(move |connection, _| {
        let has_met_read_only = has_met_read_only.clone();
        Box::pin(async move {
            let role = Role::of(connection).await?;
            if !role.suits(target) {
                return Err(sqlx::Error::Protocol("the server is a standby, or read-only".into()));
            }
            has_met_read_only.fetch_or(role != Role::ReadWrite, Ordering::Relaxed);
            Ok(())
        })
    })
}

/// For a pool that cannot be replaced, because the application has clones of it. A read-only
/// connection serves once.
fn dropping_bad(
    settings: PgPoolOptions,
    cutoff: Cutoff,
    has_met_read_only: Arc<AtomicBool>,
) -> PgPoolOptions {
    let is_trusted = |cutoff: &Cutoff, it: PoolConnectionMetadata| it.age < cutoff.time().elapsed();
    let at_release = cutoff.clone();
    settings
        // Otherwise sqlx pings it, with no deadline.
        .after_release(move |_, it| Box::pin(std::future::ready(Ok(is_trusted(&at_release, it)))))
        .before_acquire(move |connection, it| {
            let (cutoff, asks_role) = (cutoff.clone(), has_met_read_only.load(Ordering::Relaxed));
            Box::pin(async move {
                let began = Instant::now();
                if !is_trusted(&cutoff, it) {
                    return Ok(false);
                }
                let is_good = match asks_role {
                    true => Role::still_suits(connection, Target::ReadWrite).await,
                    false => answers(connection).await,
                };
                if !is_good {
                    cutoff.advance(began);
                }
                Ok(is_good)
            })
        })
}
