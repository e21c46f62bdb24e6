//! Calls to a JSON API of Google's, each made once.

use std::sync::Arc;

use cloudbridge_core::{Error, Result};
use cloudbridge_http::reqwest::{Method, RequestBuilder};
use cloudbridge_http::{Http, Reply};
use serde_json::Value;

use crate::credentials::Identity;

#[derive(Clone)]
pub(crate) struct Rest {
    service: &'static str,
    pub(crate) endpoint: String,
    /// `None` on an emulator.
    pub(crate) identity: Option<Arc<Identity>>,
    http: Http,
}

impl Rest {
    pub(crate) async fn new(
        service: &'static str,
        endpoint: String,
        identity: Option<Arc<Identity>>,
    ) -> Result<Self> {
        Ok(Self { service, endpoint, identity, http: Http::new().await? })
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, &format!("{}{path}", self.endpoint))
    }

    /// A reply of any status is `Ok`.
    pub(crate) async fn send(&self, mut request: RequestBuilder) -> Result<Reply> {
        if let Some(identity) = &self.identity {
            request = request.headers(identity.headers().await?);
        }
        self.http.send(Http::build(request)?).await
    }

    pub(crate) fn checked(&self, reply: Reply) -> Result<Reply> {
        if reply.status.is_success() { Ok(reply) } else { Err(self.refusal(&reply)) }
    }

    pub(crate) fn refusal(&self, reply: &Reply) -> Error {
        reply.error(reply.kind(), self.service, &detail(reply, "message"))
    }
}

/// A member of Google's error. A proxy's page has none.
pub(crate) fn detail(reply: &Reply, member: &str) -> String {
    let body: Value = reply.json().unwrap_or_default();
    body["error"][member].as_str().unwrap_or_default().to_owned()
}
