//! Settles deliveries, in as few calls as their moves allow.

use std::time::Duration;

use cloudbridge_core::queue::{Action, Settlement};
use cloudbridge_core::store::{self, MAX_BYTES};
use cloudbridge_core::{Error, ErrorKind, Result, clock};
use tokio::time::Instant;

use super::address::Address;
use super::entries::{self, Step};
use super::pack::Parcel;
use super::scripts::SETTLE;

type Outcome = Result<Option<Instant>>;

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
    failures.extend(lost.into_iter().map(|index| (index, store::lease_lost())));
    Ok(failures)
}

/// The places in the batch of the steps whose leases are lost.
async fn run(address: &Address, steps: &[&Step<'_>]) -> Result<Vec<usize>> {
    let first_move = steps.iter().find_map(|step| step.moved);
    let target = first_move.map(|(to, _)| address.neighbour(to).ok_or_else(out_of_reach));
    let target = target.transpose()?;
    let has_groups = first_move.is_some_and(|(_, message)| message.group().is_some());

    // A message that was renewed, or whose lease has run out, is no longer in its pack.
    for by_packs in [true, false] {
        let mut call =
            SETTLE.on(address.keys().iter().chain(target.iter().flat_map(Address::keys)));
        let numbers = entries::add_to(&mut call, steps, by_packs);
        let numbered = || steps.iter().zip(numbers.iter().copied());
        if target.is_some() {
            let moves = numbered().filter(|(step, _)| step.moved.is_some());
            call.arg(has_groups).arg(Vec::from_iter(moves.flat_map(|(_, it)| it.to_be_bytes())));
            let messages = steps.iter().filter_map(|step| Some((step.moved?.1, Duration::ZERO)));
            Parcel::new(messages).add_to(&mut call);
        }
        match (address.change::<Option<Vec<u16>>>(&call, target.as_ref()).await?, first_move) {
            (Some(lost), _) if lost == [0] => {}
            (Some(lost), _) => {
                let lost = numbered().filter(|(_, number)| lost.binary_search(number).is_ok());
                return Ok(lost.map(|(step, _)| step.index).collect());
            }
            (None, Some((_, message))) => store::check_message(message, !has_groups)?,
            (None, None) => break,
        }
    }
    Err(address.bad_reply())
}

fn out_of_reach() -> Error {
    let problem =
        "a message can move only to a native queue that one script can reach with its own";
    Error::new(ErrorKind::Unsupported, problem)
}
