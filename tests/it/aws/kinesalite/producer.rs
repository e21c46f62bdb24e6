use cloudbridge::ErrorKind;
use futures_util::future::join_all;

use super::{proxied, put};
use crate::aws::proxy::{Fault, Proxy};
use crate::support::assert_says;

fn keys_by_request(proxy: &Proxy) -> Vec<String> {
    let keys = |body: serde_json::Value| {
        let records = body["Records"].as_array().unwrap().iter();
        records.map(|record| record["PartitionKey"].as_str().unwrap()).collect()
    };
    proxy.bodies_of("PutRecords").into_iter().map(keys).collect()
}

#[tokio::test]
async fn only_the_failed_record_is_sent_again_and_before_the_next_of_its_key() {
    let (_, stream, proxy) = proxied(1).await;
    let throttled = Fault::FailEntry("ProvisionedThroughputExceededException");
    proxy.spoil_next("PutRecords", &[throttled, Fault::FailEntry("InternalFailure")]);
    let results = stream.put_batch([("a", "1"), ("b", "1"), ("b", "2"), ("a", "2")]).await;
    let ids = Vec::from_iter(results.into_iter().map(|id| id.unwrap().position));
    assert!(ids.is_sorted(), "{ids:?}");
    assert_eq!(keys_by_request(&proxy), ["ab", "b", "b", "ba"]);
}

#[tokio::test]
async fn a_record_that_fails_for_good_keeps_its_followers_back() {
    let (_, stream, proxy) = proxied(1).await;
    proxy.spoil_next("PutRecords", &[Fault::FailEntry("AccessDeniedException")]);
    let mut results = stream.put_batch([("a", "1"), ("b", "1"), ("b", "2"), ("a", "2")]).await;
    let kinds =
        Vec::from_iter(results.iter().map(|it| it.as_ref().err().map(|error| error.kind())));
    assert_eq!(kinds, [None, Some(ErrorKind::Unauthorized), Some(ErrorKind::Conflict), None]);
    assert_says(results.remove(1).unwrap_err(), &["cannot put to", stream.name(), "IAM"]);
    assert_eq!(keys_by_request(&proxy), ["ab", "a"]);
}

#[tokio::test]
async fn records_share_requests_of_at_most_500() {
    let (_, stream, proxy) = proxied(2).await;
    put(&stream, 0..1200).await;
    join_all((0..100).map(|_| stream.put("k", "alone")))
        .await
        .into_iter()
        .for_each(|it| drop(it.unwrap()));
    stream
        .put_unordered([("k", "unordered"); 50])
        .await
        .into_iter()
        .for_each(|it| drop(it.unwrap()));
    let requests = proxy.bodies_of("PutRecords");
    let mut sizes =
        Vec::from_iter(requests.iter().map(|it| it["Records"].as_array().unwrap().len()));
    sizes.sort_unstable();
    assert_eq!(sizes, [50, 100, 200, 500, 500]);
}
