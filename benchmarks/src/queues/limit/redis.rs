//! A stream, and round trips that each acknowledge and delete the last batch and read the next.

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo, cmd, pipe};

use super::{batches, body, handle_all};

type Entries = Vec<(String, ((), Vec<u8>))>;

pub async fn connect(url: &str) -> Result<MultiplexedConnection> {
    let patient = AsyncConnectionConfig::new().set_response_timeout(None);
    let server =
        url.into_connection_info()?.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    Ok(Client::open(server)?.get_multiplexed_async_connection_with_config(&patient).await?)
}

pub async fn clear(url: &str, is_durable: bool) -> Result<()> {
    let mut connection = connect(url).await?;
    cmd("FLUSHALL").exec_async(&mut connection).await?;
    let setting = ["SET", "appendonly", if is_durable { "yes" } else { "no" }];
    cmd("CONFIG").arg(&setting).exec_async(&mut connection).await?;
    // Nothing is synced until the first log has been written.
    while cmd("INFO")
        .query_async::<String>(&mut connection)
        .await?
        .contains("rewrite_in_progress:1")
    {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    Ok(())
}

pub async fn fill(url: &str, count: u64, batch: u64) -> Result<()> {
    let mut connection = connect(url).await?;
    let group = ["CREATE", "jobs", "workers", "0", "MKSTREAM"];
    cmd("XGROUP").arg(&group).exec_async(&mut connection).await?;
    for ids in batches(count, batch) {
        let mut trip = pipe();
        for id in ids {
            trip.cmd("XADD").arg(&["jobs", "*", "body"]).arg(body(id));
        }
        trip.exec_async(&mut connection).await?;
    }
    Ok(())
}

pub async fn drain(url: String, most: u16) -> Result<u64> {
    let (mut connection, mut leased, mut sum) = (connect(&url).await?, Vec::<String>::new(), 0);
    loop {
        let mut trip = pipe();
        if !leased.is_empty() {
            trip.cmd("XACK").arg(&["jobs", "workers"]).arg(&leased).ignore();
            trip.cmd("XDEL").arg("jobs").arg(std::mem::take(&mut leased)).ignore();
        }
        trip.cmd("XREADGROUP").arg(&["GROUP", "workers", "one", "COUNT"]).arg(most);
        trip.arg(&["STREAMS", "jobs", ">"]);
        let (read,): (Vec<((), Entries)>,) = trip.query_async(&mut connection).await?;
        let Some(((), batch)) = read.into_iter().next() else { return Ok(sum) };
        let bodies;
        (leased, bodies) = batch.into_iter().map(|(id, ((), body))| (id, body)).unzip();
        sum += handle_all(bodies).await?;
    }
}
