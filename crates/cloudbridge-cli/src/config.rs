//! `cloudbridge config`.

use anyhow::{Result, bail};
use clap::Subcommand;
use cloudbridge::Cloud;
use cloudbridge::config::Setting;
use serde_json::json;

use crate::terminal::{Terminal, printable, set_bytes};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print every setting and where it came from; secrets are hidden
    Show,
    /// Print one value, or all under a section
    Get {
        /// Such as cloud.messaging.retry.maxAttempts
        key: String,
        /// Print secrets too
        #[arg(long)]
        reveal: bool,
    },
}

impl Command {
    pub(crate) fn run(self, cloud: &Cloud, terminal: Terminal) -> Result<()> {
        let Self::Get { key, reveal } = self else {
            return list(&cloud.config().settings(), false, terminal);
        };
        let (mut settings, mut dots) =
            (cloud.config().settings_under(&key), key.matches('.').count());
        if settings.is_empty() {
            (settings, dots) = (cloud.config().settings_under(&format!("cloud.{key}")), dots + 1);
        }
        let is_the_key = |setting: &Setting| setting.key().matches('.').count() == dots;
        match settings.as_slice() {
            [] => bail!("{key} is not set; `cloudbridge config show` lists what is"),
            [only] if !terminal.json && is_the_key(only) => {
                // A binary secret is written exactly.
                let is_text = str::from_utf8(value(only, reveal)).is_ok();
                terminal.write(&[value(only, reveal), if is_text { b"\n" } else { b"" }].concat())
            }
            settings => list(settings, reveal, terminal),
        }
    }
}

fn value(setting: &Setting, reveal: bool) -> &[u8] {
    if reveal { setting.reveal_bytes() } else { setting.value().as_bytes() }
}

fn list(settings: &[Setting], reveal: bool, terminal: Terminal) -> Result<()> {
    settings.iter().try_for_each(|setting| {
        let (key, value, origin) = (setting.key(), value(setting, reveal), setting.origin());
        let assignment =
            printable(&format!("{key} = {}", str::from_utf8(value).unwrap_or("<binary>")));
        let mut record = json!({ "key": key, "origin": origin.to_string() });
        set_bytes(&mut record, "value", value);
        terminal.data(format_args!("{assignment:70}  # {origin}"), record)
    })
}
