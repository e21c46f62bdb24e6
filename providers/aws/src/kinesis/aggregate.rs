//! The Kinesis Producer Library's aggregated records: a magic number, a protobuf message and that
//! message's MD5 digest.

use cloudbridge_core::Bytes;
use cloudbridge_core::stream::{MAX_KEY_CHARS, NewRecord};
use md5::{Digest, Md5};
use prost::Message;

const MAGIC: [u8; 4] = [0xF3, 0x89, 0x9A, 0xC2];
const DIGEST_BYTES: usize = 16;

#[derive(Message)]
struct Aggregate {
    #[prost(string, repeated, tag = "1")]
    keys: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    parts: Vec<Part>,
}

#[derive(Message)]
struct Part {
    #[prost(uint64, optional, tag = "1")]
    key_index: Option<u64>,
    #[prost(bytes = "bytes", optional, tag = "3")]
    body: Option<Bytes>,
}

/// `None` for anything but a whole aggregate, which is then an ordinary record and so is not lost.
pub(super) fn unpack(body: &Bytes) -> Option<Vec<NewRecord>> {
    let (message, digest) = body.strip_prefix(&MAGIC)?.split_last_chunk::<DIGEST_BYTES>()?;
    if Md5::digest(message)[..] != digest[..] {
        return None;
    }
    let Aggregate { keys, parts } = Aggregate::decode(body.slice_ref(message)).ok()?;
    if parts.is_empty() || keys.iter().any(|key| key.chars().count() > MAX_KEY_CHARS) {
        return None;
    }
    let unpacked = parts.into_iter().map(|part| {
        let key = keys.get(usize::try_from(part.key_index?).ok()?)?;
        Some(NewRecord::new(key, part.body?))
    });
    unpacked.collect()
}
