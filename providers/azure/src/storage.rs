//! Where a storage account's tables and blobs are, and how a request proves who sends it.

use std::sync::Arc;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cloudbridge_core::Result;
use cloudbridge_core::setting::Text;
use cloudbridge_http::reqwest::{Request, RequestBuilder};
use cloudbridge_http::{Http, endpoint};

use crate::AzureConfig;
use crate::config::{is_host, refuse};
use crate::connection_string::{ConnectionString, SharedKey};
use crate::entra::{Identity, Tokens, check_private};

const STRING: &str = "storageConnectionString";
const SCOPE: &str = "https://storage.azure.com/.default";
const PUBLIC_CLOUD: &str = "core.windows.net";
/// What `UseDevelopmentStorage=true` stands for. Microsoft publishes this key for its emulators.
const DEVELOPMENT: &str = "AccountName=devstoreaccount1;\
    BlobEndpoint=http://127.0.0.1:10000/devstoreaccount1;\
    TableEndpoint=http://127.0.0.1:10002/devstoreaccount1;AccountKey=\
    Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

/// One service of a storage account.
#[derive(Clone)]
pub(crate) struct Account {
    pub(crate) endpoint: String,
    pub(crate) proof: Proof,
    /// What Shared Key signs of a request, given the account's name.
    signed_text: fn(&Request, &str) -> String,
}

#[derive(Clone)]
pub(crate) enum Proof {
    Key {
        account: String,
        key: SharedKey,
    },
    Signature(String),
    Entra {
        #[cfg_attr(not(feature = "blob"), expect(dead_code))]
        account: String,
        tokens: Tokens,
    },
}

impl Account {
    /// `service` is `blob` or `table`, and `own` its configured endpoint.
    pub(crate) fn of(
        config: &AzureConfig,
        identity: &Arc<Identity>,
        (service, own): (&str, &Text),
        signed_text: fn(&Request, &str) -> String,
    ) -> Result<Option<Self>> {
        let key = format!("{service}.endpoint");
        let names = (config.storage_connection_string.get(), config.storage_account.get());
        let (usual, proof) = match names {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => {
                return refuse("storageAccount", "expected this or storageConnectionString alone");
            }
            (Some(text), None) => from_connection_string(text, service)?,
            (None, Some(name)) if is_host(name) && !name.contains('.') => {
                let (account, tokens) = (name.to_lowercase(), Tokens::new(identity, SCOPE));
                let url = format!("https://{account}.{service}.{PUBLIC_CLOUD}");
                (Some(url), Proof::Entra { account, tokens })
            }
            (None, Some(_)) => {
                let problem = format!("expected the account's name alone; a URL goes in {key}");
                return refuse("storageAccount", &problem);
            }
        };
        let Some(url) = own.get().or(usual.as_deref()) else { return Ok(None) };
        let endpoint = endpoint(&key, url)?;
        if matches!(proof, Proof::Entra { .. }) {
            check_private(&key, &endpoint)?;
        }
        Ok(Some(Self { endpoint, proof, signed_text }))
    }

    pub(crate) async fn sign(&self, request: RequestBuilder) -> Result<Request> {
        let date = httpdate::fmt_http_date(SystemTime::now());
        let mut request = Http::build(request.header("x-ms-date", &date))?;
        let authorization = match &self.proof {
            Proof::Signature(signature) => {
                let own = request.url().query().map(|query| format!("{query}&"));
                request.url_mut().set_query(Some(&(own.unwrap_or_default() + signature)));
                return Ok(request);
            }
            Proof::Entra { tokens, .. } => format!("Bearer {}", tokens.get().await?.0),
            Proof::Key { account, key } => {
                format!("SharedKey {account}:{}", key.sign(&(self.signed_text)(&request, account)))
            }
        };
        let Ok(authorization) = authorization.try_into() else {
            return refuse("cloud.azure", "the account's name or the token cannot go in a header");
        };
        let header = request.headers_mut().entry("authorization").or_insert(authorization);
        header.set_sensitive(true);
        Ok(request)
    }
}

/// A header's value, or nothing, as it is signed.
pub(crate) fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// It gives no endpoint if it is only for the account's other service.
fn from_connection_string(text: &str, service: &str) -> Result<(Option<String>, Proof)> {
    let mut parts = ConnectionString::parse(STRING, text)?;
    if parts.is_true("UseDevelopmentStorage") {
        parts = ConnectionString::parse(STRING, DEVELOPMENT)?;
    }
    let has_any = parts.get("BlobEndpoint").or(parts.get("TableEndpoint")).is_some();
    let url = match parts.get(&format!("{service}Endpoint")) {
        Some(url) => Some(url.to_owned()),
        None if has_any && parts.get("AccountName").is_none() => None,
        None => Some(format!(
            "{}://{}.{service}.{}",
            parts.get("DefaultEndpointsProtocol").unwrap_or("https"),
            parts.require("AccountName")?,
            parts.get("EndpointSuffix").unwrap_or(PUBLIC_CLOUD),
        )),
    };
    let proof = match parts.get("SharedAccessSignature") {
        Some(signature) => Proof::Signature(signature.trim_start_matches('?').to_owned()),
        None => {
            let Ok(key) = STANDARD.decode(parts.require("AccountKey")?) else {
                return refuse(STRING, "its AccountKey is not base64; copy the whole of it");
            };
            let account = parts.require("AccountName")?.to_owned();
            Proof::Key { account, key: SharedKey::new(&key) }
        }
    };
    Ok((url.map(|url| endpoint(STRING, &url)).transpose()?, proof))
}
