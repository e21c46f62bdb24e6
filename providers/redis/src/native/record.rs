//! A message as one string: the time of sending in epoch milliseconds (8 bytes), the lengths of the
//! group and of the headers (4 bytes each, all big-endian), the group, the headers as JSON, the body.

use cloudbridge_core::queue::Stored;
use cloudbridge_core::{Bytes, Error, ErrorKind, Message, Result, clock, store};

/// The group's length where there is none.
const NO_GROUP: u32 = u32::MAX;

pub(super) fn encode(message: &Message, group: Option<&str>, sent_at: u64) -> Vec<u8> {
    let headers = store::headers_json(message).unwrap_or_default();
    let parts: [&[u8]; 6] = [
        &sent_at.to_be_bytes(),
        &group.map_or(NO_GROUP, |group| group.len() as u32).to_be_bytes(),
        &(headers.len() as u32).to_be_bytes(),
        group.unwrap_or_default().as_bytes(),
        headers.as_bytes(),
        message.body(),
    ];
    parts.concat()
}

pub(super) fn decode(id: String, record: &Bytes, deliveries: u32) -> Result<Stored> {
    let Some((sent_at, group, headers, body)) = split(record) else {
        return Err(Error::new(ErrorKind::InvalidData, format!("message {id} is damaged")));
    };
    let mut message = Message::new(record.slice_ref(body));
    if !headers.is_empty() {
        *message.headers_mut() = store::parse_headers(&id, headers)?;
    }
    if let Some(group) = group {
        message = message.with_group(group);
    }
    let mut stored = Stored::new(id, message);
    stored.deliveries = Some(deliveries);
    stored.sent_at = Some(clock::from_epoch_millis(sent_at));
    Ok(stored)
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
