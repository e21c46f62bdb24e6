use super::redis_server::{LARAVEL_LACKS, LIST_LACKS};
use super::{at, conforms, url_of};
use crate::testbed;

#[tokio::test(flavor = "multi_thread")]
async fn the_native_layout_conforms_over_tls_and_resp3() {
    let port = testbed::port("valkey") + 1;
    let cloud = at(&format!("rediss://secure:p%40ss%20word@localhost:{port}/2?protocol=resp3"));
    conforms(cloud.set("cloud.redis.caFile", testbed::authority("valkey")), &[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_babelqueue_layouts_conform() {
    let with = |layout| at(&url_of("valkey")).set("cloud.redis.layout", layout);
    tokio::join!(conforms(with("laravel"), LARAVEL_LACKS), conforms(with("list"), LIST_LACKS));
}

#[tokio::test]
async fn only_real_failures_are_attempts() {
    super::crashes::attempts_are_true(|| at(&url_of("valkey"))).await;
}
