//! The keys of `cloud.postgres`.

use std::num::NonZeroU32;

use cloudbridge_core::setting::{Secret, has_stray_at};
use cloudbridge_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgConnectOptions;

/// What sqlx reads of a URL's query. It passes over the rest, so a misspelt `sslmode` checks nothing.
const PARAMETERS: &str = "application_name dbname host hostaddr options password port ssl-ca \
    ssl-cert ssl-key ssl-mode ssl-root-cert sslcert sslkey sslmode sslrootcert \
    statement-cache-capacity user";

/// The section `cloud.postgres`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PostgresConfig {
    pub(crate) url: Secret,
    password: Secret,
    pub(crate) max_connections: NonZeroU32,
    pub(crate) notify: bool,
    pub(crate) poll_interval_ms: NonZeroU32,
    pub(crate) prepared_statements: bool,
}

impl Default for PostgresConfig {
    fn default() -> Self {
        Self {
            url: Secret::default(),
            password: Secret::default(),
            max_connections: NonZeroU32::MIN.saturating_add(9),
            notify: true,
            poll_interval_ms: NonZeroU32::MIN.saturating_add(499),
            prepared_statements: true,
        }
    }
}

impl PostgresConfig {
    /// The errors quote nothing of the URL, as the parser's own could.
    pub(crate) fn options(&self) -> Result<PgConnectOptions> {
        let wrong = |problem: String| Error::new(ErrorKind::Config, format!("url: {problem}"));
        let malformed = || {
            let form = "postgres://USER:PASSWORD@HOST:PORT/DATABASE";
            wrong(format!("expected {form}, with special characters percent-encoded"))
        };
        let url = self.url.get().unwrap_or_default();
        let scheme = url.split_once("://").unwrap_or_default().0.to_lowercase();
        if !["postgres", "postgresql"].contains(&scheme.as_str()) || has_stray_at(url) {
            return Err(malformed());
        }
        let pairs = url.split_once('?').unwrap_or_default().1.split_terminator('&');
        let mut names = pairs.filter_map(|pair| pair.split(['=', '[', '%']).next());
        if let Some(at) = names.position(|name| PARAMETERS.split(' ').all(|known| known != name)) {
            let problem = format!("its parameter number {} is none of these: {PARAMETERS}", at + 1);
            return Err(wrong(problem));
        }

        // Poolers refuse this start-up parameter, and its default has long been enough.
        let options: PgConnectOptions = url.parse().map_err(|_| malformed())?;
        let mut options = options.extra_float_digits(None);
        if let Some(password) = self.password.get() {
            options = options.password(password);
        }
        Ok(if self.prepared_statements { options } else { options.statement_cache_capacity(0) })
    }
}
