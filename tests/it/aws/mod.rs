//! The AWS provider, over the wire.

mod kinesalite;
pub(crate) mod ministack;
mod moto;
mod proxy;
mod seaweedfs;

use cloudbridge::aws::{AwsConnection, aws_sdk_s3};
use cloudbridge::{Cloud, CloudBuilder};

use crate::testbed::{finish, quick, soon, unique};

/// Fake keys, and queues and a table of its own, which it creates on first use.
fn aws_at(endpoint: &str) -> CloudBuilder {
    Cloud::builder()
        .set("cloud.aws.endpoint", endpoint)
        .set("cloud.aws.region", "us-east-1")
        .set("cloud.aws.credentials.accessKey", "test")
        .set("cloud.aws.credentials.secretKey", "test")
        .set("cloud.aws.queuePrefix", format!("{}-", unique()))
        .set("cloud.aws.dynamoTable", unique())
        .set("cloud.aws.dynamodb.createTable", true)
        .set("cloud.messaging.missingQueue", "create")
        .set("cloud.messaging.receiveWaitSeconds", 1)
}

fn setting(cloud: &Cloud, key: &str) -> String {
    cloud.config().get(&format!("cloud.aws.{key}")).unwrap()
}

/// A client, and the name of a bucket that it has just made.
async fn new_bucket(cloud: &Cloud) -> (aws_sdk_s3::Client, String) {
    let (s3, name) = (cloud.connection::<AwsConnection>(None).unwrap().s3().await, unique());
    s3.create_bucket().bucket(&name).send().await.unwrap();
    (s3, name)
}

async fn open_uploads(s3: &aws_sdk_s3::Client, bucket: &str) -> usize {
    s3.list_multipart_uploads().bucket(bucket).send().await.unwrap().uploads().len()
}

async fn serve(routes: axum::Router) -> String {
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", socket.local_addr().unwrap());
    tokio::spawn(axum::serve(socket, routes).into_future());
    endpoint
}
