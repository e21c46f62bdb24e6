//! The messages of a run. Each is known by its number, from which all else follows.

/// A producer sends this many at once, and the producers take turns.
pub const BATCH: u64 = 20;
/// How many producers there are.
pub const PRODUCERS: u64 = 2;
/// From one message of a group to the next. A group has one producer, and one message in a batch.
pub const STRIDE: u64 = 5 * PRODUCERS * BATCH;

/// The listeners' `maxAttempts`.
pub const MAX_ATTEMPTS: u32 = 3;

/// How many dead letters wait on a shelf, at which the operator only looks.
pub const SHELVED: u64 = 40;
/// The error of the dead letters that the operator may purge.
pub const JUNK: &str = "junk";

/// Its group, where the provider keeps order. Half have none.
pub fn group(number: u64) -> Option<u64> {
    (number % BATCH < BATCH / 2).then_some(number % STRIDE)
}

/// Its handler always fails, so it must be dead-lettered.
pub fn is_doomed(number: u64) -> bool {
    number % 97 == 13
}

/// It is doomed, and fails with [`JUNK`].
pub fn is_junk(number: u64) -> bool {
    is_doomed(number) && number.is_multiple_of(3)
}

/// Its first attempt fails.
pub fn fails_once(number: u64) -> bool {
    number % 31 == 7
}

/// The number, a space, and up to 500 bytes that are no text.
pub fn body(number: u64) -> Vec<u8> {
    let filler = (0..number % 501).map(|at| (at * 7 + number) as u8);
    format!("{number} ").into_bytes().into_iter().chain(filler).collect()
}

/// FNV-1a.
pub fn digest(body: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    body.iter().fold(0xcbf2_9ce4_8422_2325, step)
}
