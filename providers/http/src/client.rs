use std::time::Duration;

use cloudbridge_core::{BoxError, Error, ErrorKind, Result};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Method, Request, RequestBuilder};

use crate::Reply;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Above the largest page that any of the services sends.
const MAX_REPLY_BYTES: usize = 64 << 20;

/// A pool of connections. It sets no deadline for a call, since the engine has one for each.
#[derive(Clone, Debug)]
pub struct Http(Client);

impl Http {
    /// A client that trusts the system's roots. It follows no redirect, which could take a
    /// signed request to another host.
    pub async fn new() -> Result<Self> {
        Self::from_builder(Client::builder()).await
    }

    /// A client for a machine's own metadata service, whose secrets no proxy may see.
    pub async fn without_proxy() -> Result<Self> {
        Self::from_builder(Client::builder().no_proxy()).await
    }

    async fn from_builder(builder: ClientBuilder) -> Result<Self> {
        let builder = builder
            // Signed requests have a `host` header, which some servers refuse over HTTP/2.
            .http1_only()
            // An object's bytes must come as they are stored, whatever features the application has.
            .no_gzip()
            .no_brotli()
            .no_deflate()
            .no_zstd()
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(concat!("cloudbridge/", env!("CARGO_PKG_VERSION")));
        let failed = |cause: BoxError| {
            let problem = "cannot set up HTTPS; check that the system has CA certificates";
            Error::new(ErrorKind::Config, problem).with_source(cause)
        };
        // Loading the roots reads files.
        let built = tokio::task::spawn_blocking(|| builder.build()).await;
        built.map_err(|e| failed(e.into()))?.map(Self).map_err(|e| failed(e.into()))
    }

    /// The client underneath.
    pub fn client(&self) -> &Client {
        &self.0
    }

    /// Starts a request.
    pub fn request(&self, method: Method, url: &str) -> RequestBuilder {
        self.0.request(method, url)
    }

    /// Finishes a request, for a driver that has to sign it.
    pub fn build(request: RequestBuilder) -> Result<Request> {
        request.build().map_err(|cause| {
            let error = Error::new(ErrorKind::InvalidInput, "the request cannot be written");
            error.with_source(cause.without_url())
        })
    }

    /// Sends a request once. A reply of any status is `Ok`.
    pub async fn send(&self, request: Request) -> Result<Reply> {
        // The rest of a URL can hold a signature or a receipt.
        let host = request.url().origin().ascii_serialization();
        let failed = |cause: reqwest::Error| {
            let problem = match cause.is_connect() {
                true => format!("cannot connect to {host}; check the endpoint and the network"),
                false => format!("the connection to {host} broke"),
            };
            Error::new(ErrorKind::Unavailable, problem).with_source(cause.without_url())
        };

        let mut response = self.0.execute(request).await.map_err(failed)?;
        let announced = response.content_length().unwrap_or(0).min(MAX_REPLY_BYTES as u64);
        let mut body = Vec::with_capacity(announced as usize);
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                let problem = format!("{host} sent more than {MAX_REPLY_BYTES} bytes");
                return Err(Error::new(ErrorKind::InvalidData, problem));
            }
            body.extend_from_slice(&chunk);
        }
        let headers = std::mem::take(response.headers_mut());
        Ok(Reply { status: response.status(), headers, body: body.into() })
    }
}
