//! `file:`.

use std::fs;
use std::path::PathBuf;

use cloudbridge::driver::secret::SecretValue;
use cloudbridge::{Result, async_trait};
use cloudbridge_conformance::SecretStore;

use super::text;
use crate::support::stores::{importing, passes_secret_suite};
use crate::support::{Warnings, assert_says, builder};

struct Files(PathBuf);

#[async_trait]
impl SecretStore for Files {
    fn entry(&self, name: &str) -> String {
        format!("file:{}", self.0.join(name).display())
    }

    async fn put(&self, name: &str, value: SecretValue) -> Result<()> {
        fs::write(self.0.join(name), value.as_bytes()).unwrap();
        Ok(())
    }
}

#[tokio::test]
async fn files_pass_the_conformance_suite() {
    let folder = tempfile::tempdir().unwrap();
    passes_secret_suite(builder(), Files(folder.path().into()), &[]).await;
}

#[tokio::test]
async fn a_file_is_read_as_people_save_it() {
    let folder = tempfile::tempdir().unwrap();
    let (path, entry) = (folder.path().join("word"), Files(folder.path().into()).entry("word"));
    for saved in [" a b\n", " a b\r\n\r\n", "\u{feff} a b", "\u{feff}{\r\n\"word\": \" a b\"}\r\n"]
    {
        fs::write(&path, saved).unwrap();
        assert_eq!(text(&importing(builder(), &entry).await.unwrap(), "word"), " a b");
    }
    fs::write(&path, vec![b'x'; (1 << 20) + 1]).unwrap();
    assert_says(importing(builder(), &entry).await.unwrap_err(), &[&entry, "1 MiB"]);
}

#[tokio::test]
async fn broken_json_gets_a_warning_that_does_not_quote_it() {
    let (folder, json) = (tempfile::tempdir().unwrap(), r#"{"word": "hunter2",}"#);
    let utf16 = format!("\u{feff}{json}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (saved, cause) in [(Vec::from(json), "trailing comma"), (utf16, "not UTF-8")] {
        fs::write(folder.path().join("db.json"), saved).unwrap();
        let warnings = Warnings::record();
        importing(builder(), &Files(folder.path().into()).entry("db.json")).await.unwrap();
        assert_says(warnings.text(), &["db.json", cause]);
        assert!(!warnings.text().contains("hunter2"));
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_folder_is_read_as_kubernetes_mounts_and_rotates_it() {
    use std::os::unix::fs::symlink;

    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    for (version, word) in [("..v1", "old"), ("..v2", "new")] {
        fs::create_dir_all(at(version).join("pool")).unwrap();
        fs::write(at(version).join("password"), word).unwrap();
        fs::write(at(version).join("pool/rules"), r#"{"a":1}"#).unwrap();
    }
    for (target, link) in
        [("..v1", "..data"), ("..data/password", "password"), ("..data/pool", "pool")]
    {
        symlink(target, at(link)).unwrap();
    }
    let entry = format!("optional:file:{}?prefix=db.", folder.path().display());
    let cloud = importing(builder(), &entry).await.unwrap();
    assert_eq!(cloud.config().settings_under("db").len(), 2);
    assert_eq!([text(&cloud, "db.password"), text(&cloud, "db.pool.rules")], ["old", r#"{"a":1}"#]);

    fs::remove_file(at("..data")).unwrap();
    assert!(cloud.config().refresh().await.is_err());
    symlink("..v2", at("..data")).unwrap();
    assert!(cloud.config().refresh().await.unwrap());
    assert_eq!(text(&cloud, "db.password"), "new");
}
