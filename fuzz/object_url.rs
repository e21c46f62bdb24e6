//! Object URLs: each reads back as itself, and no name leads out of its prefix.
#![no_main]

use cloudbridge::object::ObjectUrl;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (text, name) = text.split_once('\n').unwrap_or((text, ""));
    let Ok(url) = text.parse::<ObjectUrl>() else { return };
    assert_eq!(url.to_string().parse::<ObjectUrl>().unwrap(), url);
    let Ok(inner) = url.join(name) else { return };
    assert_eq!(inner.to_string().parse::<ObjectUrl>().unwrap(), inner);
    let added = inner.key().strip_prefix(url.key()).unwrap();
    assert!(inner.bucket() == url.bucket() && added.split(['/', '\\']).all(|part| part != ".."));
});
