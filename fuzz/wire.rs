//! Wrapping: whatever is on the wire can be read and moved, and whatever is sent comes back.
#![no_main]

mod runtime;

use cloudbridge::driver::queue::{Outgoing, QueueSpec};
use cloudbridge::memory::MemoryProvider;
use cloudbridge::testing::{Faults, Faulty};
use cloudbridge::{Capabilities, Cloud, Message};
use futures_util::TryStreamExt;

const NAMES: [&str; 4] =
    ["x-cloudbridge-wrap", "x-cloudbridge-only-for", "x-cloudbridge-not-before", "other"];

/// A broker that makes the engine wrap.
struct Narrow;

impl Faults for Narrow {
    fn capabilities(&self, _: &str, Capabilities { limits, .. }: &mut Capabilities) {
        limits.max_headers = 3;
        limits.accepts_body = |body| !body.is_empty() && body.iter().all(u8::is_ascii_graphic);
        limits.accepts_header = |_, value| value.is_ascii() && value.len() < 100;
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.split(|byte| *byte == b'\n');
    let mut message = Message::new(parts.next().unwrap_or_default().to_vec());
    for (name, value) in NAMES.into_iter().zip(parts) {
        message = message.with_header(name, String::from_utf8_lossy(value));
    }
    runtime::block_on(async {
        let builder = Cloud::builder().provider(Faulty::new(MemoryProvider::new(), Narrow));
        let cloud = builder.set("cloud.provider", "memory").build().await.unwrap();
        let (queue, other) = (cloud.queue("q"), cloud.queue("other"));
        queue.send(message.clone()).await.unwrap();
        assert_eq!(queue.peek(1).try_next().await.unwrap().unwrap().message, message);

        let raw = cloud.drivers().queues().await.unwrap().open(&QueueSpec::new("q")).await.unwrap();
        raw.send(vec![Outgoing::new(message)]).await.unwrap();
        assert_eq!(queue.peek(2).try_collect::<Vec<_>>().await.unwrap().len(), 2);
        assert_eq!(queue.move_to(&other).run().await.unwrap().count, 2);
    });
});
