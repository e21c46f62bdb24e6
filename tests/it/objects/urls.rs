use cloudbridge::object::ObjectUrl;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

fn url(text: &str) -> ObjectUrl {
    text.parse().unwrap()
}

#[test]
fn a_key_is_literal_and_keeps_its_trailing_slash() {
    for (text, key, version, is_prefix) in [
        ("s3://b/a%20b?c#d", "a%20b?c#d", None, false),
        ("S3://b/Path/", "Path/", None, true),
        ("s3://b/", "", None, true),
        ("s3://b//a/../b", "/a/../b", None, false),
        ("s3://b/k^v1", "k", Some("v1"), false),
        ("s3://b/2^3^", "2^3", None, false),
        ("s3://b/2^3/k", "2^3/k", None, false),
    ] {
        let url = url(text);
        assert_eq!((url.scheme(), url.bucket(), url.key()), ("s3", "b", key));
        assert_eq!((url.version(), url.is_prefix()), (version, is_prefix), "{text}");
    }
}

#[test]
fn a_malformed_url_is_refused_and_not_quoted() {
    for text in
        ["s3://b", "s3:///k", "b/k", "://b/k", "s3://u:hunter2@b/k", "s3://../k", "file://k/k"]
    {
        assert!(!text.parse::<ObjectUrl>().unwrap_err().to_string().contains("hunter2"));
    }
}

#[test]
fn a_relative_name_is_joined_with_one_slash_and_cannot_escape() {
    for (base, name) in
        [("s3://b/site/", "css/a"), ("s3://b/site", "css/a"), ("s3://b/site/", "//css/a")]
    {
        assert_eq!(url(base).join(name).unwrap(), url("s3://b/site/css/a"));
    }
    assert_eq!(url("s3://b/site/").join("s3://other/k").unwrap().key(), "site/s3://other/k");
    for name in ["..", "../a", "a/../../b", "./a", "..\\a", "/../a"] {
        assert_says(url("file:///srv/").join(name).unwrap_err(), &["may not be in file:///srv/"]);
    }
}

#[tokio::test]
async fn a_url_is_a_typed_value_of_the_configuration() {
    #[derive(Debug, serde::Deserialize)]
    struct Site {
        terms: ObjectUrl,
    }
    let cloud = builder().set("site.terms", "memory://legal/terms.txt").set("bad.terms", "s3://b");
    let cloud = cloud.build().await.unwrap();
    let Site { terms } = cloud.config().get("site").unwrap();
    cloud.object(&terms).unwrap().put("Be kind.").await.unwrap();
    assert!(cloud.object("memory://legal/terms.txt").unwrap().exists().await.unwrap());
    assert_says(cloud.config().get::<Site>("bad").unwrap_err(), &["bad.terms", "after its bucket"]);
    assert_says(cloud.object("ftp://b/k").unwrap_err(), &["`ftp:`", "s3", "check the spelling"]);
    assert_says(cloud.object("memory://b/").unwrap().put("x").await.unwrap_err(), &["needs a key"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_joined_url_is_the_same_after_printing(name in "[a^/. %é]{0,8}", is_file: bool) {
        let base = url(if is_file { "file:///top/" } else { "s3://b/top/" });
        if let Ok(joined) = base.join(&name) {
            prop_assert!(joined.key().starts_with("top/") && joined.version().is_none());
            prop_assert_eq!(url(&joined.to_string()), joined);
        }
    }
}
