//! `cloud.config.import`, from a service that the tests play.

mod files;
mod hiding;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cloudbridge::driver::secret::{Fetched, SecretDriver, SecretValue};
use cloudbridge::driver::{Connection, NoConfig, Provider};
use cloudbridge::{Cloud, CloudBuilder, Error, ErrorKind, Result, async_trait};
use tokio::time::Instant;

use super::{Folder, refusal};
use crate::support::stores::importing;
use crate::support::{assert_says, secs};

/// The scheme `safe:`. Each call takes a second.
#[derive(Clone, Default)]
struct Safe(Arc<Mutex<HashMap<String, Result<String, ErrorKind>>>>);

impl Safe {
    fn with(secrets: &[(&str, &str)]) -> Self {
        let safe = Self::default();
        secrets.iter().for_each(|(name, value)| safe.set(name, Ok(value)));
        safe
    }

    fn set(&self, name: &str, value: Result<&str, ErrorKind>) {
        self.0.lock().unwrap().insert(name.to_owned(), value.map(str::to_owned));
    }

    fn builder(&self) -> CloudBuilder {
        crate::support::builder().provider(self.clone())
    }

    async fn load(&self, yaml: &str) -> Result<Cloud> {
        Folder::with(yaml).builder().provider(self.clone()).build().await
    }
}

impl Provider for Safe {
    type Config = NoConfig;
    type QueueConfig = NoConfig;

    fn name(&self) -> &'static str {
        "safe"
    }

    fn secret_schemes(&self) -> &'static [&'static str] {
        &["safe"]
    }

    fn connect(&self, _: NoConfig) -> Result<Arc<dyn Connection>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
impl Connection for Safe {
    fn describe(&self) -> String {
        "a safe".to_owned()
    }

    async fn secrets(&self, _: &str) -> Result<Arc<dyn SecretDriver>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
impl SecretDriver for Safe {
    async fn get(&self, name: &str) -> Result<Fetched> {
        tokio::time::sleep(secs(1)).await;
        let found = self.0.lock().unwrap().get(name).cloned().unwrap_or(Err(ErrorKind::NotFound));
        let text = found.map_err(|kind| Error::new(kind, "the safe says no"))?;
        Ok(Fetched::One(name.to_owned(), SecretValue::Text(text)))
    }
}

fn text(cloud: &Cloud, key: &str) -> String {
    cloud.config().get(key).unwrap()
}

#[tokio::test(start_paused = true)]
async fn secrets_bind_to_types_and_fill_placeholders() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Database {
        user_name: String,
        pin: String,
        port: u16,
        tls: bool,
        hosts: Vec<String>,
        replica: Option<String>,
    }
    let json = r#"{"userName":"shop","pin":123456789012345678901234,"port":"5432","tls":true,
        "hosts":["a,b","c"],"replica":null}"#;
    let safe = Safe::with(&[("/prod/db", json), ("/prod/jdbc-url", "jdbc:${not.expanded}")]);
    let yaml = "cloud.config.import: ['safe:/prod/db?prefix=db.;/prod/jdbc-url']\n\
                url: ${db.user-name}@${jdbc-url}\ncloud.messaging.retry.maxAttempts: ${db.port}";
    let cloud = safe.load(yaml).await.unwrap();

    let (user_name, pin) = ("shop".into(), "123456789012345678901234".into());
    let hosts = vec!["a,b".into(), "c".into()];
    let expected = Database { user_name, pin, port: 5432, tls: true, hosts, replica: None };
    assert_eq!(cloud.config().get::<Database>("db").unwrap(), expected);
    assert_eq!(text(&cloud, "url"), "shop@jdbc:${not.expanded}");
    assert_eq!(text(&cloud, "cloud.messaging.retry.maxAttempts"), "5432");
}

#[tokio::test(start_paused = true)]
async fn a_later_import_beats_an_earlier_and_the_file_and_a_variable_beats_all() {
    let safe = Safe::with(&[("one", r#"{"a":1,"b":1,"c":1}"#), ("two", r#"{"b":2,"c":2}"#)]);
    let folder = Folder::with(
        "cloud.config.import: ['safe:one?prefix=cloud.queues.q.;two?prefix=x.', 'safe:one?prefix=y.']",
    );
    assert_says(
        refusal(folder.builder().provider(safe.clone())).await,
        &["safe:one", "cloud.queues.q.a"],
    );

    safe.set(
        "ours",
        Ok(r#"{"cloud.storage.tableName":"secret","cloud.messaging.dlqSuffix":"-s"}"#),
    );
    let yaml = "{a: 0, b: 0, d: 0, cloud.config.import: [safe:one, safe:two;ours]}";
    let folder = Folder::with(yaml);
    let builder = folder.builder().provider(safe).set("c", 3);
    let cloud = builder.variables([("CLOUD_STORAGE_TABLENAME", "variable")]).build().await.unwrap();
    let keys = ["a", "b", "c", "d", "cloud.storage.tableName", "cloud.messaging.dlqSuffix"];
    assert_eq!(keys.map(|key| text(&cloud, key)), ["1", "2", "3", "0", "variable", "-s"]);
}

#[tokio::test(start_paused = true)]
async fn all_are_fetched_at_once() {
    let began = Instant::now();
    importing(Safe::default().builder(), "optional:safe:a;b;c;d, OPTIONAL:Safe:e").await.unwrap();
    assert_eq!(began.elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn optional_covers_only_a_secret_that_does_not_exist() {
    let safe = Safe::default();
    let missing = safe.load("\ncloud.config.import: safe:db").await.unwrap_err();
    assert_says(missing, &["cloudbridge.yaml:2", "cannot import safe:db", "`optional:`"]);
    for kind in [ErrorKind::Unauthorized, ErrorKind::Throttled, ErrorKind::Unavailable] {
        safe.set("db", Err(kind));
        assert_eq!(importing(safe.builder(), "optional:safe:db").await.unwrap_err().kind(), kind);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_entry_is_explained() {
    let safe = Safe::with(&[("nested", r#"{"cloud.config.import":"safe:a"}"#)]);
    for (entry, says) in [
        ("db", "SCHEME:NAME"),
        ("safe:", "SCHEME:NAME"),
        ("safe:a?prefx=b", "prefix=PREFIX"),
        ("optional:vault:a", "no `vault:`"),
        ("safe:nested", "cannot import others"),
    ] {
        assert_says(importing(safe.builder(), entry).await.unwrap_err(), &[says]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_takes_all_new_values_or_none() {
    let safe = Safe::with(&[("user", "u1"), ("word", "w1")]);
    let cloud =
        safe.load("cloud.config.import: safe:user;word\nlogin: ${user}:${word}").await.unwrap();
    safe.set("user", Ok("u2"));
    safe.set("word", Err(ErrorKind::Unauthorized));
    assert_says(cloud.config().refresh().await.unwrap_err(), &["safe:word"]);
    assert_eq!(text(&cloud, "login"), "u1:w1");
    safe.set("word", Ok("w2"));
    assert!(cloud.config().refresh().await.unwrap());
    assert_eq!(text(&cloud, "login"), "u2:w2");
}
