mod babelqueue_sdk;
mod babelqueue_suite;
mod connections;
mod layouts;
mod native;
mod stored;

use cloudbridge::{Cloud, CloudBuilder};

use super::{at, conforms, url_of};

pub(super) const LARAVEL_LACKS: &[&str] = &[
    "groups/",
    "p05_",
    "p01_copies_keep_their_group",
    "a_repeated_id_is_dropped",
    "a_message_can_be_picked",
    "a_message_can_be_replaced",
    "p03_a_message_that_keeps_coming_back",
];
pub(super) const LIST_LACKS: &[&str] = &[
    "groups/",
    "p05_",
    "p01_copies_keep_their_group",
    "a_repeated_id_is_dropped",
    "a_message_can_be_picked",
    "a_message_can_be_replaced",
    "p03_a_message_that_keeps_coming_back",
    "a_delay_is_kept",
    "a_release_can_wait",
];

fn builder() -> CloudBuilder {
    at(&url_of("redis_server"))
}

async fn with_layout(layout: &str) -> Cloud {
    builder().set("cloud.redis.layout", layout).build().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_native_layout_conforms() {
    conforms(builder(), &[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_babelqueue_layouts_conform() {
    let with = |layout| builder().set("cloud.redis.layout", layout);
    tokio::join!(conforms(with("laravel"), LARAVEL_LACKS), conforms(with("list"), LIST_LACKS));
}
