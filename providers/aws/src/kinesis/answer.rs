//! What the SDK's outputs leave out about an exchange.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use aws_sdk_kinesis::config::interceptors::{
    BeforeDeserializationInterceptorContextRef, BeforeTransmitInterceptorContextRef,
};
use aws_sdk_kinesis::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_smithy_types::date_time::{DateTime, Format};
use cloudbridge_core::BoxError;

/// Watches one call.
#[derive(Clone, Debug, Default)]
pub(super) struct Witness(Arc<Seen>);

#[derive(Debug, Default)]
struct Seen {
    is_unencrypted: OnceLock<bool>,
    date: OnceLock<SystemTime>,
}

impl Witness {
    /// Kinesis itself answers only over TLS.
    pub(super) fn was_unencrypted(&self) -> bool {
        self.0.is_unencrypted.get() == Some(&true)
    }

    pub(super) fn date(&self) -> Option<SystemTime> {
        self.0.date.get().copied()
    }
}

impl Intercept for Witness {
    fn name(&self) -> &'static str {
        "Witness"
    }

    fn read_before_transmit(
        &self,
        context: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        self.0.is_unencrypted.get_or_init(|| context.request().uri().starts_with("http://"));
        Ok(())
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Some(text) = context.response().headers().get("date") {
            let date = DateTime::from_str(text, Format::HttpDate)?.try_into()?;
            self.0.date.get_or_init(|| date);
        }
        Ok(())
    }
}
