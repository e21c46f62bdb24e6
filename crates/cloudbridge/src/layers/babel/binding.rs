//! The headers that travel beside an envelope. The body is the truth, and they are copies.

use super::Envelope;
use crate::{Error, ErrorKind, Message, Result, headers};

/// Sets them from the envelope, over any of the same names.
pub(crate) fn project(envelope: &Envelope, message: &mut Message) {
    let text = |value: Option<&str>| value.map(str::to_owned);
    let number = |value: Option<i64>| value.map(|number| number.to_string());
    for (name, value) in [
        (headers::BQ_JOB, text(Some(envelope.urn()))),
        (headers::BQ_TRACE_ID, text(envelope.trace_id())),
        (headers::BQ_MESSAGE_ID, text(envelope.id())),
        (headers::BQ_SCHEMA_VERSION, number(envelope.schema_version())),
        (headers::BQ_SOURCE_LANG, text(envelope.lang())),
        (headers::BQ_CREATED_AT, number(envelope.created_at())),
    ] {
        match value.filter(|value| !value.is_empty()) {
            Some(value) => message.headers_mut().insert(name.to_owned(), value),
            None => message.headers_mut().remove(name),
        };
    }
}

/// Why a body must not reach a handler.
#[derive(Clone)]
pub(crate) enum Rejection {
    /// The version gate has stopped it, and its body has not been looked at.
    Version(Error),
    Poison(Error),
}

/// Checks in the contract's order: the version gate, poison, and whether it is accepted.
pub(crate) fn read(message: &Message) -> Result<Envelope, Rejection> {
    let is_blank = |text: &str| text.bytes().all(|byte| matches!(byte, b' ' | b'\t'..=b'\r'));
    let version = message.header(headers::BQ_SCHEMA_VERSION);
    if let Some(version) = version.filter(|version| *version != "1" && !is_blank(version)) {
        let version = format!("{version:.20}");
        let problem = format!("its bq-schema-version is {version:?}, and only \"1\" is known");
        return Err(Rejection::Version(Error::new(ErrorKind::Unsupported, problem)));
    }
    accepted(message, ErrorKind::InvalidData).map_err(Rejection::Poison)
}

pub(crate) fn accepted(message: &Message, otherwise: ErrorKind) -> Result<Envelope> {
    let decoded = Envelope::decode(message.body());
    let checked = decoded.and_then(|envelope| envelope.check().map(|()| envelope));
    checked
        .map_err(|why| Error::new(otherwise, "the body is no BabelQueue envelope").with_source(why))
}
