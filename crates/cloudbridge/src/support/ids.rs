use cloudbridge_core::clock;
use uuid::{Builder, Uuid};

/// A version 7 UUID. Those that are made together sort together, so they share a few pages of a
/// store's index where random ones would each dirty their own.
pub(crate) fn fresh_id() -> String {
    let [.., a, b, c, d, e, f, g, h, i, j] = Uuid::new_v4().into_bytes();
    let millis = clock::epoch_millis(clock::now());
    let id = Builder::from_unix_timestamp_millis(millis, &[a, b, c, d, e, f, g, h, i, j]);
    id.into_uuid().to_string()
}
