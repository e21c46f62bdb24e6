//! The driver traits, called directly.

mod admin;
mod attempts;
mod delivery;
mod groups;
mod kv;
mod leases;
mod objects;
mod raw;
mod secrets;
mod streams;

pub(crate) use self::raw::{GIVE_BACK, Raw, numbered, sorted};
pub use self::secrets::SecretStore;
use crate::Case;
use crate::rig::Setting;

pub(crate) fn cases(setting: &Setting) -> impl Iterator<Item = &'static Case> {
    let always =
        [admin::CASES, attempts::CASES, delivery::CASES, groups::CASES, kv::CASES, leases::CASES];
    let objects = setting.objects.as_ref().map(|_| objects::CASES);
    let secrets = setting.secrets.as_ref().map(|_| secrets::CASES);
    let streams = setting.has_streams.then_some(streams::CASES);
    always.into_iter().chain(objects).chain(secrets).chain(streams).flatten()
}
