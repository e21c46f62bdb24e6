//! A message as one string: the time of sending in epoch milliseconds (8 bytes), the lengths of the
//! group and of the headers (4 bytes each, all big-endian), the group, the headers as JSON, the body.

use base64::prelude::{BASE64_STANDARD, Engine};
use cloudbridge_core::headers::UNREADABLE;
use cloudbridge_core::queue::Stored;
use cloudbridge_core::{Bytes, Message, clock, store};

use crate::counts::Counts;

/// The group's length where there is none.
const NO_GROUP: u32 = u32::MAX;
/// The bytes of the time and the two lengths.
const PREAMBLE: usize = 16;

pub(super) fn encode(message: &Message, sent_at: u64, out: &mut Vec<u8>) {
    let (group, headers) = (message.group(), store::headers_json(message).unwrap_or_default());
    let parts: [&[u8]; 6] = [
        &sent_at.to_be_bytes(),
        &group.map_or(NO_GROUP, |group| group.len() as u32).to_be_bytes(),
        &(headers.len() as u32).to_be_bytes(),
        group.unwrap_or_default().as_bytes(),
        headers.as_bytes(),
        message.body(),
    ];
    out.reserve(parts.iter().map(|part| part.len()).sum());
    parts.into_iter().for_each(|part| out.extend_from_slice(part));
}

/// A record that cannot be read is still a message, so that it can be set aside like any other.
pub(super) fn decode(id: String, record: &Bytes, counts: Counts, is_leased: bool) -> Stored {
    let parts = split(record);
    let message = match parts {
        Some((_, group, headers, body)) => {
            let mut message = Message::new(record.slice_ref(body));
            if !headers.is_empty() {
                *message.headers_mut() = store::read_headers(headers);
            }
            in_group(message, group)
        }
        // Its parts cannot be told apart, so the whole of it is the body.
        None => {
            let preamble = BASE64_STANDARD.encode(record.get(..PREAMBLE).unwrap_or(record));
            Message::new(record.clone()).with_header(UNREADABLE, preamble)
        }
    };
    let mut stored = Stored::new(id, message);
    stored.deliveries = Some(counts.deliveries.saturating_add(is_leased.into()));
    stored.attempts = Some(counts.attempts.unwrap_or_default());
    stored.sent_at = parts.map(|(sent_at, ..)| clock::from_epoch_millis(sent_at));
    stored
}

pub(super) fn in_group(message: Message, group: Option<&str>) -> Message {
    match group {
        _ if message.group() == group => message,
        Some(group) => message.with_group(group),
        None => message.without_group(),
    }
}

type Parts<'a> = (u64, Option<&'a str>, &'a [u8], &'a [u8]);

fn split(record: &[u8]) -> Option<Parts<'_>> {
    let (sent_at, rest) = record.split_first_chunk()?;
    let (group_length, rest) = rest.split_first_chunk()?;
    let (headers_length, rest) = rest.split_first_chunk()?;
    let (group, rest) = match u32::from_be_bytes(*group_length) {
        NO_GROUP => (None, rest),
        length => {
            let (group, rest) = rest.split_at_checked(length as usize)?;
            (Some(str::from_utf8(group).ok()?), rest)
        }
    };
    let (headers, body) = rest.split_at_checked(u32::from_be_bytes(*headers_length) as usize)?;
    Some((u64::from_be_bytes(*sent_at), group, headers, body))
}

/// A group as the sorted sets have it. With its length in front, none is the start of another.
pub(super) fn group_key(group: &str) -> String {
    format!("{}:{group}", group.len())
}

/// The group of the [`group_key`] with which `bytes` start, and what follows that.
pub(super) fn split_group(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let digits = bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (length, rest) = bytes.split_at(digits);
    let rest = rest.strip_prefix(b":")?;
    let (group, rest) = rest.split_at_checked(str::from_utf8(length).ok()?.parse().ok()?)?;
    Some((str::from_utf8(group).ok()?, rest))
}
