//! Holds a configuration to a listener's checks at start-up, with no listener.

use humantime::format_duration;

use crate::handler::{Ack, AckMode, Retries};
use crate::queue::consume::listener::ListenerSpec;
use crate::queue::consume::plan::{Plan, PlanInputs};
use crate::queue::options::ListenerOptions;
use crate::stream::{Checkpointer, StreamOptions};
use crate::{Capabilities, Cloud, Result};

/// Fails as a listener would, or else gives its warnings.
pub(crate) fn queue(cloud: &Cloud, name: &str, can: &Capabilities) -> Result<Vec<String>> {
    let name = name.replace("${", "\\${");
    let listeners = cloud.listeners().listen(name, ListenerOptions::new(), async |_: Ack| {});
    let mut warnings = Vec::new();
    for spec in listeners.specs()?.0 {
        let ListenerSpec { settings, parts, handler, .. } = &spec;
        let inputs = PlanInputs {
            settings,
            parts,
            needs: &handler.needs,
            messaging: &cloud.settings().messaging,
            max_attempts: Retries::new(settings, None).max_attempts,
        };
        warnings.extend(Plan::new(&inputs, can)?.warnings);
        warnings.extend(doubts(&spec, can));
    }
    Ok(warnings)
}

pub(crate) fn stream(cloud: &Cloud, name: &str) -> Result<()> {
    let (options, handler) = (StreamOptions::new(), async |_: Checkpointer| {});
    cloud.listeners().listen_to_stream(name, options, handler).specs().map(drop)
}

/// What a listener accepts without a word, though it is seldom meant.
fn doubts(
    ListenerSpec { settings, dead_letter, .. }: &ListenerSpec,
    can: &Capabilities,
) -> Vec<String> {
    let (retry, mut doubts) = (&settings.retry, Vec::new());
    if settings.acknowledgement_mode == Some(AckMode::Always) && dead_letter.is_some() {
        doubts.push(
            "acknowledgementMode ALWAYS drops what fails, so `deadLetter` has no effect; remove \
             one of them"
                .to_owned(),
        );
    }
    if let Some(max) = retry.max_backoff_ms.filter(|max| retry.backoff_ms > Some(*max)) {
        doubts.push(format!("retry.maxBackoffMs is below backoffMs, so every wait is {max} ms"));
    }
    if let Some(retention) = can.limits.retention.filter(|limit| retry.outlasts(*limit)) {
        doubts.push(format!(
            "the retries take longer than {}, after which the queue drops a message, so it would \
             never be dead-lettered; lower maxAttempts or the backoff",
            format_duration(retention)
        ));
    }
    doubts
}
