//! Gathers the layers, weakest first: the file, the profile's file, variables, code.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use tokio::io::AsyncReadExt;

use super::documents::{Effect, Place};
use super::entries::EntryNames;
use super::properties::escape;
use super::property::{Origin, Property, Segment, Value, mistake, same_key};
use super::schema::Schema;
use super::{region, spring, yaml};
use crate::{Error, ErrorKind, Result};

const MAX_FILE_BYTES: u64 = 1 << 20;
pub(super) const DEFAULT_FILES: [&str; 2] = ["cloudbridge.yaml", "cloudbridge.yml"];

/// What imported secrets beat, and what beats them.
#[derive(Clone)]
pub(super) struct Layers {
    pub(super) files: Vec<Property>,
    pub(super) overrides: Vec<Property>,
}

/// Where configuration is to come from.
#[derive(Clone, Default)]
pub(crate) struct Sources {
    /// Look for `cloudbridge.yaml` in the working directory.
    pub(crate) default_file: bool,
    pub(crate) file: Option<PathBuf>,
    pub(crate) profile: Option<String>,
    pub(crate) variables: BTreeMap<String, String>,
    pub(crate) code: Vec<(String, String)>,
    /// Keys under which only code counts.
    pub(crate) ignored: Vec<String>,
    /// The entry of `cloud.connections` that is to be the default.
    pub(crate) connection: Option<String>,
}

impl Sources {
    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(super) fn profile(&self) -> Option<&str> {
        self.profile.as_deref().or_else(|| self.variable("CLOUDBRIDGE_PROFILE"))
    }

    pub(super) fn named_file(&self) -> Option<PathBuf> {
        self.file.clone().or_else(|| self.variable("CLOUDBRIDGE_CONFIG").map(Into::into))
    }

    pub(super) fn is_kubernetes(&self) -> bool {
        self.variable("KUBERNETES_SERVICE_HOST").is_some()
    }

    /// All properties, with those under `cloud` checked against `schema`.
    pub(super) async fn gather(&self, schema: &Schema) -> Result<Layers> {
        let mut properties = Vec::new();
        for document in self.documents().await? {
            properties.extend(checked(document, schema)?);
        }
        let in_files = properties.len();
        let mut entries = EntryNames::default();
        properties.iter().for_each(|property| entries.add(property));
        for (name, value) in &self.variables {
            let property = from_variable(name, value, schema, &entries)?;
            properties.extend(property.inspect(|property| entries.add(property)));
        }
        for (key, value) in &self.code {
            let (path, value) = (Segment::parse(key), Value::Text(value.clone()));
            properties
                .extend(checked(vec![Property { path, value, origin: Origin::Code }], schema)?);
        }
        Ok(Layers { overrides: properties.split_off(in_files), files: properties })
    }

    async fn documents(&self) -> Result<Vec<Vec<Property>>> {
        let named = self.named_file();
        let candidates = match &named {
            Some(path) => vec![path.clone()],
            None if self.default_file => DEFAULT_FILES.map(PathBuf::from).to_vec(),
            None => Vec::new(),
        };
        let base = read_one_of(&candidates).await?;
        if let (Some(path), None) = (&named, &base) {
            let problem = format!("the configuration file {} does not exist", path.display());
            return Err(Error::new(ErrorKind::Config, problem));
        }

        let place = Place { profile: self.profile(), is_kubernetes: self.is_kubernetes() };
        let profile_files = |name| candidates.iter().map(|b| profile_file(b, name)).collect();
        let files: Vec<_> = place.profile.map(profile_files).unwrap_or_default();
        let file = read_one_of(&files).await?;

        let (mut documents, mut has_profile) = (Vec::new(), file.is_some());
        for document in base.into_iter().chain(file).flatten() {
            let effect = place.effect_of(&document)?;
            has_profile |= effect == Effect::ForProfile;
            documents.extend((effect != Effect::None).then_some(document));
        }
        if let (Some(profile), Some(expected), false) = (place.profile, files.first(), has_profile)
        {
            let expected = expected.display();
            let problem =
                format!("the profile {profile:?} is active, but {expected} does not exist");
            return Err(Error::new(ErrorKind::Config, problem));
        }
        Ok(documents)
    }
}

