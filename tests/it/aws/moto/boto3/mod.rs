//! S3 and the secret services, with Python's SDK on the other side.

mod s3;
mod secrets;

use serde_json::Value;

use super::key;
use crate::testbed;

async fn boto3(service: &str, method: &str, arguments: Value) -> Value {
    let [id, secret] = key();
    let call = [&testbed::endpoint("moto"), service, method, &arguments.to_string(), &id, &secret];
    serde_json::from_str(&testbed::python("boto3", "boto3_call.py", &call).await).unwrap()
}
