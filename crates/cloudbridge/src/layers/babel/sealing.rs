//! Schema validation and field encryption, the same for publishing, the outbox and listeners.

use std::collections::BTreeSet;
use std::sync::Arc;

use cloudbridge_core::setting::{Secret, Text};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::Envelope;
use super::envelope::{self, Cipher, Fields, Schema, SchemaProvider, Schemas, UnreachableMarks};
use crate::config::Config;
use crate::link::Caller;
use crate::{BoxError, Error, ErrorKind, Result, async_trait};

const SECTION: &str = "cloud.babelqueue";
const CIPHER_CALLS_AT_ONCE: usize = 8;

/// Encrypts single values, perhaps through a service such as a KMS. Every [`Cipher`] is one.
#[async_trait]
pub trait AsyncCipher: Send + Sync + 'static {
    /// The text that stands for a value, given as JSON. An error must not quote the value.
    async fn encrypt(&self, plaintext: &[u8]) -> Result<String, BoxError>;

    /// The inverse.
    async fn decrypt(&self, ciphertext: &str) -> Result<Vec<u8>, BoxError>;
}

#[async_trait]
impl<C: Cipher + 'static> AsyncCipher for C {
    async fn encrypt(&self, plaintext: &[u8]) -> Result<String, BoxError> {
        Cipher::encrypt(self, plaintext)
    }

    async fn decrypt(&self, ciphertext: &str) -> Result<Vec<u8>, BoxError> {
        Cipher::decrypt(self, ciphertext)
    }
}

/// The section `cloud.babelqueue`.
#[derive(Clone, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BabelSettings {
    schemas: Text,
    validate: bool,
    encrypt: bool,
    keys: Vec<Secret>,
    php_layout: bool,
    allow_unreachable_marks: bool,
}

impl Default for BabelSettings {
    fn default() -> Self {
        Self {
            schemas: Text::default(),
            validate: true,
            encrypt: true,
            keys: Vec::new(),
            php_layout: false,
            allow_unreachable_marks: false,
        }
    }
}

impl BabelSettings {
    #[cfg(feature = "aes-gcm")]
    fn key_ring(&self) -> Result<Option<Arc<dyn AsyncCipher>>, String> {
        use envelope::{AesGcm, KeyRing, Layout};

        let layout = if self.php_layout { Layout::Php } else { Layout::Standard };
        let mut ring: Option<KeyRing> = None;
        for (place, key) in (1..).zip(&self.keys) {
            let key = AesGcm::from_hex(key.get().unwrap_or_default());
            let key = key.map_err(|error| format!("key {place}: {error:#}"))?.with_layout(layout);
            ring = Some(match ring {
                Some(newer) => newer.with_older(key),
                None => KeyRing::new(key),
            });
        }
        Ok(ring.map(|ring| Arc::new(ring) as _))
    }

    #[cfg(not(feature = "aes-gcm"))]
    fn key_ring(&self) -> Result<Option<Arc<dyn AsyncCipher>>, String> {
        let problem = "this build has no cipher for them (the feature `aes-gcm`)";
        if self.keys.is_empty() { Ok(None) } else { Err(problem.to_owned()) }
    }
}

/// What the builder was given, in place of what the configuration says.
#[derive(Clone, Default)]
pub(crate) struct SealingOptions {
    pub(crate) schemas: Option<Arc<dyn SchemaProvider>>,
    pub(crate) cipher: Option<Arc<dyn AsyncCipher>>,
}

pub(crate) struct Sealing {
    schemas: Option<Arc<dyn SchemaProvider>>,
    cipher: Option<Arc<dyn AsyncCipher>>,
    /// Those of the configuration's registry. A provider that is given in code cannot list its own.
    listed_urns: BTreeSet<String>,
    settings: BabelSettings,
    /// Gives each call of the cipher its deadline.
    caller: Caller,
}

impl Sealing {
    pub(crate) async fn load(
        SealingOptions { mut schemas, mut cipher }: SealingOptions,
        settings: BabelSettings,
        config: &Config,
        caller: Caller,
    ) -> Result<Self> {
        let mistake = |key: &str, problem: String| {
            config.locate(SECTION, Error::new(ErrorKind::Config, format!("{key}: {problem}")))
        };
        if cipher.is_none() {
            cipher = settings.key_ring().map_err(|problem| mistake("keys", problem))?;
        }
        let mut listed_urns = BTreeSet::new();
        if let (None, Some(path)) = (&schemas, settings.schemas.get().map(str::to_owned)) {
            let read = tokio::task::spawn_blocking(|| Schemas::from_registry(path)).await;
            let read = read.map_err(|error| mistake("schemas", error.to_string()))?;
            let registry = read.map_err(|error| mistake("schemas", format!("{error:#}")))?;
            listed_urns = registry.iter().map(|(urn, _)| urn.to_owned()).collect();
            schemas = Some(Arc::new(registry));
        }
        if cipher.is_some() && schemas.is_none() && settings.encrypt {
            let problem = "there is a key, but no schema marks what it is to encrypt; set this";
            return Err(mistake("schemas", problem.to_owned()));
        }
        Ok(Self { schemas, cipher, listed_urns, settings, caller })
    }

