//! The flagship example, as its README runs it.

use std::path::Path;
use std::process::Stdio;

use cloudbridge::Cloud;
use cloudbridge::aws::AwsConnection;
use cloudbridge::object::Object;
use cloudbridge::postgres::sqlx::{self, AssertSqlSafe, Connection, PgConnection};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::program;
use crate::support::millis;
use crate::testbed::{self, soon, unique};

/// That of the testbed's user `secure`.
const PASSWORD: &str = "p@ss word";

#[tokio::test]
async fn the_shop_runs_on_a_laptop() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("secrets")).unwrap();
    std::fs::write(folder.path().join("secrets/password"), format!("{PASSWORD}\n")).unwrap();
    let receipts = format!("file://{}/.cloudbridge/receipts/", folder.path().display());
    let receipts = Cloud::in_memory().await.unwrap().object(receipts.as_str()).unwrap();
    orders_get_receipts(folder.path(), &[], receipts).await;
}

#[tokio::test]
async fn the_shop_runs_on_aws_with_only_its_configuration_changed() {
    let (name, endpoint) = (unique(), testbed::endpoint("ministack"));
    let variables = [
        ("CLOUDBRIDGE_PROFILE", "aws"),
        ("DB_SECRET", &name),
        ("RECEIPTS_BUCKET", &name),
        ("CLOUD_AWS_ENDPOINT", &endpoint),
        ("CLOUD_AWS_QUEUEPREFIX", &name),
        ("CLOUD_AWS_CREDENTIALS_ACCESSKEY", "test"),
        ("CLOUD_AWS_CREDENTIALS_SECRETKEY", "test"),
        ("CLOUD_MESSAGING_MISSINGQUEUE", "create"),
    ];
    let cloud = Cloud::builder().variables(variables[1..].to_vec()).build().await.unwrap();
    let aws = cloud.connection::<AwsConnection>(None).unwrap();
    aws.s3().await.create_bucket().bucket(&name).send().await.unwrap();
    let secrets = cloudbridge::aws::aws_sdk_secretsmanager::Client::new(&aws.sdk_config().await);
    let secret = secrets.create_secret().name(&name);
    secret.secret_string(format!(r#"{{"password":"{PASSWORD}"}}"#)).send().await.unwrap();

    let receipts = cloud.object(format!("s3://{name}/receipts/").as_str()).unwrap();
    orders_get_receipts(tempfile::tempdir().unwrap().path(), &variables, receipts).await;
}

async fn orders_get_receipts(folder: &Path, variables: &[(&str, &str)], receipts: Object) {
    let (port, name) = (testbed::port("postgresql"), unique());
    let url = |user, name: &str| format!("postgres://{user}@127.0.0.1:{port}/{name}");
    let mut server = PgConnection::connect(&url("postgres", "postgres")).await.unwrap();
    let create = AssertSqlSafe(format!(r#"CREATE DATABASE "{name}""#));
    sqlx::raw_sql(create).execute(&mut server).await.unwrap();

    let config = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/shop/cloudbridge.yaml");
    let mut shop = program("shop");
    shop.envs([("CLOUDBRIDGE_CONFIG", config), ("ADDRESS", "127.0.0.1:0")]);
    shop.env("DATABASE_URL", url("secure", &name)).envs(variables.iter().copied());
    let mut shop = shop.current_dir(folder).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(shop.stdout.take().unwrap()).lines();
    let address = soon(lines.next_line()).await.unwrap().unwrap().replace("serving at ", "");

    assert!(order(&address, "", 1).await.starts_with("HTTP/1.0 422"));
    for (number, customer, cents) in [(1, "ada", 1990), (2, "grace", 5), (3, "ada", 300)] {
        let answer = order(&address, customer, cents).await;
        assert!(answer.ends_with(&format!("\r\n\r\n{number}")), "{answer}");
    }
    for (number, price) in [(1, "19.90"), (2, "0.05"), (3, "3.00")] {
        let receipt = receipts.join(&format!("{number}.txt")).unwrap();
        soon(async {
            while !receipt.exists().await.unwrap() {
                tokio::time::sleep(millis(50)).await;
            }
        })
        .await;
        assert_eq!(receipt.text().await.unwrap(), format!("Order {number}: {price} paid\n"));
    }
    let mut database = PgConnection::connect(&url("postgres", &name)).await.unwrap();
    let charges = sqlx::query_as("SELECT order_id, cents FROM charges ORDER BY order_id");
    let charges: Vec<(i64, i64)> = charges.fetch_all(&mut database).await.unwrap();
    assert_eq!(charges, [(1, 1990), (2, 5), (3, 300)]);
}

async fn order(address: &str, customer: &str, cents: u32) -> String {
    let body = format!(r#"{{"customer":"{customer}","cents":{cents}}}"#);
    let head = "POST /orders HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length";
    let (mut socket, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
    socket.write_all(format!("{head}: {}\r\n\r\n{body}", body.len()).as_bytes()).await.unwrap();
    soon(socket.read_to_string(&mut answer)).await.unwrap();
    answer
}
