//! Aggregated Kinesis records. The source is included, so that no AWS SDK has to be built.
#![no_main]

#[path = "../providers/aws/src/kinesis/aggregate.rs"]
mod aggregate;

use md5::{Digest, Md5};

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    aggregate::unpack(&message.to_vec().into());
    // No fuzzer guesses a digest.
    let sealed = [&[0xF3, 0x89, 0x9A, 0xC2], message, &Md5::digest(message)].concat();
    if let Some(records) = aggregate::unpack(&sealed.into()) {
        let bytes: usize = records.iter().map(|record| record.body.len()).sum();
        assert!(!records.is_empty() && bytes < message.len());
    }
});