fn profile_file(base: &Path, profile: &str) -> PathBuf {
    let mut name = base.file_stem().unwrap_or_default().to_owned();
    name.push(format!("-{profile}"));
    if let Some(extension) = base.extension() {
        name.push(".");
        name.push(extension);
    }
    base.with_file_name(name)
}

async fn read_one_of(candidates: &[PathBuf]) -> Result<Option<Vec<Vec<Property>>>> {
    let mut found = None;
    for path in candidates {
        match read(path).await {
            Ok(text) => {
                if let Some((other, _)) = found.replace((path, text)) {
                    let (one, other) = (other.display(), path.display());
                    let problem = format!("both {one} and {other} exist; merge them into one");
                    return Err(Error::new(ErrorKind::Config, problem));
                }
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => {
                let problem = format!("cannot read {}: {error}", path.display());
                return Err(Error::new(ErrorKind::Config, problem));
            }
        }
    }
    found.map(|(path, text)| yaml::parse(path, &text)).transpose()
}

async fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    tokio::fs::File::open(path).await?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).await?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is over the limit of 1 MiB"));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8; save it as UTF-8"))
}

pub(super) fn checked(document: Vec<Property>, schema: &Schema) -> Result<Vec<Property>> {
    document.iter().try_for_each(|it| Property::check_length(&it.path, &it.origin))?;
    let mut document = Vec::from_iter(document.into_iter().flat_map(spring::modernise));
    let mut seen = HashMap::new();
    for property in document.iter_mut().filter(|property| property.is_under(&["cloud"])) {
        schema.check(property).map_err(|error| missing_space(property).unwrap_or(error))?;
        if !matches!(property.value, Value::Empty)
            && let Some(first) = seen.insert(property.key(), property.origin.clone())
        {
            return Err(property.mistake(format_args!("set twice; also at {first}")));
        }
    }
    Ok(document)
}

/// To YAML, `{password:hunter2}` is one key, which an error must not quote.
fn missing_space(property: &Property) -> Option<Error> {
    let key = property.key();
    let (key, _) = key.split_once([':', '=']).filter(|_| matches!(property.value, Value::Empty))?;
    Some(mistake(&property.origin, key, "expected a colon and a space before its value"))
}

/// A warning for the first key that was probably meant to be under `cloud`.
pub(super) fn misplaced(all: &[Property], schema: &Schema) -> Option<String> {
    let is_cloud_empty = all.iter().any(|it| it.path.len() == 1 && it.is_under(&["cloud"]));
    let has_lost_its_indent = |property: &Property| {
        let mut indented = property.clone();
        indented.path.insert(0, Segment::whole("cloud"));
        is_cloud_empty && schema.check(&mut indented).is_ok()
    };
    let is_ours = |it: &&Property| {
        it.is_under(&["cloudbridge"]) || it.is_under(&["provider"]) || has_lost_its_indent(it)
    };
    Some(all.iter().find(is_ours)?.mistake("has no effect; our keys go under `cloud`").to_string())
}

fn from_variable(
    name: &str,
    value: &str,
    schema: &Schema,
    known: &EntryNames,
) -> Result<Option<Property>> {
    const MAX_WORDS: usize = 32;
    let spelt =
        if same_key(name, region::OLD_KEY) { name.trim_end_matches("_STATIC") } else { name };
    let words: Vec<&str> = spelt.split('_').collect();
    if words[0] != "CLOUD" || words.len() > MAX_WORDS {
        return Ok(None);
    }
    // A variable cannot spell `order-events`, so it takes the name of the entry that it resembles.
    let resembling = |section: &[String], spelt: &str| known.resembling(&section[1], spelt);
    let name_for = |section: &[String], words: &[&str]| {
        let spelt = words.join("-");
        resembling(section, &spelt).next().map_or_else(|| spelt.to_lowercase(), Into::into)
    };
    let Some(path) = schema.match_words(&words, Vec::new(), &name_for) else { return Ok(None) };
    let property = Property {
        path: path.iter().map(Segment::whole).collect(),
        value: Value::Text(escape(value)),
        origin: Origin::Variable(name.to_owned()),
    };
    let entries = property.entry_name().map(|name| resembling(&path[..2], name));
    if let [one, other, ..] = Vec::from_iter(entries.into_iter().flatten())[..] {
        return Err(property.mistake(format_args!(
            "it could mean `{one}` or `{other}`; set the key in the file, to a `${{VARIABLE}}` \
             of another name"
        )));
    }
    Ok(Some(property))
}
