//! The BabelQueue conformance suite. Each section's `description` in its manifest specifies the
//! function of the same name here.

mod codec;
mod features;

use std::io::Write;
use std::path::Path;

use serde_json::Value;

use super::{list, parsed};

const FOLDER: &str = "../../.testbed/babelqueue_suite/babelqueue-1.24.0/tests/conformance";
const VERSION: &str = "1.8.0";

/// Runs one case, given also its section.
type Runner = fn(&Value, &Value);

const RUN: [(&str, usize, Runner); 15] = [
    ("cases", 8, codec::cases),
    ("data_shape", 2, codec::data_shape),
    ("trim", 35, codec::trim),
    ("job_type", 11, codec::job_type),
    ("identity_verdict", 97, codec::identity_verdict),
    ("kafka_poison", 92, codec::kafka_poison),
    ("roundtrip", 9, codec::roundtrip),
    ("forbidden_keys", 7, codec::forbidden_keys),
    ("extension_write", 5, codec::extension_write),
    ("encode_reject", 13, codec::encode_reject),
    ("poison_dlq", 43, features::poison_dlq),
    ("idempotency", 7, features::idempotency),
    ("traceparent", 14, features::traceparent),
    ("payload_schema", 7, features::payload_schema),
    ("payload_schema_unicode", 6, features::payload_schema),
];

const NOT_RUN: [(&str, &str); 3] = [
    ("run by the engine's tests", "retry_backoff sqs asb version_gate_sqs version_gate_asb delay"),
    ("run by the brokers' tests", "redis redis_delay redis_layout rabbitmq"),
    (
        "CloudBridge lacks the broker",
        "kafka backoff pulsar pulsar_exhaustion version_gate_pulsar artemis version_gate_artemis",
    ),
];

fn read(file: &str) -> Vec<u8> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(FOLDER).join(file);
    std::fs::read(&path).unwrap_or_else(|error| {
        panic!("{}: {error}; run `testbed/run install babelqueue_suite`", path.display())
    })
}

fn cases_of(section: &Value) -> Vec<&Value> {
    let lists = [section, &section["cases"], &section["sequences"]["cases"]];
    section.get("dedup_key").into_iter().chain(lists.into_iter().flat_map(list)).collect()
}

#[test]
fn broker_free_sections_pass() {
    let manifest = parsed(read("manifest.json"));
    assert_eq!(manifest["conformance_version"], VERSION);

    let mut report = String::new();
    for (name, count, run) in RUN {
        let cases = cases_of(&manifest[name]);
        assert_eq!(cases.len(), count, "cases in {name}");
        for case in cases {
            let passed = std::panic::catch_unwind(|| run(case, &manifest[name])).is_ok();
            assert!(passed, "{name}: {}", case["name"]);
        }
        report += &format!("  {name}: {count}\n");
    }
    for (why, names) in NOT_RUN {
        report += &format!("  not run here ({why}): {names}\n");
    }

    let not_run = NOT_RUN.iter().flat_map(|(_, names)| names.split(' '));
    let mut named: Vec<_> = RUN.iter().map(|(name, ..)| *name).chain(not_run).collect();
    let mut all: Vec<_> = manifest["sections"].as_object().unwrap().keys().collect();
    named.sort_unstable();
    all.sort_unstable();
    assert_eq!(named, all, "every section is either run or named");

    // Not `eprintln!`, which the test harness would capture.
    let total: usize = RUN.iter().map(|(_, count, _)| count).sum();
    write!(std::io::stderr(), "\nBabelQueue suite {VERSION}: {total} cases passed\n{report}")
        .unwrap();
}
