//! Signed calls to any of OCI's services.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::setting::Text;
use cloudbridge_core::{Bytes, Error, ErrorKind, Result, clock};
use cloudbridge_http::reqwest::{Method, RequestBuilder, StatusCode};
use cloudbridge_http::{Http, Reply, repeat};
use serde::{Deserialize, Serialize};

use crate::OciConfig;
use crate::auth::{Credentials, Signer};
use crate::config::url;

const MAX_SKEW: Duration = Duration::from_secs(5 * 60);

pub(crate) struct Api {
    pub(crate) config: Arc<OciConfig>,
    http: Http,
    credentials: Credentials,
}

/// A request that is not signed yet, and can be sent more than once.
pub(crate) struct Call {
    method: Method,
    url: String,
    query: Vec<(&'static str, String)>,
    headers: Vec<(String, String)>,
    body: Option<Bytes>,
    /// An object's bytes, which the signature does not cover.
    content: Option<Bytes>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Problem {
    pub(crate) code: String,
    pub(crate) message: String,
}

impl Api {
    /// Fails at once if there are no credentials.
    pub(crate) async fn new(config: Arc<OciConfig>) -> Result<Self> {
        let http = Http::new().await?;
        let credentials = Credentials::new(config.clone(), http.clone());
        credentials.signer().await?;
        Ok(Self { config, http, credentials })
    }

    /// The setting `key`, or else the region's endpoint for `service`.
    pub(crate) async fn endpoint(
        &self,
        service: &str,
        key: &str,
        setting: &Text,
    ) -> Result<String> {
        if let Some(endpoint) = url(key, setting)? {
            return Ok(endpoint);
        }
        self.credentials.signer().await?.home.endpoint(service, self.config.region.get(), key)
    }

    /// For calls that the engine repeats itself. Any status but success is an error.
    pub(crate) async fn once(&self, call: &Call) -> Result<Reply> {
        self.checked(self.send(call).await?)
    }

    /// For the others, which are repeated while they fail for the moment.
    pub(crate) async fn patiently(&self, call: &Call) -> Result<Reply> {
        self.checked(repeat(|| self.send(call)).await?)
    }

    /// A reply of any status is `Ok`.
    pub(crate) async fn send(&self, call: &Call) -> Result<Reply> {
        let signer = self.credentials.signer().await?;
        let reply = call.send(&self.http, &signer).await?;
        if reply.status != StatusCode::UNAUTHORIZED {
            return Ok(reply);
        }
        match self.credentials.replace(&signer).await? {
            Some(fresh) => call.send(&self.http, &fresh).await,
            None => Ok(reply),
        }
    }

    pub(crate) fn checked(&self, reply: Reply) -> Result<Reply> {
        match reply.status {
            status if status.is_success() => Ok(reply),
            StatusCode::UNAUTHORIZED => {
                Err(refusal(&reply).context(format_args!("OCI refused {}", self.credentials)))
            }
            _ => Err(refusal(&reply)),
        }
    }
}

impl Call {
    pub(crate) fn new(method: Method, url: String) -> Self {
        Self { method, url, query: Vec::new(), headers: Vec::new(), body: None, content: None }
    }

    pub(crate) fn get(url: String) -> Self {
        Self::new(Method::GET, url)
    }

    pub(crate) fn with_body(method: Method, url: String, body: &impl Serialize) -> Result<Self> {
        let body = serde_json::to_vec(body).map_err(|cause| {
            Error::new(ErrorKind::InvalidInput, "the request cannot be written").with_source(cause)
        })?;
        Ok(Self { body: Some(body.into()), ..Self::new(method, url) })
    }

    /// A POST must sign a body, even where it has none.
    pub(crate) fn empty_post(url: String) -> Self {
        Self { body: Some(Bytes::new()), ..Self::new(Method::POST, url) }
    }

    pub(crate) fn upload(url: String, content: Bytes) -> Self {
        let length = content.len().to_string();
        Self { content: Some(content), ..Self::new(Method::PUT, url) }
            .header_if("content-length", Some(&length))
    }

    pub(crate) fn query(self, name: &'static str, value: impl ToString) -> Self {
        self.query_if(name, Some(value))
    }

    pub(crate) fn query_if(mut self, name: &'static str, value: Option<impl ToString>) -> Self {
        self.query.extend(value.map(|value| (name, value.to_string())));
        self
    }

    pub(crate) fn header_if(mut self, name: &str, value: Option<&str>) -> Self {
        self.headers.extend(value.map(|value| (name.to_owned(), value.to_owned())));
        self
    }

    pub(crate) async fn send(&self, http: &Http, signer: &Signer) -> Result<Reply> {
        let request = http.request(self.method.clone(), &self.url).query(&self.query);
        let add =
            |request: RequestBuilder, (name, value): &(String, String)| request.header(name, value);
        let mut request = Http::build(self.headers.iter().fold(request, add))?;
        *request.body_mut() = self.body.clone().map(Into::into);
        signer.sign(&mut request, clock::now())?;
        if let Some(content) = &self.content {
            *request.body_mut() = Some(content.clone().into());
        }
        http.send(request).await
    }
}

pub(crate) fn refusal(reply: &Reply) -> Error {
    // A gateway's own error page is not JSON, and its status says enough.
    let Problem { code, message } = reply.json().unwrap_or_default();
    let kind = match code.as_str() {
        "IncorrectState" | "LockConflict" => ErrorKind::Unavailable,
        "ConcurrentObjectUpdate" => ErrorKind::Throttled,
        _ => reply.kind(),
    };
    let mut detail = format!("{code} {message}");
    if reply.status == StatusCode::UNAUTHORIZED && is_clock_off(reply) {
        detail.push_str(" (this machine's clock is over 5 minutes off; set it)");
    }
    if let Some(id) = reply.header("opc-request-id") {
        detail.push_str(&format!(" (request {id})"));
    }
    reply.error(kind, "OCI", &detail)
}

fn is_clock_off(reply: &Reply) -> bool {
    let theirs = reply.header("date").and_then(|date| httpdate::parse_http_date(date).ok());
    theirs.is_some_and(|time| time.elapsed().unwrap_or_else(|ahead| ahead.duration()) > MAX_SKEW)
}

/// `None` for what is missing, or hidden by a policy: OCI does not tell the two apart.
pub(crate) fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
