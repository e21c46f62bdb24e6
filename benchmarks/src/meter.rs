//! The SDK's HTTP client, with its requests counted and optionally slowed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient,
    SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;

use crate::sample::REQUESTS;

pub static ENDED: AtomicU64 = AtomicU64::new(0);

#[derive(Debug)]
pub struct Metered<T> {
    real: T,
    latency: Duration,
}

pub fn client(latency: Duration) -> Metered<SharedHttpClient> {
    Metered { real: aws_smithy_http_client::Builder::new().build_http(), latency }
}

impl HttpClient for Metered<SharedHttpClient> {
    fn http_connector(
        &self,
        settings: &HttpConnectorSettings,
        components: &RuntimeComponents,
    ) -> SharedHttpConnector {
        let real = self.real.http_connector(settings, components);
        SharedHttpConnector::new(Metered { real, latency: self.latency })
    }
}

impl HttpConnector for Metered<SharedHttpConnector> {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let (real, latency) = (self.real.clone(), self.latency);
        HttpConnectorFuture::new(async move {
            REQUESTS.fetch_add(1, Relaxed);
            if !latency.is_zero() {
                tokio::time::sleep(latency).await;
            }
            let answer = real.call(request).await;
            ENDED.fetch_add(1, Relaxed);
            answer
        })
    }
}
