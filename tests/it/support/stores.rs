//! What the tests of every object store and secret service have in common.

use axum::body::{Body, to_bytes};
use axum::http::{Method, Request};
use cloudbridge::object::{Access, Object, WriteOptions};
use cloudbridge::{Bytes, Cloud, CloudBuilder, Result};
use cloudbridge_conformance::{Report, SecretStore, Suite};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::io::AsyncWriteExt;

use super::{millis, secs};

/// Written in three parts.
pub(crate) const LARGE: usize = 12 << 20;

pub(crate) fn noise(size: usize) -> Bytes {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(size as u64).fill(&mut bytes);
    bytes.into()
}

pub(crate) async fn object_suite(cloud: CloudBuilder, prefix: &str) -> Report {
    Suite::new(cloud).patience(secs(60)).objects(prefix).only("object/").run().await.unwrap()
}

pub(crate) async fn passes_object_suite(cloud: CloudBuilder, prefix: &str) {
    let report = object_suite(cloud, prefix).await;
    assert!(report.passed() && report.skipped().count() == 0, "{report}");
}

/// For a server that is known to differ from the real service in this one case.
pub(crate) async fn passes_object_suite_but(case: &str, cloud: CloudBuilder, prefix: &str) {
    let report = object_suite(cloud, prefix).await;
    let others = Vec::from_iter(report.failed().chain(report.skipped()));
    assert_eq!(others, [format!("object/{case}")], "{report}");
}

pub(crate) async fn passes_stream_suite(cloud: CloudBuilder) {
    let report =
        Suite::new(cloud).patience(secs(60)).streams().only("stream/").run().await.unwrap();
    assert!(report.passed() && report.skipped().count() == 0, "{report}");
}

pub(crate) async fn passes_secret_suite(
    cloud: CloudBuilder,
    store: impl SecretStore,
    skips: &[&str],
) {
    let report = Suite::new(cloud).secrets(store).only("secret/").run().await.unwrap();
    assert!(report.passed(), "{report}");
    assert_eq!(Vec::from_iter(report.skipped()), skips);
}

pub(crate) async fn importing(cloud: CloudBuilder, entry: &str) -> Result<Cloud> {
    cloud.set("cloud.config.import", entry).build().await
}

/// Returns the status and the body.
pub(crate) async fn http(
    method: Method,
    url: &str,
    headers: &[(&str, &str)],
    body: impl Into<Body>,
) -> (u16, Bytes) {
    let request = Request::builder().method(method).uri(url);
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let client = Client::builder(TokioExecutor::new()).build_http();
    let reply = client.request(request.body(body.into()).unwrap()).await.unwrap();
    (reply.status().as_u16(), to_bytes(Body::new(reply), usize::MAX).await.unwrap())
}

/// For a server that checks them. `headers` are what it demands of a `PUT`.
pub(crate) async fn presigned_urls_allow_one_thing(folder: &Object, headers: &[(&str, &str)]) {
    let object = folder.join("a b+é?/report 1%.txt").unwrap();
    let sign = async |access, lasts| object.presign(access, lasts).await.unwrap();
    let (read, write) = (sign(Access::Read, secs(600)).await, sign(Access::Write, secs(600)).await);
    assert_eq!(http(Method::PUT, &write, headers, "by URL").await.0 / 100, 2);
    assert_eq!(object.text().await.unwrap(), "by URL");
    assert_eq!(http(Method::GET, &read, &[], ()).await, (200, "by URL".into()));

    let (other, unsigned) = (read.replace("report", "export"), object.web_url().await.unwrap());
    for (method, url) in [
        (Method::PUT, &read),
        (Method::GET, &write),
        (Method::GET, &other),
        (Method::GET, &unsigned),
    ] {
        let body = if method == Method::PUT { "forged" } else { "" };
        let (status, _) = http(method.clone(), url, headers, body).await;
        assert!(matches!(status, 401 | 403), "{method} {url}: {status}");
    }
    let brief = sign(Access::Read, secs(1)).await;
    until(async || http(Method::GET, &brief, &[], ()).await.0 != 200).await;
}

/// Overwrites an object and gives up after 12 MiB, both in order and by dropping the writer.
pub(crate) async fn an_unfinished_write_leaves_nothing(
    object: &Object,
    open_uploads: impl AsyncFn() -> usize,
) {
    object.put("old").await.unwrap();
    for is_dropped in [false, true] {
        let mut writer = object.writer(WriteOptions::new()).await.unwrap();
        writer.write_all(&noise(LARGE)).await.unwrap();
        until(async || open_uploads().await == 1).await;
        if is_dropped {
            drop(writer);
            until(async || open_uploads().await == 0).await;
        } else {
            writer.abort().await.unwrap();
            assert_eq!(open_uploads().await, 0);
        }
        assert_eq!(object.text().await.unwrap(), "old");
    }
}

/// For a bucket that keeps versions. Returns the first and the latest.
pub(crate) async fn a_url_reads_a_version(cloud: &Cloud, url: &str) -> (Object, Object) {
    let latest = cloud.object(url).unwrap();
    let version = latest.put("one").await.unwrap().version.unwrap();
    assert_eq!(latest.info().await.unwrap().version.as_ref(), Some(&version));
    let in_parts = latest.put(noise(LARGE)).await.unwrap().version;
    assert_eq!(latest.info().await.unwrap().version, in_parts);
    latest.put("second").await.unwrap();
    let first = cloud.object(format!("{url}^{version}")).unwrap();
    assert_eq!((&*first.text().await.unwrap(), first.info().await.unwrap().size), ("one", 3));
    super::assert_says(first.put("x").await.unwrap_err(), &["names a version"]);
    (first, latest)
}

pub(crate) async fn a_url_picks_a_version(cloud: &Cloud, url: &str) {
    let (first, latest) = a_url_reads_a_version(cloud, url).await;
    first.delete().await.unwrap();
    assert_eq!((first.exists().await.unwrap(), &*latest.text().await.unwrap()), (false, "second"));
}

/// Waits for a state that no event announces.
async fn until(holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(millis(50)).await;
        }
    };
    tokio::time::timeout(secs(90), wait).await.expect("it never happened");
}
