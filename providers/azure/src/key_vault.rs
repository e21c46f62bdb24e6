//! Key Vault's secrets, as a source of configuration.

use std::sync::Arc;

use cloudbridge_core::secret::{Fetched, SecretDriver, SecretValue};
use cloudbridge_core::{Error, ErrorKind, Result, async_trait};
use cloudbridge_http::reqwest::Method;
use cloudbridge_http::{Http, Reply, endpoint};
use serde::Deserialize;
use tokio::sync::OnceCell;

use crate::AzureConfig;
use crate::config::{is_host, refuse};
use crate::entra::{Identity, Tokens, check_private};

const KEY: &str = "keyVault.endpoint";
/// The end of a vault's host in each of Azure's clouds, and the scope of its tokens.
const CLOUDS: [(&str, &str); 3] = [
    (".vault.azure.net", "https://vault.azure.net/.default"),
    (".vault.azure.cn", "https://vault.azure.cn/.default"),
    (".vault.usgovcloudapi.net", "https://vault.usgovcloudapi.net/.default"),
];

pub(crate) struct Vaults {
    /// Where a secret is that is given by its name alone.
    pub(crate) default: Option<String>,
    tokens: [Tokens; CLOUDS.len()],
    http: OnceCell<Http>,
}

#[derive(Deserialize)]
struct Secret {
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    error: Detail,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Detail {
    code: String,
    message: String,
}

impl Vaults {
    pub(crate) fn of(config: &AzureConfig, identity: &Arc<Identity>) -> Result<Self> {
        let default = config.key_vault.endpoint.get().map(|url| endpoint(KEY, url)).transpose()?;
        default.as_deref().map_or(Ok(()), |url| check_private(KEY, url))?;
        let tokens = CLOUDS.map(|(_, scope)| Tokens::new(identity, scope));
        Ok(Self { default, tokens, http: OnceCell::new() })
    }

    /// The vault's URL, and `SECRET[/VERSION]`.
    fn locate<'a>(&'a self, name: &'a str) -> Result<(&'a str, &'a str)> {
        let (vault, path) = match (name.split_once("/secrets/"), self.default.as_deref()) {
            (Some((vault, path)), default)
                if Some(vault) == default || cloud_of(vault).is_some() =>
            {
                (vault, path)
            }
            (None, Some(default)) => (default, name),
            (None, None) => {
                return refuse(KEY, "set it under cloud.azure, or give the secret's URL");
            }
            (Some(_), _) => return Err(invalid("a token goes only to a host of Key Vault")),
        };
        let path = path.trim_end_matches('/');
        if path.contains('.') || path.matches('/').count() > 1 || !path.split('/').all(is_host) {
            return Err(invalid("expected SECRET or SECRET/VERSION, of letters, digits and `-`"));
        }
        Ok((vault, path))
    }
}

fn cloud_of(vault: &str) -> Option<usize> {
    let host = vault.strip_prefix("https://").filter(|host| is_host(host))?.to_lowercase();
    CLOUDS.iter().position(|(end, _)| host.ends_with(end))
}

fn invalid(problem: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, problem)
}

#[async_trait]
impl SecretDriver for Vaults {
    async fn get(&self, name: &str) -> Result<Fetched> {
        let (vault, path) = self.locate(name)?;
        let (token, _) = self.tokens[cloud_of(vault).unwrap_or(0)].get().await?;
        let http = self.http.get_or_try_init(Http::new).await?;
        let request = http.request(Method::GET, &format!("{vault}/secrets/{path}?api-version=7.4"));
        let reply = http.send(Http::build(request.bearer_auth(token))?).await?;
        if !reply.status.is_success() {
            return Err(refusal(&reply));
        }
        let own_name = path.split('/').next().unwrap_or(path).to_owned();
        Ok(Fetched::One(own_name, SecretValue::Text(reply.json::<Secret>()?.value)))
    }
}

fn refusal(reply: &Reply) -> Error {
    let Detail { code, message } = reply.json::<Refusal>().unwrap_or_default().error;
    let (kind, advice) = match reply.kind() {
        ErrorKind::NotFound if code != "SecretNotFound" => {
            (ErrorKind::Config, "check the vault's URL; ")
        }
        ErrorKind::Unauthorized => (reply.kind(), "it needs the role Key Vault Secrets User; "),
        kind => (kind, ""),
    };
    reply.error(kind, "Key Vault", &format!("{advice}{code} {message}"))
}
