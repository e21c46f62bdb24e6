//! The conditions with which Spring limits one document of a YAML file.

use super::property::{Property, Value};
use crate::Result;

pub(super) struct Place<'a> {
    pub(super) profile: Option<&'a str>,
    pub(super) is_kubernetes: bool,
}

/// Whether a document is in effect.
#[derive(PartialEq)]
pub(super) enum Effect {
    None,
    General,
    /// It names the active profile.
    ForProfile,
}

impl Place<'_> {
    pub(super) fn effect_of(&self, document: &[Property]) -> Result<Effect> {
        let mut effect = Effect::General;
        for property in document {
            let activates = |key| property.is_under(&["spring", "config", "activate", key]);
            let is_legacy = property.is_under(&["spring", "profiles"]) && property.path.len() == 2;
            if activates("onProfile") || is_legacy {
                let names = words(&property.value);
                if names.iter().any(|name| name.contains(['&', '|', '('])) {
                    return Err(
                        property.mistake("expected profile names, each with or without `!`")
                    );
                }
                let excludes_another = |name: &&str| {
                    name.strip_prefix('!').is_some_and(|name| Some(name.trim()) != self.profile)
                };
                if names.iter().any(|name| Some(*name) == self.profile) {
                    effect = Effect::ForProfile;
                } else if !names.is_empty() && !names.iter().any(excludes_another) {
                    return Ok(Effect::None);
                }
            } else if activates("onCloudPlatform") {
                if !words(&property.value).concat().eq_ignore_ascii_case("kubernetes") {
                    return Err(property.mistake("expected kubernetes, the only platform known"));
                }
                if !self.is_kubernetes {
                    return Ok(Effect::None);
                }
            }
        }
        Ok(effect)
    }
}

fn words(value: &Value) -> Vec<&str> {
    match value {
        Value::Text(text) => text.split(',').map(str::trim).collect(),
        Value::List(items) => items.iter().flatten().flat_map(|item| words(&item.value)).collect(),
        Value::Empty | Value::Secret(_) => Vec::new(),
    }
}
