//! No imported value is shown, wherever it is used and however that goes wrong.

use std::collections::HashMap;

use super::Safe;
use crate::config::shown;
use crate::support::assert_says;

const IMPORT: &str = "cloud.config.import: safe:x\n";

fn safe() -> Safe {
    Safe::with(&[("x", "Hunter2 \"é\"")])
}

#[track_caller]
fn assert_hides(error: &cloudbridge::Error, key: &str) {
    let whole = format!("{error} {error:#} {error:?}");
    assert!(!whole.to_lowercase().contains("hunter2"), "{whole}");
    assert_says(whole, &[key]);
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_has_one_inside_is_hidden_too() {
    let cloud =
        safe().load(&format!("{IMPORT}a: 'to ${{x}}'\nb: ['${{a}}']\nc: plain")).await.unwrap();
    assert_eq!(
        ["x", "a", "b", "c"].map(|key| shown(&cloud, key)),
        ["<hidden>", "<hidden>", "<hidden>", "plain"]
    );
    let setting = cloud.config().settings_under("x").remove(0);
    assert_eq!(setting.reveal(), Some("Hunter2 \"é\""));
    assert_says(setting.origin(), &["safe:x"]);
}

#[tokio::test(start_paused = true)]
async fn one_that_does_not_fit_the_applications_type_is_not_quoted() {
    #[derive(Debug, serde::Deserialize)]
    enum Mode {
        Fast,
    }
    let cloud = safe().load(&format!("{IMPORT}app.mode: 'a${{x}}'")).await.unwrap();
    for key in ["x", "app.mode"] {
        let config = cloud.config();
        for error in [
            config.get::<u16>(key).unwrap_err(),
            config.get::<bool>(key).unwrap_err(),
            config.get::<Mode>(key).unwrap_err(),
            config.get::<Vec<u16>>(key).unwrap_err(),
            config.get::<std::net::SocketAddr>(key).unwrap_err(),
            config.get::<HashMap<String, String>>(key).unwrap_err(),
        ] {
            assert_hides(&error, key);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_does_not_fit_a_key_of_ours_is_not_quoted() {
    for key in [
        "cloud.provider",
        "cloud.aws.region",
        "cloud.aws.endpoint",
        "cloud.messaging.missingQueue",
        "cloud.messaging.callTimeout",
        "cloud.messaging.largePayloads",
        "cloud.messaging.retry.maxAttempts",
        "cloud.queues.q.connection",
        "cloud.babelqueue.keys",
    ] {
        let error = safe().load(&format!("{IMPORT}{key}: ${{x}}")).await.unwrap_err();
        assert_hides(&error, key);
    }
}

#[tokio::test]
async fn a_connection_that_fails_does_not_quote_one() {
    let folder = tempfile::NamedTempFile::new().unwrap();
    let yaml = format!("{IMPORT}cloud.sqlite.path: {}/${{x}}/q.db", folder.path().display());
    let cloud = safe().load(&yaml).await.unwrap();
    assert!(!format!("{cloud:?}").contains("Hunter2"));
    assert_hides(&cloud.queue("q").send("x").await.unwrap_err(), "SQLITE");
    assert_hides(&cloud.kv().get("k").await.unwrap_err(), "SQLITE");
    assert_hides(
        &cloud.listeners().listen("q", Default::default(), async || {}).start().await.unwrap_err(),
        "SQLITE",
    );
}

#[tokio::test(start_paused = true)]
async fn a_destination_and_a_prefix_for_payloads_are_hidden_in_errors() {
    let settings = "cloud.provider: memory\n\
                    cloud.queues.q.destination: '${x}'\ncloud.streams.s.destination: '${x}'\n\
                    cloud.messaging: { missingQueue: fail, largePayloads: 'file:///dev/null/${x}/' }";
    let cloud = Safe::with(&[("x", "hunter2")]).load(&format!("{IMPORT}{settings}")).await.unwrap();
    assert_hides(&cloud.queue("q").send("body").await.unwrap_err(), "\"q\"");
    assert_hides(&cloud.stream("s").put("key", "body").await.unwrap_err(), "\"s\"");
    cloud.queue("other").create().await.unwrap();
    let too_large = cloud.queue("other").send(vec![0; 17 << 20]).await;
    assert_hides(&too_large.unwrap_err(), "largePayloads");
}
