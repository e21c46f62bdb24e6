//! Holds the envelope's decoder to serde_json, and to itself.
#![no_main]

use cloudbridge_envelope::{DeadLetter, Envelope, ErrorKind, Reason, poison_record};
use serde::de::IgnoredAny;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    check(body);
    // As an unknown member, any JSON must pass, and random bytes get past the first checks.
    let wrapped = [br#"{"job":"x","other":["#, body, b"]}"].concat();
    let refusal = check(&wrapped);
    assert!(!is_json(body) || matches!(refusal, None | Some(ErrorKind::TooLarge)));
});

fn is_json(bytes: &[u8]) -> bool {
    std::str::from_utf8(bytes).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

/// Returns why the body is poison, if it is.
fn check(body: &[u8]) -> Option<ErrorKind> {
    let cause = DeadLetter::new(Reason::Poison, "q", 0).with_failed_at(1);
    let record = poison_record(body, &cause);
    assert!(is_json(&record));
    assert_eq!(DeadLetter::of(&record).as_ref(), Some(&cause));

    let envelope = match Envelope::decode(body) {
        Ok(envelope) => envelope,
        Err(error) => return Some(error.kind()),
    };
    assert!(is_json(body));

    let encoded = envelope.encode();
    let again = Envelope::decode(&encoded).unwrap();
    assert!(again.warnings().is_empty());
    assert_eq!((again.encode(), again.accepts()), (encoded, envelope.accepts()));
    assert_eq!(DeadLetter::of(&envelope.annotate(&cause).encode()), Some(cause));

    // A `Value` cannot hold every envelope: deep ones, huge numbers, half a surrogate pair.
    if let Ok(value) = serde_json::from_slice::<Value>(body) {
        assert!(value["job"] == envelope.urn() || value["urn"] == envelope.urn());
        assert_eq!(envelope.trace_id(), value["trace_id"].as_str());
        assert_eq!(envelope.id(), value["meta"]["id"].as_str());
        assert_eq!(envelope.data_as::<Value>().unwrap(), value["data"]);
    }
    None
}
