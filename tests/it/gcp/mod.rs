//! The GCP provider, over the wire.

mod cloudbox;
mod drongo;
mod fake_gcs_server;
mod firestore_mock;
mod proxy;
mod settings;

use cloudbridge::{Cloud, CloudBuilder};

use crate::testbed::unique;

/// A project of its own, whose queues are created on first use.
fn gcp() -> CloudBuilder {
    Cloud::builder()
        .set("cloud.gcp.projectId", unique())
        .set("cloud.messaging.missingQueue", "create")
        .set("cloud.messaging.receiveWaitSeconds", 1)
}

fn local(port: u16) -> String {
    format!("127.0.0.1:{port}")
}

fn project(cloud: &Cloud) -> String {
    cloud.config().get("cloud.gcp.projectId").unwrap()
}

/// Serves `router` on loopback, and returns the port.
async fn serve(router: axum::Router) -> u16 {
    use axum::serve::ListenerExt;

    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = socket.local_addr().unwrap().port();
    let socket = socket.tap_io(|stream| stream.set_nodelay(true).unwrap());
    tokio::spawn(async move { axum::serve(socket, router).await });
    port
}

/// A key file, with a new key.
fn service_account() -> tempfile::NamedTempFile {
    use aws_lc_rs::encoding::AsDer;
    use aws_lc_rs::rsa::{KeyPair, KeySize};
    use base64::prelude::{BASE64_STANDARD, Engine};

    let key = KeyPair::generate(KeySize::Rsa2048).unwrap().as_der().unwrap();
    let key = BASE64_STANDARD.encode(key.as_ref());
    let account = serde_json::json!({
        "type": "service_account", "client_email": "orders@shop.test", "project_id": "shop",
        "private_key_id": "1", "token_uri": "http://127.0.0.1:1/token",
        "private_key": format!("-----BEGIN PRIVATE KEY-----\n{key}\n-----END PRIVATE KEY-----\n"),
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, account.to_string()).unwrap();
    file
}

/// Posts JSON to an emulator, and returns the status.
async fn post(url: &str, body: serde_json::Value) -> u16 {
    let json = [("content-type", "application/json")];
    crate::support::stores::http(axum::http::Method::POST, url, &json, body.to_string()).await.0
}
