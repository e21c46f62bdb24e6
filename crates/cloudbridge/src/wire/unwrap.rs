use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use cloudbridge_core::clock;
use cloudbridge_core::queue::Subscriber;

use super::headers::{CARRIED_ATTEMPTS, NOT_BEFORE, ONLY_FOR, UNREADABLE, WRAP};
use super::{Packed, Unwrapped, VERSION};
use crate::{BoxError, Bytes, Error, ErrorKind, Message};

/// The message as it was sent.
pub(crate) fn unwrap(mut message: Message) -> Unwrapped {
    if message.headers().is_empty() {
        return Unwrapped::new(message);
    }
    // Only a listener reads it, and no other copy may inherit it.
    message.headers_mut().remove(CARRIED_ATTEMPTS);
    let due = message.header(NOT_BEFORE).and_then(|millis| millis.parse().ok());
    let not_before = due.map(clock::from_epoch_millis);
    if not_before.is_some() {
        message.headers_mut().remove(NOT_BEFORE);
    }
    let names = message.header(ONLY_FOR).and_then(|names| names.split_once(' '));
    let only_for = names.map(|(topic, subscription)| Subscriber::new(topic, subscription));
    if only_for.is_some() {
        message.headers_mut().remove(ONLY_FOR);
    }

    let (mut stored_bytes, mut unreadable) = (None, None);
    match message.header(WRAP).map(|marker| open(marker, message.body())) {
        None => {}
        Some(Ok((body, packed))) => {
            message.headers_mut().remove(WRAP);
            message.headers_mut().extend(packed.headers);
            (message, stored_bytes) = (message.with_body(body), packed.stored_bytes);
            if let Some(group) = packed.group {
                message = message.with_group(group);
            }
        }
        Some(Err(cause)) => {
            let problem = format!("the message's {WRAP} wrapping cannot be undone");
            unreadable = Some(Error::new(ErrorKind::InvalidData, problem).with_source(cause));
        }
    }
    if message.header(UNREADABLE).is_some() {
        let problem = format!("its stored headers cannot be read; {UNREADABLE} has them in base64");
        unreadable = Some(Error::new(ErrorKind::InvalidData, problem));
    }
    Unwrapped { message, not_before, only_for, attempts: None, stored_bytes, unreadable }
}

fn open(marker: &str, wire_body: &Bytes) -> Result<(Bytes, Packed), BoxError> {
    let unpack = |text: &[u8]| -> Result<Packed, BoxError> {
        Ok(serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(text)?)?)
    };

    let mut parts = marker.split(';');
    if parts.next() != Some(VERSION) {
        return Err(format!("it is not {VERSION}; if a newer release sent it, upgrade").into());
    }
    let (mut body, mut packed, mut stored_bytes) = (wire_body.clone(), Packed::default(), None);
    for part in parts {
        match part.split_once('=') {
            Some(("body", "empty")) => body = Bytes::new(),
            Some(("body", "base64")) => body = BASE64_STANDARD.decode(wire_body)?.into(),
            Some(("body", "packed")) => {
                packed = unpack(wire_body)?;
                body = BASE64_STANDARD.decode(packed.body.take().ok_or("it has no body")?)?.into();
            }
            Some(("packed", text)) => packed = unpack(text.as_bytes())?,
            Some(("stored", size)) => stored_bytes = Some(size.parse()?),
            _ => return Err("it has an unknown part; if a newer release sent it, upgrade".into()),
        }
    }
    Ok((body, Packed { stored_bytes, ..packed }))
}
