//! Settles deliveries.
//!
//! The script gets the tokens of the leases joined, and all entries in one string. An entry has,
//! big-endian: its letter; its token's number, its run's number and its place (2 bytes each); its
//! size; its id as a double; and its group's key after the length of that (4 bytes). A release or
//! an extension goes on with its time as a double, any new counts after their length (1 byte), and
//! the record of a message that came in a pack, after its length (4 bytes).

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::queue::{Action, QueueSpec, Settlement};
use cloudbridge_core::store::{self, MAX_BYTES};
use cloudbridge_core::{Error, ErrorKind, Message, Result, clock};
use tokio::time::Instant;

use super::address::Address;
use super::lease::Lease;
use super::pack::Parcel;
use super::scripts::SETTLE;
use crate::counts::attempts_text;
use crate::script::millis;

type Outcome = Result<Option<Instant>>;

/// An entry that is fit to be sent.
struct Step<'a> {
    /// In the batch.
    index: usize,
    entry: &'a Settlement,
    lease: &'a Lease,
    letter: u8,
    time: Option<Duration>,
    moved: Option<(&'a QueueSpec, &'a Message)>,
}

impl<'a> Step<'a> {
    fn new(index: usize, entry: &'a Settlement) -> Result<Self> {
        let lease = store::lease_in::<Lease>(&entry.receipt)?;
        let (letter, time, moved) = match &entry.action {
            Action::Ack => (b'a', None, None),
            Action::Extend { by } => (b'e', Some(*by), None),
            Action::Release { after, counts: true } => (b'r', Some(*after), None),
            Action::Release { after, counts: false } => (b'u', Some(*after), None),
            Action::Move { to, message } => {
                store::check_size("message", message.size())?;
                (b'm', None, Some((&**to, &**message)))
            }
            _ => return Err(store::unclaimed_action()),
        };
        Ok(Self { index, entry, lease, letter, time, moved })
    }

    fn write(&self, token_number: u16, out: &mut Vec<u8>) {
        let Lease { id, place, size, earlier_deliveries, .. } = *self.lease;
        let group = &self.lease.run.group_key;
        out.push(self.letter);
        for number in [token_number, self.lease.run.number, place] {
            out.extend(number.to_be_bytes());
        }
        out.push(size);
        out.extend((id as f64).to_be_bytes());
        out.extend((group.len() as u32).to_be_bytes());
        out.extend_from_slice(group.as_bytes());
        let Some(time) = self.time else { return };
        let deliveries = earlier_deliveries.saturating_add((self.letter == b'r').into());
        let counts = self.entry.attempts.map(|it| format!("{deliveries} {}", attempts_text(it)));
        let counts = counts.unwrap_or_default();
        out.extend((millis(time) as f64).to_be_bytes());
        out.push(counts.len() as u8);
        out.extend_from_slice(counts.as_bytes());
        out.extend((self.lease.record.len() as u32).to_be_bytes());
        out.extend_from_slice(&self.lease.record);
    }
}

pub(super) async fn settle(address: &Address, batch: &[Settlement]) -> Result<Vec<Outcome>> {
    let (began, mut steps) = (Instant::now(), Vec::with_capacity(batch.len()));
    let outcomes = batch.iter().enumerate().map(|(index, entry)| {
        steps.push(Step::new(index, entry)?);
        Ok(match entry.action {
            Action::Extend { by } => Some(began + by.min(clock::FOREVER)),
            _ => None,
        })
    });
    let mut outcomes: Vec<Outcome> = outcomes.collect();

    let mut rest = &steps[..];
    while !rest.is_empty() {
        let (is_first, part) = (rest.len() == steps.len(), &rest[..one_call_of(rest)]);
        rest = &rest[part.len()..];
        let failures = match settle_part(address, part).await {
            Ok(failures) => failures,
            Err(error) if is_first => return Err(error),
            // What the earlier calls have done stands.
            Err(error) => part.iter().map(|step| (step.index, error.clone())).collect(),
        };
        for (index, error) in failures {
            outcomes[index] = Err(error);
        }
    }
    Ok(outcomes)
}

/// How many of the steps one script takes: its moves are like one send.
fn one_call_of<'a>(steps: &[Step<'a>]) -> usize {
    let (mut first, mut bytes) = (None, 0);
    let fits = |step: &&Step<'a>| {
        let Some((to, message)) = step.moved else { return true };
        let kind = (&to.destination, message.group().is_some());
        bytes += message.size();
        *first.get_or_insert(kind) == kind && bytes <= MAX_BYTES
    };
    steps.iter().take_while(fits).count()
}

/// The entries that have failed, by their places in the batch.
async fn settle_part(address: &Address, steps: &[Step<'_>]) -> Result<Vec<(usize, Error)>> {
    let (mut steps, mut failures) = (Vec::from_iter(steps), Vec::new());
    let lost = loop {
        let error = match run(address, &steps).await {
            Ok(lost) => break lost,
            Err(error) => error,
        };
        let is_in_doubt = matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Unavailable);
        if is_in_doubt || steps.iter().all(|step| step.moved.is_none()) {
            return Err(error);
        }
        // The script has refused before its first change. If that was not because of the other
        // queue, it refuses again, with or without any step.
        let moves = steps.extract_if(.., |step| step.moved.is_some());
        failures.extend(moves.map(|step| (step.index, error.clone())));
    };
    let lost = lost.into_iter().filter_map(|number| steps.get(number.checked_sub(1)?));
    failures.extend(lost.map(|step| (step.index, store::lease_lost())));
    Ok(failures)
}

/// The numbers, from 1, of the steps whose leases are lost.
async fn run(address: &Address, steps: &[&Step<'_>]) -> Result<Vec<usize>> {
    let first_move = steps.iter().find_map(|step| step.moved);
    let target = first_move.map(|(to, _)| address.neighbour(to).ok_or_else(out_of_reach));
    let target = target.transpose()?;
    let mut call = SETTLE.on(address.keys().iter().chain(target.iter().flat_map(Address::keys)));

    let (mut tokens, mut numbers, mut entries) = (String::new(), HashMap::new(), Vec::new());
    for together in
        steps.chunk_by(|one, next| Arc::ptr_eq(&one.lease.run.token, &next.lease.run.token))
    {
        let (token, next) = (&*together[0].lease.run.token, numbers.len() as u16 + 1);
        let number = *numbers.entry(token).or_insert_with(|| {
            tokens.push_str(token);
            next
        });
        together.iter().for_each(|step| step.write(number, &mut entries));
    }
    call.arg(tokens).arg(entries);

    let has_groups = first_move.is_some_and(|(_, message)| message.group().is_some());
    if target.is_some() {
        let moves = steps.iter().zip(1_u16..).filter(|(step, _)| step.moved.is_some());
        let numbers: Vec<_> = moves.flat_map(|(_, number)| number.to_be_bytes()).collect();
        call.arg(has_groups).arg(numbers);
        let messages = steps.iter().filter_map(|step| Some((step.moved?.1, Duration::ZERO)));
        Parcel::new(messages).add_to(&mut call);
    }
    let lost: Option<_> = address.change(&call, target.as_ref()).await?;
    if let (None, Some((_, message))) = (&lost, first_move) {
        store::check_message(message, !has_groups)?;
    }
    lost.ok_or_else(|| address.bad_reply())
}

fn out_of_reach() -> Error {
    let problem =
        "a message can move only to a native queue that one script can reach with its own";
    Error::new(ErrorKind::Unsupported, problem)
}
