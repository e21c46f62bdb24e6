//! Binds an imported secret to a type, and picks up its rotation.
//!
//! ```sh
//! cargo run --example secrets
//! ```
//!
//! A file stands in for the secret service. With `aws-secretsmanager:/prod/db?prefix=db.` as the
//! import, the rest stays as it is.

use anyhow::Result;
use cloudbridge::prelude::*;

#[derive(serde::Deserialize)]
struct Database {
    username: String,
    password: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    let secret = tempfile::NamedTempFile::new()?;
    tokio::fs::write(&secret, r#"{"username": "shop", "password": "first"}"#).await?;

    // These two would be in cloudbridge.yaml.
    let cloud = Cloud::builder()
        .set("cloud.config.import", format!("file:{}?prefix=db.", secret.path().display()))
        .set("db.url", "postgres://${db.username}:${db.password}@localhost/shop")
        .build()
        .await?;
    for setting in cloud.config().settings_under("db") {
        println!("{} = {}", setting.key(), setting.value());
    }

    let before: Database = cloud.config().get("db")?;
    tokio::fs::write(&secret, r#"{"username": "shop", "password": "second"}"#).await?;
    if cloud.config().refresh().await? {
        let after: Database = cloud.config().get("db")?;
        println!("{} has a new password: {}", after.username, after.password != before.password);
    }
    Ok(())
}
