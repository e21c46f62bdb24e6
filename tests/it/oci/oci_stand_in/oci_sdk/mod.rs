//! Oracle's Python SDK, as the judge of the stand-in and as the other side.

mod attempts;
mod existing_queues;
mod interop;
mod objects;
mod vault;

use serde_json::Value;

use super::{SERVER, file};
use crate::testbed;

async fn run(script: &str, arguments: &[&str]) -> String {
    let (endpoint, config) = (testbed::endpoint(SERVER), file("config"));
    testbed::python("oci_sdk", script, &[&[endpoint.as_str(), &config], arguments].concat()).await
}

/// Calls a function of tests/peers/oci_call.py.
async fn sdk(function: &str, arguments: Value) -> Value {
    serde_json::from_str(&run("oci_call.py", &[function, &arguments.to_string()]).await).unwrap()
}

#[tokio::test]
async fn the_stand_in_satisfies_the_sdk_and_refuses_what_oci_would() {
    let areas =
        ["signatures", "tokens", "administration", "messages", "groups", "channels", "nosql"];
    assert_eq!(run("oci_stand_in.py", &areas).await.trim(), "passed");
}

#[tokio::test]
async fn its_object_storage_and_vault_satisfy_the_sdk() {
    assert_eq!(run("oci_stores.py", &[]).await.trim(), "passed");
}
