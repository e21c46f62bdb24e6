//! What `queue` and `dlq` both do with messages: show, move and purge them.

mod look;
mod transfer;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use cloudbridge::{Message, QueueClient, Support};
use serde_json::{Value, json};

pub(crate) use self::look::Look;
pub(crate) use self::transfer::{Extent, Pace, Taking, amount};
use crate::terminal::{Terminal, counted, printable, set_bytes};

const PREVIEW_BYTES: usize = 200;

pub(crate) fn record(id: &str, message: &Message, sent_at: Option<SystemTime>) -> Value {
    let mut record = json!({
        "id": id,
        "headers": message.headers(),
        "group": message.group(),
        "sent_at": sent_at.map(timestamp),
    });
    set_bytes(&mut record, "body", message.body());
    record
}

pub(crate) fn timestamp(time: SystemTime) -> String {
    // A sender can claim any time, and the format ends with the year 9999.
    let last = UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_millis(time.clamp(UNIX_EPOCH, last)).to_string()
}

/// The start of the body, on one line.
pub(crate) fn preview(message: &Message) -> String {
    let size = message.body().len();
    match message.text() {
        Ok(text) if size <= PREVIEW_BYTES => printable(text),
        Ok(text) => {
            let start = &text[..text.floor_char_boundary(PREVIEW_BYTES)];
            format!("{}... ({size} bytes)", printable(start))
        }
        Err(_) => format!("({size} bytes, not text)"),
    }
}

/// Whether the messages can be read only by receiving them. `queue` must exist.
pub(crate) async fn looking_delivers(queue: &QueueClient) -> cloudbridge::Result<bool> {
    Ok(queue.capabilities().await?.peek == Support::Emulated)
}

pub(crate) async fn purge(queue: &QueueClient, terminal: Terminal) -> Result<()> {
    let (count, name) = (queue.stats().await?.known_total(), queue.name());
    let messages = count.map_or("all messages".to_owned(), |count| counted(count, "message"));
    terminal.confirm(format_args!("remove {messages} from {name:?}")).await?;
    queue.purge().await?;
    let left = queue.stats().await?.known_total();
    let rest = left.filter(|left| *left > 0).map(|left| format!("; it still counts {left}"));
    let summary = format!("purged {name:?}{}", rest.unwrap_or_default());
    terminal.done(summary, json!({ "removed": null, "left": left }))
}
