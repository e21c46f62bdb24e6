//! Reads a stream as a consumer group, through a split of its shard.
//!
//! `cargo run --example streams` keeps the stream and its checkpoints in SQLite, so a second run
//! handles only its own clicks.

use cloudbridge::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
struct Click {
    user: String,
    page: String,
}

#[stream_listener("clicks", group = "billing")]
async fn bill(Json(click): Json<Click>, id: RecordId) {
    println!("{} opened {}, says {}", click.user, click.page, id.shard);
}

async fn click(clicks: &StreamClient, user: &str, page: &str) -> anyhow::Result<RecordId> {
    let click = Click { user: user.to_owned(), page: page.to_owned() };
    Ok(clicks.put(user, serde_json::to_vec(&click)?).await?)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cloud = Cloud::from_env().await?;
    let clicks = cloud.stream("clicks");
    clicks.create().await?;

    let first = click(&clicks, "ada", "/pricing").await?;
    clicks.split(&first.shard).await?;
    // It goes to a new shard, which is read only once the old one is finished.
    click(&clicks, "ada", "/checkout").await?;

    cloud.listeners().discover().run_until_empty().await?;
    Ok(())
}
