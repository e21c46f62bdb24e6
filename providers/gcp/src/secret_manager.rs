//! Secret Manager, as a source of configuration.

use base64::prelude::{BASE64_STANDARD, Engine};
use cloudbridge_core::secret::{Fetched, SecretDriver, SecretValue};
use cloudbridge_core::{Error, ErrorKind, Result, async_trait};
use cloudbridge_http::reqwest::Method;
use serde::Deserialize;

use crate::config::is_project;
use crate::rest::{Rest, detail};

pub(crate) struct Secrets {
    pub(crate) rest: Rest,
    pub(crate) project: String,
}

#[derive(Deserialize)]
struct Version {
    payload: Payload,
}

#[derive(Deserialize)]
struct Payload {
    #[serde(default)]
    data: String,
}

#[async_trait]
impl SecretDriver for Secrets {
    async fn get(&self, name: &str) -> Result<Fetched> {
        let segments = Vec::from_iter(name.split('/'));
        let (project, secret, version) = match segments[..] {
            _ if !segments.iter().all(|segment| is_project(segment)) => return Err(malformed()),
            [secret] => (&*self.project, secret, "latest"),
            [secret, version] => (&*self.project, secret, version),
            ["projects", project, "secrets", secret] => (project, secret, "latest"),
            ["projects", project, "secrets", secret, "versions", version] => {
                (project, secret, version)
            }
            _ => return Err(malformed()),
        };
        let path = format!("/v1/projects/{project}/secrets/{secret}/versions/{version}:access");
        let reply = self.rest.send(self.rest.request(Method::GET, &path)).await?;
        if reply.kind() == ErrorKind::NotFound && detail(&reply, "status") != "NOT_FOUND" {
            return Err(reply.error(ErrorKind::Config, "Secret Manager", "check the endpoint"));
        }
        let Version { payload } = self.rest.checked(reply)?.json()?;
        let unreadable = |_| Error::new(ErrorKind::InvalidData, "its value is not base64");
        let bytes = BASE64_STANDARD.decode(payload.data).map_err(unreadable)?;
        Ok(Fetched::One(secret.to_owned(), SecretValue::from_bytes(bytes)))
    }
}

fn malformed() -> Error {
    let problem = "expected SECRET[/VERSION] or projects/PROJECT/secrets/SECRET[/versions/VERSION]";
    Error::new(ErrorKind::InvalidInput, problem)
}
