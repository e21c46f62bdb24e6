//! Data goes to standard output, and everything else to standard error.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::io::{self, IsTerminal, Write};
use std::pin::pin;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{FutureExt, Stream, StreamExt};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

use crate::misuse;

/// Lines are gathered into writes of about this size.
pub(crate) const WRITE_BYTES: usize = 64 << 10;

/// The reader of standard output has gone, as `head` does. That is no failure.
#[derive(Debug)]
pub(crate) struct Closed;

impl Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for Closed {}

#[derive(Clone, Copy)]
pub(crate) struct Terminal {
    pub(crate) json: bool,
    pub(crate) yes: bool,
    /// Whether standard output is a terminal, and not a pipe or a file.
    pub(crate) is_screen: bool,
}

impl Terminal {
    pub(crate) fn new(json: bool, yes: bool) -> Self {
        Self { json, yes, is_screen: io::stdout().is_terminal() }
    }

    /// Returns once the system has all the bytes. A pipe or a file gets them as they are, and a
    /// terminal gets them [`escaped`].
    pub(crate) fn write(self, bytes: &[u8]) -> Result<()> {
        let shown = self.is_screen.then(|| escaped_bytes(bytes));
        let bytes = shown.as_ref().map_or(bytes, String::as_bytes);
        let mut stdout = io::stdout().lock();
        match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
            written => written.context("cannot write to standard output"),
        }
    }

    /// Text or JSON, which is [`escaped`] wherever it goes.
    pub(crate) fn line(self, line: impl Display) -> Result<()> {
        self.write(as_line(line).as_bytes())
    }

    /// Data, in the form that was asked for.
    pub(crate) fn data(self, text: impl Display, json: Value) -> Result<()> {
        self.write(self.data_line(text, || json).as_bytes())
    }

    pub(crate) fn data_line(self, text: impl Display, json: impl FnOnce() -> Value) -> String {
        if self.json { as_line(json()) } else { as_line(text) }
    }

    /// The lines that are ready together share a write. Those before an error are written too.
    pub(crate) async fn list(
        self,
        lines: impl Stream<Item = cloudbridge::Result<String>>,
    ) -> Result<()> {
        let (mut lines, mut text) = (pin!(lines), String::new());
        let ended = loop {
            let ready = lines.next().now_or_never();
            if ready.is_none() || text.len() >= WRITE_BYTES {
                self.write(std::mem::take(&mut text).as_bytes())?;
            }
            match if let Some(next) = ready { next } else { lines.next().await } {
                Some(Ok(line)) => text += &line,
                last => break last.transpose(),
            }
        };
        self.write(text.as_bytes()).and(ended.map(drop).map_err(Into::into))
    }

    /// What a command did. That is data only for a program.
    pub(crate) fn done(self, text: impl Display, json: Value) -> Result<()> {
        tracing::info!("{text}");
        if self.json { self.line(json) } else { Ok(()) }
    }

    /// Asks only where there is someone to answer.
    pub(crate) async fn confirm_if_attended(self, action: impl Display) -> Result<()> {
        if io::stdin().is_terminal() { self.confirm(action).await } else { Ok(()) }
    }

    pub(crate) async fn confirm(self, action: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(misuse(format!("this would {action}; pass --yes to go ahead")));
        }
        let question = format!("This will {action}. Go ahead? [y/N] ");
        let answer = tokio::task::spawn_blocking(move || {
            io::stderr().write_all(escaped(&question).as_bytes())?;
            io::stdin().lines().next().transpose()
        });
        match answer.await??.unwrap_or_default().trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => bail!("nothing was changed"),
        }
    }
}

pub(crate) fn as_line(text: impl Display) -> String {
    escaped(&format!("{text}\n")).into_owned()
}

/// A count on standard error, which shows only on a terminal.
pub(crate) fn progress(verb: &'static str, total: Option<u64>) -> Result<ProgressBar> {
    bar(verb, total, ["{msg} {wide_bar} {human_pos}/{human_len}, {eta}", "{msg} {human_pos}"])
}

pub(crate) fn byte_progress(verb: &'static str, total: Option<u64>) -> Result<ProgressBar> {
    let of_total = "{msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta}";
    bar(verb, total, [of_total, "{msg} {bytes}, {bytes_per_sec}"])
}

fn bar(verb: &'static str, total: Option<u64>, [of_total, open]: [&str; 2]) -> Result<ProgressBar> {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), of_total),
        None => (ProgressBar::no_length(), open),
    };
    let style = ProgressStyle::with_template(template)?;
    Ok(bar.with_style(style).with_message(verb).with_finish(ProgressFinish::AndClear))
}

/// Text for one line of a listing: it cannot break the line or command the terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if is_command(c) { line.extend(c.escape_default()) } else { line.push(c) }
    }
    line
}

/// Text that cannot command the terminal, though it keeps its lines and tabs. The escapes are
/// JSON's, so JSON keeps its meaning.
pub(crate) fn escaped(text: &str) -> Cow<'_, str> {
    let (mut shown, mut copied) = (String::new(), 0);
    for (at, c) in text.char_indices().filter(|&(_, c)| is_command(c)) {
        if !matches!(c, '\n' | '\t') && !text[at..].starts_with("\r\n") {
            shown.extend([&text[copied..at], &format!("\\u{:04x}", u32::from(c))]);
            copied = at + c.len_utf8();
        }
    }
    if copied == 0 { text.into() } else { (shown + &text[copied..]).into() }
}

/// A byte that is not UTF-8 could be a C1 control to the terminal.
fn escaped_bytes(bytes: &[u8]) -> String {
    let show = |chunk: std::str::Utf8Chunk<'_>| {
        format!("{}{}", escaped(chunk.valid()), chunk.invalid().escape_ascii())
    };
    bytes.utf8_chunks().map(show).collect()
}

/// The C0 and C1 controls, Unicode's line separators, and all that changes the direction of text.
fn is_command(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Sets `record[field]`. Bytes that are not UTF-8 go in base64, and `<field>_encoding` says so.
pub(crate) fn set_bytes(record: &mut Value, field: &str, bytes: &[u8]) {
    record[field] = match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => {
            record[format!("{field}_encoding")] = "base64".into();
            BASE64_STANDARD.encode(bytes).into()
        }
    };
}

/// `1 message`, `2 messages`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Each row as a line, with its cells printable and in columns.
pub(crate) fn table<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let rows = Vec::from_iter(rows.iter().map(|row| row.each_ref().map(|cell| printable(cell))));
    let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let padded = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        padded.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
