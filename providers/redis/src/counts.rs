//! What the scripts keep beside a message, as text: its deliveries that have ended and then, if
//! any were stored, its failures and its solo runs. Spaces stand between them.

use cloudbridge_core::queue::Attempts;

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) deliveries: u32,
    pub(crate) attempts: Option<Attempts>,
}

impl Counts {
    /// A damaged count reads as none, which can only give its message more attempts.
    pub(crate) fn parse(text: Option<&str>) -> Self {
        let Some(text) = text else { return Self::default() };
        let mut numbers = text.split(' ').map_while(|number| number.parse().ok());
        let deliveries = numbers.next().unwrap_or(0);
        let attempts = numbers.next().zip(numbers.next());
        Self { deliveries, attempts: attempts.map(|(failed, solo)| Attempts::new(failed, solo)) }
    }
}

pub(crate) fn attempts_text(attempts: Attempts) -> String {
    format!("{} {}", attempts.failures, attempts.solo_runs)
}
