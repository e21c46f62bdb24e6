use std::fs;

use cloudbridge_envelope::{ErrorKind, Schema, SchemaProvider, Schemas};

use crate::support::{logged, schema};

fn verdict(rule: &str, data: &str) -> String {
    schema(rule).check(data).map(|violation| violation.to_string()).unwrap_or_default()
}

#[test]
fn each_keyword_passes_and_fails() {
    for (rule, valid, invalid, reason) in [
        (r#"{"const":1}"#, "1", "1.0", "wrong_const"),
        (r#"{"const":0}"#, "-0", "false", "wrong_const"),
        (r#"{"const":1.5}"#, "15e-1", r#""1.5""#, "wrong_const"),
        (r#"{"const":9007199254740993}"#, "9007199254740993", "9007199254740992", "wrong_const"),
        (r#"{"const":{"a":[1,2],"b":"é"}}"#, r#"{"b":"\u00e9","a":[1,2]}"#, "{}", "wrong_const"),
        (r#"{"enum":[[[1],2],null]}"#, "null", "[[1,2]]", "not_in_enum"),
        (r#"{"type":"null"}"#, "null", "0", "not_null"),
        (r#"{"type":"boolean"}"#, "false", "0", "not_a_boolean"),
        (r#"{"type":"number"}"#, "1e2", "true", "not_a_number"),
        (r#"{"type":"integer"}"#, "1.0", "1.5", "not_an_integer"),
        (r#"{"type":"string"}"#, r#""""#, "1", "not_a_string"),
        (r#"{"type":"array"}"#, "[1]", "{}", "not_an_array"),
        (r#"{"type":"object"}"#, r#"{"a":1}"#, "[]", "not_an_object"),
        (r#"{"type":"number","minimum":0.5}"#, "0.5", "0.49", "below_minimum"),
        (r#"{"type":"string","minLength":2}"#, r#""é\n""#, r#""\ud83d\ude00""#, "below_min_length"),
        ("{}", "1", "{", "not_json"),
    ] {
        assert_eq!(verdict(rule, valid), "", "{rule}");
        assert_eq!(verdict(rule, invalid), format!("<root>: {reason}"), "{rule}");
    }
}

#[test]
fn keywords_outside_the_subset_or_without_their_type_are_ignored() {
    let rule = r#"{"required":["a"],"additionalProperties":false,"not":{},"type":["array"],MARK}"#;
    assert_eq!(verdict(rule, r#"{"b":1}"#), "");
}

#[test]
fn the_first_violation_has_its_path() {
    let rule = r#"{"type":"object","required":["z"],"properties":{"a":{"type":"object",
        "additionalProperties":false,"properties":{"b":{"type":"array","items":{"type":"null"}}}},
        "z":{"type":"null"}}}"#;
    for (data, expected) in [
        (r#"{"a":1}"#, "z: missing_required"),
        (r#"{"z":1,"a":1}"#, "z: not_null"),
        (r#"{"a":{"b":[null,null,1,2]},"z":1}"#, "a.b[2]: not_null"),
        (r#"{"a":{"b":[null],"c":1},"z":1}"#, "a.c: additional_not_allowed"),
        (r#"{"a":{"b":[null]},"free":1,"z":1}"#, "z: not_null"),
        (r#"{"z":1,"z":null}"#, ""),
    ] {
        assert_eq!(verdict(rule, data), expected);
    }
}

#[test]
fn a_name_inside_a_marked_value_is_not_quoted() {
    let closed = r#""type":"object","additionalProperties":false"#;
    for home in [
        format!(r#"{{MARK,"type":"array","items":{{{closed}}}}}"#),
        format!(r#"{{"allOf":[{{MARK}}],"type":"array","items":{{{closed}}}}}"#),
    ] {
        let schema = schema(&format!(r#"{{"type":"object","properties":{{"home":{home}}}}}"#));
        let error = schema.validate(r#"{"home":[{"secret":1}]}"#).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Violation);
        assert_eq!(
            error.to_string(),
            "`data` breaks its schema: home[0].*: additional_not_allowed"
        );
    }
}

#[test]
fn a_schema_is_a_json_object() {
    for text in ["", "[]", "true", "{,}"] {
        assert_eq!(Schema::parse(text).unwrap_err().kind(), ErrorKind::InvalidSchema);
    }
}

const ENTRY: &str = r#"{"urn":"urn:a","schema":"v1/a.json"}"#;

fn load(registry: &str, schema: &str) -> Result<Schemas, cloudbridge_envelope::Error> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("v1")).unwrap();
    fs::write(folder.path().join("v1/a.json"), schema).unwrap();
    fs::write(folder.path().join("registry.json"), registry).unwrap();
    Schemas::from_registry(folder.path().join("registry.json"))
}

#[test]
fn a_registry_saved_on_windows_is_read() {
    let registry = format!("\u{FEFF}{{\r\n\"schemas\": [{ENTRY}]\r\n}}\r\n");
    let schemas = load(&registry, "\u{FEFF}{\r\n\"type\": \"null\"}\r\n").unwrap();
    assert_eq!(schemas.schema("urn:a").unwrap().unwrap().check("{}").unwrap().reason(), "not_null");
    assert!(schemas.schema("urn:b").unwrap().is_none());
}

#[test]
fn a_registry_s_errors_name_the_file() {
    let of = |entries: &str| format!(r#"{{"schemas":[{entries}]}}"#);
    for (registry, schema, expected) in [
        ("{".to_owned(), "{}", "registry.json is not JSON"),
        ("{}".to_owned(), "{}", "registry.json needs an array `schemas`"),
        (of(r#"{"urn":"urn:a"}"#), "{}", "registry.json needs a string `schema` in `schemas[0]`"),
        (of(&[ENTRY, ENTRY].join(",")), "{}", "registry.json lists urn:a twice"),
        (of(&ENTRY.replace("a.json", "b.json")), "{}", "b.json for urn:a: "),
        (of(ENTRY), "{]", "a.json for urn:a is not JSON"),
    ] {
        let shown = logged(&load(&registry, schema).unwrap_err());
        assert!(shown.contains(expected), "{shown}");
    }
}
