//! A secret driver, through imports.

use anyhow::{Result, ensure};
use cloudbridge::driver::secret::SecretValue;
use cloudbridge::{Bytes, Cloud, ErrorKind, async_trait};

use crate::rig::{Rig, kind_of, needs, same};

/// Writes the secrets that the suite then imports. The suite does not remove them.
#[async_trait]
pub trait SecretStore: Send + Sync + 'static {
    /// The `SCHEME:NAME` that imports the secret `name` as the property `name`.
    fn entry(&self, name: &str) -> String;

    /// Creates the secret or gives it a new value. `Unsupported` if it cannot hold bytes.
    async fn put(&self, name: &str, value: SecretValue) -> cloudbridge::Result<()>;

    /// Whether an entry names a folder, whose secrets are never split into properties.
    fn is_folder(&self) -> bool {
        false
    }
}

crate::cases!("secret":
    text_is_one_exact_property,
    a_json_object_gives_its_members,
    bytes_stay_bytes,
    only_an_optional_secret_may_be_missing,
    an_entry_can_name_several,
    a_refresh_sees_a_rotation,
    a_value_is_never_shown,
);

/// Returns its name and its entry.
async fn seed(rig: &Rig, text: &str) -> Result<(String, String)> {
    let (store, name) = (rig.secret_store()?, rig.fresh_name());
    store.put(&name, SecretValue::Text(text.to_owned())).await?;
    let entry = store.entry(&name);
    Ok((name, entry))
}

async fn import(rig: &Rig, entry: &str) -> cloudbridge::Result<Cloud> {
    rig.builder().set("cloud.config.import", entry).build().await
}

async fn text_is_one_exact_property(rig: &Rig) -> Result<()> {
    let pem = "-----BEGIN KEY-----\r\nAbC+/=\n-----END KEY-----\n";
    for text in [pem, "12345", "007", "[1]", "{broken", "\"quoted\"", "null", "${a} пароль 🔑"]
    {
        let (name, entry) = seed(rig, text).await?;
        let cloud = import(rig, &format!("{entry}?prefix=app.")).await?;
        same("the properties", cloud.config().settings_under("app").len(), 1)?;
        same("the value", &*cloud.config().get::<String>(&format!("app.{name}"))?, text)?;
    }
    Ok(())
}

async fn a_json_object_gives_its_members(rig: &Rig) -> Result<()> {
    needs(!rig.secret_store()?.is_folder(), "it imports folders")?;
    let (_, entry) = seed(rig, r#"{"user":"é","port":5432,"pool":{"max": 1}}"#).await?;
    let cloud = import(rig, &format!("{entry}?prefix=db.main")).await?;
    let config = cloud.config();
    same("a text", &*config.get::<String>("db.mainuser")?, "é")?;
    same("a number", config.get::<u16>("db.mainport")?, 5432)?;
    same("an object", &*config.get::<String>("db.mainpool")?, r#"{"max": 1}"#)
}

async fn bytes_stay_bytes(rig: &Rig) -> Result<()> {
    let (store, name, bytes) = (rig.secret_store()?, rig.fresh_name(), Bytes::from_iter(0..=255));
    let stored = store.put(&name, SecretValue::Binary(bytes.clone())).await;
    needs(kind_of(&stored) != Some(ErrorKind::Unsupported), "it holds only text")?;
    stored?;
    same("the value", import(rig, &store.entry(&name)).await?.config().get(&name)?, bytes)
}

async fn only_an_optional_secret_may_be_missing(rig: &Rig) -> Result<()> {
    let name = rig.fresh_name();
    let entry = rig.secret_store()?.entry(&name);
    let required = import(rig, &entry).await;
    same("a required one", kind_of(&required), Some(ErrorKind::NotFound))?;
    ensure!(required.is_err_and(|error| error.to_string().contains(&name)), "it is not named");
    let cloud = import(rig, &format!("optional:{entry}")).await?;
    same("an optional one", cloud.config().get::<Option<String>>(&name)?, None)
}

async fn an_entry_can_name_several(rig: &Rig) -> Result<()> {
    let ((first, entry), (second, other)) = (seed(rig, "one").await?, seed(rig, "two").await?);
    let missing = rig.secret_store()?.entry(&rig.fresh_name());
    let [other, missing] = [&other, &missing].map(|it| it.split_once(':').unwrap_or_default().1);
    let cloud = import(rig, &format!("optional:{entry}?prefix=a.;{missing};{other}")).await?;
    same("the first", &*cloud.config().get::<String>(&format!("a.{first}"))?, "one")?;
    same("the last", &*cloud.config().get::<String>(&second)?, "two")
}

async fn a_refresh_sees_a_rotation(rig: &Rig) -> Result<()> {
    let (name, entry) = seed(rig, "old").await?;
    let cloud = import(rig, &entry).await?;
    ensure!(!cloud.config().refresh().await?, "it has changed before the rotation");
    rig.secret_store()?.put(&name, SecretValue::Text("new".to_owned())).await?;
    rig.eventually(async || same("a change", cloud.config().refresh().await?, true)).await?;
    same("the value", &*cloud.config().get::<String>(&name)?, "new")
}

async fn a_value_is_never_shown(rig: &Rig) -> Result<()> {
    let (name, entry) = seed(rig, "hunter2").await?;
    let cloud = import(rig, &entry).await?;
    let (settings, as_number) =
        (cloud.config().settings_under(&name), cloud.config().get::<u8>(&name));
    let values = Vec::from_iter(settings.iter().map(|setting| setting.value()));
    let shown = format!("{cloud:?} {settings:?} {values:?} {as_number:?}");
    ensure!(values.len() == 1 && !shown.contains("hunter2"), "it is in {shown}");
    Ok(())
}
