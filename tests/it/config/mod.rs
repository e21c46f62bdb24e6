mod imports;
mod layers;
mod limits;
mod mistakes;
mod names;
mod providers;
mod regions;
mod spelling;

use cloudbridge::{Cloud, CloudBuilder, ErrorKind};
use tempfile::TempDir;

/// A folder with a `cloudbridge.yaml`.
struct Folder(TempDir);

impl Folder {
    fn with(text: impl AsRef<[u8]>) -> Self {
        Self(tempfile::tempdir().unwrap()).and("cloudbridge.yaml", text)
    }

    fn and(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    fn builder(&self) -> CloudBuilder {
        Cloud::builder().config_file(self.0.path().join("cloudbridge.yaml"))
    }
}

async fn load(text: impl AsRef<[u8]>) -> Cloud {
    Folder::with(text).builder().build().await.unwrap()
}

async fn refusal(builder: CloudBuilder) -> String {
    let error = builder.build().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error:#}");
    format!("{error:#}")
}

/// The value as `config show` has it.
fn shown(cloud: &Cloud, key: &str) -> String {
    cloud.config().settings_under(key).remove(0).value().to_owned()
}
