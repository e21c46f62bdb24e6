use std::collections::HashMap;
use std::fmt;

use super::extract::envelope_of;
use crate::handler::{CallOne, Delivery, Erased, Handler, Needs, Shape};

/// A handler that passes each envelope to the handler of its URN.
///
/// An envelope that has none is dealt with as `onUnknownUrn` says. A mistake in the routes fails
/// the listener's start-up.
#[derive(Default)]
#[must_use]
pub struct Router {
    routes: HashMap<String, Box<CallOne>>,
    fallback: Option<Box<CallOne>>,
    needs: Needs,
}

impl Router {
    /// No routes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a handler that takes [`Data<T>`](crate::babel::Data), for the URN of `T`.
    pub fn route<Args>(mut self, handler: impl Handler<Args>) -> Self {
        let erased = handler.erase();
        match Vec::from_iter(erased.needs.urns.iter().flatten().cloned()).as_slice() {
            [urn] => return self.add(Some(urn), erased),
            _ => self.refuse("a route must take one `Data<T>`; for any other, use `route_urn`"),
        }
        self
    }

    /// Adds a handler for this URN, whatever it takes: an [`Envelope`](crate::babel::Envelope),
    /// or the type of a URN that has replaced this one.
    pub fn route_urn<Args>(self, urn: &str, handler: impl Handler<Args>) -> Self {
        self.add(Some(urn), handler.erase())
    }

    /// Adds a handler for all other URNs, so that none is unknown.
    pub fn fallback<Args>(self, handler: impl Handler<Args>) -> Self {
        self.add(None, handler.erase())
    }

    fn add(mut self, urn: Option<&str>, Erased { shape, needs }: Erased) -> Self {
        let Shape::Single(call) = shape else {
            self.refuse("a route cannot take a `Batch`; give that handler a listener of its own");
            return self;
        };
        let replaced = match urn {
            Some(urn) => self.routes.insert(urn.to_owned(), call),
            None => self.fallback.replace(call),
        };
        if replaced.is_some() {
            self.refuse(&format!("{} has two routes; remove one", urn.unwrap_or("the fallback")));
        }
        let is_first = self.routes.len() + usize::from(self.fallback.is_some()) == 1;
        // In manual mode, a route that cannot acknowledge would fail every message.
        self.needs.settles = needs.settles && (is_first || self.needs.settles);
        self.needs.checkpoints |= needs.checkpoints;
        self.needs.of_record = self.needs.of_record.or(needs.of_record);
        self.needs.blocks |= needs.blocks;
        self.needs.states.extend(needs.states);
        self.needs.mistake = self.needs.mistake.or(needs.mistake);
        self
    }

    fn refuse(&mut self, mistake: &str) {
        self.needs.mistake.get_or_insert_with(|| mistake.to_owned());
    }
}

#[diagnostic::do_not_recommend]
impl Handler<Router> for Router {
    fn erase(mut self) -> Erased {
        if self.routes.is_empty() && self.fallback.is_none() {
            self.refuse("the router has no route");
        }
        let Self { routes, fallback, mut needs } = self;
        needs.envelopes = true;
        needs.urns = fallback.is_none().then(|| routes.keys().cloned().collect());
        let call = move |delivery: &Delivery| {
            let route = routes.get(envelope_of(delivery)?.urn()).or(fallback.as_ref());
            route.ok_or("its URN has no route")?(delivery)
        };
        Erased { shape: Shape::Single(Box::new(call)), needs }
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.routes.keys()).finish()
    }
}
