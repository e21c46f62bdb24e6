//! AMQP's typed header values, which other publishers use.

use lapin::types::AMQPValue;
use serde_json::Value;

/// Text as it is, and anything else as JSON.
pub(super) fn as_text(value: &AMQPValue) -> String {
    match json(value) {
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// Also from text, as which BabelQueue's SDKs pass headers on.
pub(super) fn number(value: &AMQPValue) -> Option<u64> {
    match json(value) {
        Value::String(text) => text.parse().ok(),
        other => other.as_u64(),
    }
}

fn json(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::Boolean(it) => (*it).into(),
        AMQPValue::ShortShortInt(it) => (*it).into(),
        AMQPValue::ShortShortUInt(it) => (*it).into(),
        AMQPValue::ShortInt(it) => (*it).into(),
        AMQPValue::ShortUInt(it) => (*it).into(),
        AMQPValue::LongInt(it) => (*it).into(),
        AMQPValue::LongUInt(it) => (*it).into(),
        AMQPValue::LongLongInt(it) => (*it).into(),
        AMQPValue::Timestamp(it) => (*it).into(),
        AMQPValue::Float(it) => (*it).into(),
        AMQPValue::Double(it) => (*it).into(),
        AMQPValue::DecimalValue(it) => (f64::from(it.value) / 10_f64.powi(it.scale.into())).into(),
        AMQPValue::ShortString(it) => it.as_str().into(),
        AMQPValue::LongString(it) => String::from_utf8_lossy(it.as_bytes()).into(),
        AMQPValue::ByteArray(it) => String::from_utf8_lossy(it.as_slice()).into(),
        AMQPValue::FieldArray(it) => it.into_iter().map(json).collect(),
        AMQPValue::FieldTable(it) => it.into_iter().map(|(k, v)| (k.as_str(), json(v))).collect(),
        AMQPValue::Void => Value::Null,
    }
}
