//! What holds across providers. These need the servers of all.

mod babelqueue_sdk;
mod babelqueue_suite;
mod capabilities;
mod chromium;
mod cli;
mod commands;
mod examples;
mod killers;
mod operations;
mod release_0_1;
mod shop;

use std::path::PathBuf;

use cloudbridge::{Cloud, CloudBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::testbed::{self, soon, unique};

const CLOUDS: [&str; 4] = ["aws", "azure", "gcp", "oci"];

/// Each cloud's section, for its local servers. Only Service Bus cannot keep runs apart.
fn section(cloud: &str) -> Value {
    let local = |server, offset| format!("127.0.0.1:{}", testbed::port(server) + offset);
    match cloud {
        "aws" => json!({
            "endpoint": testbed::endpoint("ministack"),
            "credentials": { "accessKey": "test", "secretKey": "test" },
            "queuePrefix": format!("{}-", unique()),
            "dynamodb": { "createTable": true },
        }),
        "azure" => json!({
            "connectionString": format!(
                "Endpoint=sb://{};SharedAccessKeyName=RootManageSharedAccessKey;\
                 SharedAccessKey=test-key;UseDevelopmentEmulator=true",
                local("service_bus", 0)
            ),
            "serviceBus": { "adminEndpoint": format!("http://{}", local("service_bus", 1)) },
            "storageConnectionString": "UseDevelopmentStorage=true",
            "table": {
                "endpoint": format!("{}/devstoreaccount1", testbed::endpoint("azurite")),
                "createTable": true,
            },
        }),
        "gcp" => json!({
            "projectId": unique(),
            "emulatorHost": local("cloudbox", 0),
            "firestore": { "emulatorHost": local("cloudbox", 1) },
        }),
        _ => json!({
            "configFilePath": testbed::folder("oci_stand_in").join("oci/config"),
            "compartmentId": format!("ocid1.compartment.oc1..{}", unique()),
            "endpoint": "",
            "adminEndpoint": testbed::endpoint("oci_stand_in"),
            "nosql": { "endpoint": testbed::endpoint("oci_stand_in"), "createTable": true },
        }),
    }
}

/// A folder whose configuration has a connection to each cloud, by its name.
struct Everywhere(TempDir);

impl Everywhere {
    /// Each queue is given as its name and its connection.
    fn with<'a>(queues: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut cloud = json!({
            "provider": "sqlite",
            "messaging": { "missingQueue": "create", "receiveWaitSeconds": 1 },
            "storage": { "tableName": unique() },
            "connections": { "memory": { "provider": "memory" } },
        });
        let folder = tempfile::tempdir().unwrap();
        cloud["sqlite"] = json!({ "path": folder.path().join("local.db") });
        cloud["connections"]["sqlite"] = json!({ "sqlite": cloud["sqlite"] });
        for name in CLOUDS {
            cloud["connections"][name] = json!({ name: section(name) });
        }
        for (name, connection) in queues {
            let destination = format!("{}-{name}", unique());
            cloud["queues"][name] = json!({ "connection": connection, "destination": destination });
        }
        let config = json!({ "cloud": cloud }).to_string();
        std::fs::write(folder.path().join("cloudbridge.yaml"), config).unwrap();
        Self(folder)
    }

    fn builder(&self) -> CloudBuilder {
        Cloud::builder().config_file(self.0.path().join("cloudbridge.yaml"))
    }

    async fn cloudbridge(&self, arguments: &str) -> String {
        output(program("cloudbridge").args(arguments.split(' ')).current_dir(&self.0)).await
    }
}

/// A program of the workspace, which `cargo test --workspace` builds beside the tests.
fn binary(name: &str) -> PathBuf {
    let tests = std::env::current_exe().unwrap();
    let path: PathBuf = tests.ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "build {name} first: cargo test --workspace --all-features --no-run");
    path
}

fn program(name: &str) -> Command {
    let mut command = Command::new(binary(name));
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").kill_on_drop(true);
    command
}

async fn output(command: &mut Command) -> String {
    let output = soon(command.output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
