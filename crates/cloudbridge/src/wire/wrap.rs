use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use cloudbridge_core::{Capabilities, Limits, clock};
use uuid::Uuid;

use super::headers::{CARRIED_ATTEMPTS, NOT_BEFORE, ONLY_FOR, PREFIX, WRAP};
use super::{Format, Packed, Unwrapped, VERSION};
use crate::{Error, ErrorKind, Message, Result};

/// The message as it goes to a queue with these capabilities. What the queue can carry is untouched.
pub(crate) fn wrap(
    unwrapped: Unwrapped,
    capabilities: &Capabilities,
    format: &dyn Format,
) -> Result<Message> {
    let Unwrapped { mut message, not_before, only_for, attempts, stored_bytes, unreadable } =
        unwrapped;
    let limits = &capabilities.limits;
    let mut packed = Packed { stored_bytes, ..Packed::default() };

    if capabilities.bare_envelopes {
        format.unbind(&mut message);
    }

    if limits.max_headers == 0 {
        // Another driver's note of types must not keep a bare message out of such a queue.
        let is_types =
            |name: &str| name.starts_with("x-cloudbridge-v1-") && name.ends_with("-types");
        message.headers_mut().retain(|name, _| !is_types(name));
    }

    let is_ordered = capabilities.ordering.is_supported();
    match message.group() {
        Some(group) if is_ordered && (limits.accepts_id)(group) => {}
        Some(group) => {
            let on_wire = is_ordered.then(|| legal_id(group, limits));
            packed.group = Some(group.to_owned());
            message = on_wire.into_iter().fold(message.without_group(), Message::with_group);
        }
        None if is_ordered => message = message.with_group(Uuid::new_v4().to_string()),
        None => {}
    }

    let marks = [
        not_before.map(|due| (NOT_BEFORE, clock::epoch_millis(due).to_string())),
        only_for.map(|one| (ONLY_FOR, format!("{} {}", one.topic, one.subscription))),
        attempts.map(|note| (CARRIED_ATTEMPTS, note)),
    ];
    // The driver reads this header and does not send it on, so no limit applies to it.
    let types = limits.types_header.filter(|name| message.header(name).is_some());
    let types = types.and_then(|name| message.headers_mut().remove_entry(name));
    // Only a wrapping that could not be undone goes out as it came.
    if unreadable.is_none() || message.header(WRAP).is_none() {
        let room = limits.max_headers.saturating_sub(marks.iter().flatten().count());
        message = fit(message, packed, types.as_ref(), room, limits)?;
    }
    for (name, value) in marks.into_iter().flatten() {
        message = message.with_header(name, value);
    }

    let (size, max) = (limits.size_of(&message), limits.max_message_bytes);
    if size > max && (types.is_none() || size - base64_overhead(&message) > max) {
        let wrapped = if message.header(WRAP).is_some() { " once wrapped" } else { "" };
        let problem = format!("the message is {size} bytes{wrapped}, and the limit is {max}");
        return Err(Error::new(ErrorKind::TooLarge, problem));
    }
    Ok(types.into_iter().fold(message, |message, (name, value)| message.with_header(name, value)))
}

/// How much smaller the headers are on the wire, if all that may be binary are. Only the driver
/// knows which are, so within this margin the broker decides.
fn base64_overhead(message: &Message) -> usize {
    let saved = |text: &String| BASE64_STANDARD.decode(text).map_or(0, |it| text.len() - it.len());
    message.headers().values().map(saved).sum()
}

/// `id` if the broker takes it, or else a stand-in that is the same for the same `id`.
pub(crate) fn legal_id(id: &str, limits: &Limits) -> String {
    if (limits.accepts_id)(id) {
        return id.to_owned();
    }
    Uuid::new_v5(&Uuid::NAMESPACE_OID, id.as_bytes()).to_string()
}

/// `room` is how many headers the result may have. `types` is the driver's [`Limits::types_header`].
fn fit(
    mut message: Message,
    mut packed: Packed,
    types: Option<&(String, String)>,
    room: usize,
    limits: &Limits,
) -> Result<Message> {
    // A header of the user's that has one of these names would be taken for ours.
    let cannot_travel = |name: &str, value: &str| {
        [WRAP, NOT_BEFORE, ONLY_FOR, CARRIED_ATTEMPTS].contains(&name)
            || !(limits.accepts_header)(name, value)
    };
    // Changing the headers copies them, which most messages can do without.
    if message.headers().iter().any(|(name, value)| cannot_travel(name, value)) {
        let headers = message.headers_mut();
        packed.headers = headers.extract_if(.., |name, value| cannot_travel(name, value)).collect();
    }
    let body_travels = (limits.accepts_body)(message.body());
    let nothing_packed = |packed: &Packed| packed.headers.is_empty() && packed.group.is_none();
    let stored = packed.stored_bytes.map(|size| format!(";stored={size}")).unwrap_or_default();
    if body_travels
        && stored.is_empty()
        && nothing_packed(&packed)
        && message.headers().len() <= room
    {
        return Ok(message);
    }

    let Some(room) = room.checked_sub(1) else {
        let problem = "this queue cannot carry the message as it is, and has no header to spare for \
                       wrapping it; send a plain text body without headers";
        return Err(Error::new(ErrorKind::Unsupported, problem));
    };
    if message.headers().len() > room {
        // Other consumers care for the user's headers, so ours are the first to be packed. An
        // envelope's are the last, since its version is read from them.
        let mut names: Vec<String> = message.headers().keys().cloned().collect();
        names.sort_by_key(|name| (name.starts_with(PREFIX), !name.starts_with("bq-")));
        let surplus = names[room..].iter().filter_map(|n| message.headers_mut().remove_entry(n));
        packed.headers.extend(surplus);
    }
    // The driver cannot give a packed header its type, so the types are packed with it.
    if packed.headers.keys().any(|name| !name.starts_with(PREFIX)) {
        packed.headers.extend(types.cloned());
    }

    let mut marker = format!("{VERSION}{stored}");
    let body = match message.body() {
        body if body_travels => body.clone(),
        body if body.is_empty() => {
            marker.push_str(";body=empty");
            "-".into()
        }
        body => {
            marker.push_str(";body=base64");
            BASE64_STANDARD.encode(body).into()
        }
    };
    if !nothing_packed(&packed) {
        marker.push_str(";packed=");
        BASE64_URL_SAFE_NO_PAD.encode_string(Message::json(&packed)?.body(), &mut marker);
    }
    if (limits.accepts_header)(WRAP, &marker) {
        return Ok(message.with_body(body).with_header(WRAP, marker));
    }

    packed.body = Some(BASE64_STANDARD.encode(message.body()));
    let body = BASE64_URL_SAFE_NO_PAD.encode(Message::json(&packed)?.body());
    Ok(message.with_body(body).with_header(WRAP, format!("{VERSION}{stored};body=packed")))
}
