use std::fmt;

use crate::{Error, ErrorKind};

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Severity {
    /// It is in order.
    Ok,
    /// It works, but may not do what was meant.
    Warning,
    /// A send or a listener will fail.
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

/// The outcome of one check. Its texts are for people, and may change.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What was checked: `queue "orders" on AWS`.
    pub subject: String,
    /// What was found.
    pub message: String,
    /// What to do, unless all is in order.
    pub fix: Option<String>,
}

impl Finding {
    pub(super) fn ok(subject: impl ToString, message: impl ToString) -> Self {
        let (subject, message) = (subject.to_string(), message.to_string());
        Self { severity: Severity::Ok, subject, message, fix: None }
    }

    pub(super) fn warning(
        about: impl ToString,
        message: impl ToString,
        fix: impl ToString,
    ) -> Self {
        Self { severity: Severity::Warning, fix: Some(fix.to_string()), ..Self::ok(about, message) }
    }

    pub(super) fn error(about: impl ToString, message: impl ToString, fix: impl ToString) -> Self {
        Self { severity: Severity::Error, ..Self::warning(about, message, fix) }
    }

    /// For an error about what is configured under `section`.
    pub(super) fn failed(subject: impl ToString, error: &Error, section: &str) -> Self {
        let fix = match error.kind() {
            ErrorKind::Unauthorized => format!(
                "check the credentials for {section}, and that they have the rights which the \
                 provider's guide lists"
            ),
            ErrorKind::Unavailable | ErrorKind::Timeout => format!(
                "check the address for {section}, that the service is up, and that this machine \
                 may reach it"
            ),
            ErrorKind::Throttled => "try again; if it lasts, raise the service's quota".to_owned(),
            _ => change(section),
        };
        Self::error(subject, format!("{error:#}"), fix)
    }

    /// For what does not exist and will not be created.
    pub(super) fn missing(subject: impl ToString, consequence: &str) -> Self {
        let fix = "check the name, or run `cloudbridge queue create --all`";
        Self::error(subject, format!("it does not exist, so {consequence}"), fix)
    }
}

pub(super) fn change(section: &str) -> String {
    format!("change it under {section}; `cloudbridge config show` tells where each value is set")
}
