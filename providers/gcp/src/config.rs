//! The keys of `cloud.gcp`, and where they lead.

use std::fmt;
use std::net::IpAddr;

use cloudbridge_core::setting::Text;
use cloudbridge_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

/// The section `cloud.gcp`, whose keys the provider guide lists.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GcpConfig {
    project_id: Text,
    credentials_file: Text,
    emulator_host: Text,
    pubsub: PubSub,
    firestore: Firestore,
    storage: Place,
    secret_manager: Place,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Place {
    endpoint: Text,
    emulator_host: Text,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct PubSub {
    endpoint: Text,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Firestore {
    endpoint: Text,
    emulator_host: Text,
    database: Text,
}

/// The configuration, checked and with the environment applied.
pub(crate) struct Settings {
    pub(crate) project: String,
    pub(crate) credentials_file: Option<String>,
    #[cfg_attr(not(feature = "firestore"), expect(dead_code))]
    pub(crate) database: String,
    /// An error for a service that must not be used.
    pub(crate) pubsub: Result<Address>,
    pub(crate) firestore: Result<Address>,
    #[cfg_attr(not(feature = "storage"), expect(dead_code))]
    pub(crate) storage: Result<Address>,
    #[cfg_attr(not(feature = "secret-manager"), expect(dead_code))]
    pub(crate) secret_manager: Result<Address>,
}

#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) url: String,
    /// An emulator gets no credentials.
    pub(crate) is_emulator: bool,
}

/// The settings that can lead to one service.
struct Service {
    name: &'static str,
    url: &'static str,
    endpoint_key: &'static str,
    emulator_key: &'static str,
    variable: &'static str,
}

const PUBSUB: Service = Service {
    name: "Pub/Sub",
    url: "https://pubsub.googleapis.com",
    endpoint_key: "pubsub.endpoint",
    emulator_key: "emulatorHost",
    variable: "PUBSUB_EMULATOR_HOST",
};

const FIRESTORE: Service = Service {
    name: "Firestore",
    url: "https://firestore.googleapis.com",
    endpoint_key: "firestore.endpoint",
    emulator_key: "firestore.emulatorHost",
    variable: "FIRESTORE_EMULATOR_HOST",
};

const STORAGE: Service = Service {
    name: "Cloud Storage",
    url: "https://storage.googleapis.com",
    endpoint_key: "storage.endpoint",
    emulator_key: "storage.emulatorHost",
    variable: "STORAGE_EMULATOR_HOST",
};

const SECRET_MANAGER: Service = Service {
    name: "Secret Manager",
    url: "https://secretmanager.googleapis.com",
    endpoint_key: "secretManager.endpoint",
    emulator_key: "secretManager.emulatorHost",
    variable: "SECRET_MANAGER_EMULATOR_HOST",
};

impl GcpConfig {
    pub(crate) fn resolve(&self) -> Result<Settings> {
        let project = self.project_id.or_variable("GOOGLE_CLOUD_PROJECT");
        let Some(project) = project.get() else {
            return refuse("projectId: it is required, unless GOOGLE_CLOUD_PROJECT is set".into());
        };
        if !is_project(project) {
            return refuse(format!("projectId: expected one such as my-shop, found {project:?}"));
        }
        let database = self.firestore.database.get().unwrap_or("(default)");
        if database != "(default)" && !is_project(database) {
            let found = format!("found {database:?}");
            return refuse(format!("firestore.database: expected a database's id, {found}"));
        }

        let pubsub = PUBSUB.chosen(&self.pubsub.endpoint, &self.emulator_host)?;
        let firestore =
            FIRESTORE.chosen(&self.firestore.endpoint, &self.firestore.emulator_host)?;
        let storage = STORAGE.chosen(&self.storage.endpoint, &self.storage.emulator_host)?;
        let Place { endpoint, emulator_host } = &self.secret_manager;
        let secrets = SECRET_MANAGER.chosen(endpoint, emulator_host)?;
        let all = [&pubsub, &firestore, &storage, &secrets];
        let has_emulator = all.into_iter().flatten().any(|address| address.is_emulator);
        Ok(Settings {
            project: project.to_owned(),
            credentials_file: self.credentials_file.get().map(str::to_owned),
            database: database.to_owned(),
            pubsub: pubsub.map_or_else(|| PUBSUB.by_default(has_emulator), Ok),
            firestore: firestore.map_or_else(|| FIRESTORE.by_default(has_emulator), Ok),
            storage: storage.map_or_else(|| STORAGE.by_default(has_emulator), Ok),
            secret_manager: secrets.map_or_else(|| SECRET_MANAGER.by_default(has_emulator), Ok),
        })
    }
}

impl Service {
    fn chosen(&self, endpoint: &Text, emulator: &Text) -> Result<Option<Address>> {
        let Self { endpoint_key, emulator_key, variable, .. } = self;
        match (endpoint.get(), emulator.get()) {
            (Some(_), Some(_)) => {
                refuse(format!("{endpoint_key}: {emulator_key} is set too; remove one of them"))
            }
            (Some(url), None) => with_credentials(endpoint_key, url).map(Some),
            (None, Some(host)) => emulated(emulator_key, host).map(Some),
            (None, None) => {
                let host = emulator.or_variable(variable);
                host.get().map(|host| emulated(variable, host)).transpose()
            }
        }
    }

    /// Whoever runs one service on an emulator does not expect another to be the real one.
    fn by_default(&self, has_emulator: bool) -> Result<Address> {
        let Self { name, url, endpoint_key, emulator_key, variable } = self;
        if has_emulator {
            return refuse(format!(
                "this connection uses an emulator, but has none for {name}; set \
                 cloud.gcp.{emulator_key} or {variable}, or, to use the real service, set \
                 cloud.gcp.{endpoint_key} to {url}"
            ));
        }
        Ok(Address { url: (*url).to_owned(), is_emulator: false })
    }
}

fn with_credentials(key: &str, url: &str) -> Result<Address> {
    let url = cloudbridge_http::endpoint(key, url)?;
    if !cloudbridge_http::is_private(&url) {
        return refuse(format!(
            "{key}: credentials go to it, so it must be https; for an emulator, set its host"
        ));
    }
    Ok(Address { url, is_emulator: false })
}

fn emulated(key: &str, host: &str) -> Result<Address> {
    let host = host.strip_prefix("http://").unwrap_or(host).trim_end_matches('/');
    // Google's emulators announce `::1:8085`, without the brackets that a URL needs.
    let url = match host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
        Some((ip, port)) if ip.contains(':') && ip.parse::<IpAddr>().is_ok() => {
            Some(format!("http://[{ip}]:{port}"))
        }
        Some((name, _)) if !name.contains('/') => Some(format!("http://{host}")),
        _ => None,
    };
    match url.and_then(|url| cloudbridge_http::endpoint(key, &url).ok()) {
        Some(url) => Ok(Address { url, is_emulator: true }),
        None => refuse(format!("{key}: expected a host and a port, such as localhost:8085")),
    }
}

/// It becomes a segment of resource names. Old projects have ids like `example.com:shop`.
pub(crate) fn is_project(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
}

fn refuse<T>(problem: String) -> Result<T> {
    Err(Error::new(ErrorKind::Config, problem))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_emulator { "the emulator " } else { "" }, self.url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_emulators_host_is_read_as_people_and_tools_write_it() {
        let url = |host| emulated("key", host).ok().map(|address| address.url);
        for host in ["localhost:8085", "http://localhost:8085/", "LOCALHOST:8085"] {
            assert_eq!(url(host).unwrap(), "http://localhost:8085");
        }
        for host in ["::1:8085", "[::1]:8085"] {
            assert_eq!(url(host).unwrap(), "http://[::1]:8085");
        }
        for host in ["localhost", "https://a:1", "a:b", "user:word@a:1", "a/b:1", ":1"] {
            assert_eq!(url(host), None, "{host}");
        }
    }

    #[test]
    fn credentials_travel_in_the_clear_only_on_loopback() {
        let urls = ["https://a.test", "http://127.0.0.1:1", "http://[::1]:1", "http://a.test"];
        assert_eq!(urls.map(|url| with_credentials("key", url).is_ok()), [true, true, true, false]);
    }
}