    /// Validates, and then encrypts.
    pub(crate) async fn seal(&self, envelope: &mut Envelope) -> Result<()> {
        let Some(schema) = self.schema(envelope.urn())? else { return Ok(()) };
        let urn = envelope.urn().to_owned();
        let failed = |cause| failure(ErrorKind::InvalidInput, &urn, cause);
        if self.settings.validate {
            schema.validate(envelope.data()).map_err(failed)?;
        }
        let Some(cipher) = self.cipher(&schema, &urn)? else { return Ok(()) };
        let marks = match self.settings.allow_unreachable_marks {
            true => UnreachableMarks::LeaveInClear,
            false => UnreachableMarks::Refuse,
        };
        let fields = Fields::to_protect(envelope.data(), &schema, marks).map_err(failed)?;
        let results =
            self.calls(fields.values().map(|value| cipher.encrypt(value)).collect()).await;
        let sealed = fields.replace(results).map_err(failed)?;
        envelope.set_raw_data(sealed).map_err(failed)
    }

    /// Decrypts, and then validates. `None` if nothing was to be decrypted. `seen` is shown each
    /// plaintext before anything else is done with it.
    pub(crate) async fn unseal(
        &self,
        sealed: &Envelope,
        mut seen: impl FnMut(&[u8]),
    ) -> Result<Option<Envelope>> {
        let Some(schema) = self.schema(sealed.urn())? else { return Ok(None) };
        let failed = |cause| failure(ErrorKind::InvalidData, sealed.urn(), cause);
        let mut clear = None;
        if let Some(cipher) = self.cipher(&schema, sealed.urn())? {
            let fields = Fields::to_unprotect(sealed.data(), &schema).map_err(failed)?;
            let calls = fields.values().map(|value| cipher.decrypt(value)).collect();
            let results = self.calls(calls).await;
            results.iter().flatten().for_each(|plaintext| seen(plaintext));
            let data = fields.replace(results).map_err(failed)?;
            clear.insert(sealed.clone()).set_raw_data(data).map_err(failed)?;
        }
        if self.settings.validate {
            schema.validate(clear.as_ref().unwrap_or(sealed).data()).map_err(failed)?;
        }
        Ok(clear)
    }

    /// Fails if envelopes of these URNs, or without any of all, could never be decrypted.
    pub(crate) fn check(&self, urns: Option<&BTreeSet<String>>) -> Result<()> {
        urns.unwrap_or(&self.listed_urns).iter().try_for_each(|urn| {
            self.schema(urn)?.map_or(Ok(()), |schema| self.cipher(&schema, urn).map(drop))
        })
    }

    fn schema(&self, urn: &str) -> Result<Option<Arc<Schema>>> {
        let Some(schemas) = &self.schemas else { return Ok(None) };
        schemas.schema(urn).map_err(|cause| {
            let problem = format!("cannot look up the schema of {urn}");
            Error::new(ErrorKind::Unavailable, problem).with_source(cause)
        })
    }

    /// The cipher, if this schema needs one.
    fn cipher(&self, schema: &Schema, urn: &str) -> Result<Option<&dyn AsyncCipher>> {
        let has_marks = !schema.sensitive_paths().is_empty() || schema.check_marks().is_err();
        match self.cipher.as_deref() {
            _ if !self.settings.encrypt || !has_marks => Ok(None),
            Some(cipher) => Ok(Some(cipher)),
            None => Err(Error::new(
                ErrorKind::Config,
                format!(
                    "the schema of {urn} marks sensitive fields, and there is no key; set \
                     {SECTION}.keys, or {SECTION}.encrypt to false if they travel in clear"
                ),
            )),
        }
    }

    /// The results in order, up to the first failure.
    async fn calls<T>(
        &self,
        calls: Vec<impl Future<Output = Result<T, BoxError>>>,
    ) -> Vec<Result<T, BoxError>> {
        let timed = |call| async {
            // `Outbox::write_blocking` can run on a thread that has no runtime, and so no timer.
            match tokio::runtime::Handle::try_current() {
                Ok(_) => self.caller.once(async { Ok(call.await) }).await?,
                Err(_) => call.await,
            }
        };
        let timed = Vec::from_iter(calls.into_iter().map(timed));
        let (mut ends, mut results) =
            (stream::iter(timed).buffered(CIPHER_CALLS_AT_ONCE), Vec::new());
        while results.last().is_none_or(Result::is_ok)
            && let Some(result) = ends.next().await
        {
            results.push(result);
        }
        results
    }
}

fn failure(otherwise: ErrorKind, urn: &str, cause: envelope::Error) -> Error {
    let kind = match cause.kind() {
        envelope::ErrorKind::Encrypt => ErrorKind::Unavailable,
        envelope::ErrorKind::UnreachableMark => ErrorKind::Config,
        envelope::ErrorKind::TooLarge => ErrorKind::TooLarge,
        _ => otherwise,
    };
    Error::new(kind, format!("the data of {urn} is refused")).with_source(cause)
}
