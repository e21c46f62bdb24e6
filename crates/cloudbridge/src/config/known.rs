//! What the configuration must know of a provider that may be missing from this build.

/// A provider whose section `cloud.<name>` is reserved. Its cargo feature has the same name.
pub(crate) struct KnownProvider {
    pub(crate) name: &'static str,
    /// What else people call it, so that a variable such as `CLOUD_PG_URL` gets a warning.
    pub(crate) nicknames: &'static [&'static str],
    /// Each scheme that it can serve, and the cargo feature that this needs.
    pub(crate) schemes: &'static [(SchemeOf, &'static str, &'static str)],
    /// The services that have a cargo feature of their own.
    pub(crate) services: &'static [OptionalService],
    /// It is used when the configuration names no provider.
    pub(crate) is_fallback: bool,
    /// Where its section has no region, Spring Cloud AWS's keys give one.
    pub(crate) takes_spring_region: bool,
}

/// What a URL's scheme leads to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SchemeOf {
    Objects,
    Secrets,
}

/// The services that are chosen by their provider's name, and not by a scheme.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Service {
    Queues,
    Streams,
    Kv,
}

pub(crate) struct OptionalService {
    pub(crate) service: Service,
    /// The vendor's name for it.
    pub(crate) name: &'static str,
    pub(crate) feature: &'static str,
    pub(crate) is_built: bool,
}
