//! Finds what was probably meant to choose a provider, and did not. Falling back to SQLite then
//! would put messages in a local file that nobody reads.

use std::path::{Path, PathBuf};

use super::KnownProvider;
use super::layers::{DEFAULT_FILES, Layers, Sources};
use super::property::{Origin, Property, Segment, Value, fold, same_key};
use super::schema::Schema;
use crate::{Error, ErrorKind, Result, support};

const MISNAMED_FILES: [&str; 8] = [
    "cloudbridge.yaml.txt",
    "cloudbridge.yml.txt",
    "cloudbridge.json",
    "cloudbridge.toml",
    "cloud-bridge.yaml",
    "cloud_bridge.yaml",
    "CloudBridge.yaml",
    ".cloudbridge.yaml",
];

/// Fails at the first near miss.
pub(super) async fn refuse(
    sources: &Sources,
    layers: &Layers,
    schema: &Schema,
    known: &[KnownProvider],
) -> Result<()> {
    let mut miss = variables(sources, layers, known).into_iter().next();
    miss = miss.or_else(|| stray_key(&layers.files, schema, known));
    miss = miss.or_else(|| spring_profile(sources, &layers.files));
    let is_empty =
        layers.files.iter().all(|it| it.path.len() == 1 && matches!(it.value, Value::Empty));
    let miss = match (miss, sources.named_file()) {
        (None, Some(file)) if is_empty => Some(format!("{} sets nothing", file.display())),
        (None, None) if sources.default_file => support::on_disk(|| Ok(unread_file())).await?,
        (miss, _) => miss,
    };
    let Some(miss) = miss else { return Ok(()) };
    let advice = "mend that, or set CLOUD_PROVIDER to SQLITE if a local file is what you want";
    Err(Error::new(ErrorKind::Config, format!("no provider is chosen, and {miss}; {advice}")))
}

/// A sentence on each variable that looks like one of ours, and is not. Platforms set `CLOUD_*`
/// variables of their own, so only those count that resemble a way to choose a provider.
pub(super) fn variables(
    sources: &Sources,
    layers: &Layers,
    known: &[KnownProvider],
) -> Vec<String> {
    let is_used = |name: &str| {
        layers.files.iter().chain(&layers.overrides).any(|it| {
            matches!(&it.origin, Origin::Variable(used) if used == name)
                || it.value.any_text(&|text| text.contains(&format!("${{{name}")))
        })
    };
    let set = sources.variables.keys().filter(|name| sources.variable(name).is_some());
    let missed = set.filter_map(|name| Some((name, advice_on(name, known)?)));
    missed
        .filter(|(name, _)| !is_used(name))
        .map(|(name, advice)| format!("the variable {name} has no effect ({advice})"))
        .collect()
}

fn advice_on(name: &str, known: &[KnownProvider]) -> Option<String> {
    let capitals = name.to_uppercase();
    let product = ["CLOUDBRIDGE_", "CLOUD_BRIDGE_"].iter().find_map(|it| capitals.strip_prefix(it));
    let rest = product.or_else(|| capitals.strip_prefix("CLOUD_"))?;
    let word = rest.split('_').next()?;
    let among = |names: &[&'static str]| names.iter().copied().find(|it| resembles(word, it));
    let provider = known.iter().map(|it| it.name).find(|it| resembles(word, it));
    let nickname = || known.iter().find_map(|it| among(it.nicknames));

    if let Some(own) = among(&["config", "profile"]).filter(|_| product.is_some()) {
        let meant = format!("CLOUDBRIDGE_{}", own.to_uppercase());
        return (name != meant).then(|| format!("the nearest is {meant}"));
    } else if resembles(rest, "provider") {
        return Some("the nearest is CLOUD_PROVIDER".to_owned());
    } else if let Some(provider) = provider.or_else(nickname) {
        return Some(format!("it names no key that this build has for {provider}"));
    }
    // A command that a listener runs has `CLOUDBRIDGE_QUEUE` or `CLOUDBRIDGE_STREAM`.
    let section = ["connections", "queues", "streams"].into_iter().find(|it| same_key(it, word))?;
    Some(format!("it names no key under cloud.{section}"))
}

/// Allows one slip in a word of five letters, and two in one of eight. Shorter words are too alike.
fn resembles(word: &str, known: &str) -> bool {
    let slips = match known.len() {
        ..5 => 0,
        5..8 => 1,
        _ => 2,
    };
    strsim::osa_distance(&String::from_iter(fold(word)), known) <= slips
}

/// A key that would choose a provider if it were under `cloud`.
fn stray_key(files: &[Property], schema: &Schema, known: &[KnownProvider]) -> Option<String> {
    let is_cloud_empty = files.iter().any(|it| it.path.len() == 1 && it.is_under(&["cloud"]));
    let is_provider = |name: &str| known.iter().any(|it| same_key(it.name, name.trim()));
    let would_choose = |property: &Property, path: &[Segment]| {
        let mut moved = property.clone();
        moved.path = [&[Segment::whole("cloud")], path].concat();
        let chooses = |key: &Segment| same_key(&key.text, "provider") || is_provider(&key.text);
        path.first().is_some_and(chooses) && schema.check(&mut moved).is_ok()
    };
    let stray = files.iter().find(|it| match it.path.split_first() {
        Some((root, _)) if same_key(&root.text, "cloud") => false,
        Some((root, rest))
            if ["cloud", "cloudbridge"].iter().any(|it| resembles(&root.text, it)) =>
        {
            would_choose(it, rest)
        }
        // Other roots are the application's, which can have a `redis.url` of its own.
        _ => (is_cloud_empty || it.value.any_text(&is_provider)) && would_choose(it, &it.path),
    })?;
    Some(format!("{}: {} is not under `cloud`", stray.origin, stray.key()))
}

/// In Spring's file, the provider may be in the document of the profile that Spring would choose.
fn spring_profile(sources: &Sources, files: &[Property]) -> Option<String> {
    let is_chosen = files.iter().any(|it| it.is_under(&["spring", "profiles", "active"]))
        || sources.variable("SPRING_PROFILES_ACTIVE").is_some() && sources.named_file().is_some();
    is_chosen.then(|| "Spring's active profile has no effect (ours is CLOUDBRIDGE_PROFILE)".into())
}

/// A file that is not read because of its name, or because this runs in a folder below it.
fn unread_file() -> Option<String> {
    let find = |folder: &Path, names: &[&str]| -> Option<PathBuf> {
        names.iter().map(|name| folder.join(name)).find(|file| file.is_file())
    };
    let here = std::env::current_dir().ok()?;
    // A folder that has a database has been used on purpose.
    if find(&here, &DEFAULT_FILES).is_some() || here.join(".cloudbridge").is_dir() {
        return None;
    }
    let above = || here.ancestors().find_map(|folder| find(folder, &DEFAULT_FILES));
    let file = find(&here, &MISNAMED_FILES).or_else(above)?;
    Some(format!(
        "{} is not read (only cloudbridge.yaml in the working directory is)",
        file.display()
    ))
}
