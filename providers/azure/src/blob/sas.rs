//! Shared access signatures for one blob, by the account's key or by one that Entra ID delegates.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use cloudbridge_core::object::{Access, Location};
use cloudbridge_core::{Error, ErrorKind, Result};
use cloudbridge_http::encode;
use cloudbridge_http::reqwest::Method;
use serde::Deserialize;

use super::{Blobs, VERSION, with_body, xml};
use crate::connection_string::SharedKey;
use crate::storage::Proof;

/// The fields that follow the resource in what is signed, by their names in the query. `-` is the
/// blob's version, which is in its URL already.
const WITH_ACCOUNT_KEY: &str = "si sip spr sv sr - ses rscc rscd rsce rscl rsct";
const WITH_DELEGATED_KEY: &str =
    "skoid sktid skt ske sks skv saoid suoid scid sip spr sv sr - ses rscc rscd rsce rscl rsct";
const CLOCK_SKEW: Duration = Duration::from_secs(5 * 60);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Delegation {
    signed_oid: String,
    signed_tid: String,
    signed_start: String,
    signed_expiry: String,
    signed_service: String,
    signed_version: String,
    value: String,
}

pub(super) async fn query(
    blobs: &Blobs,
    at: &Location,
    access: Access,
    lasts: Duration,
) -> Result<String> {
    let expiry = timestamp(SystemTime::now() + lasts);
    let rights = match access {
        Access::Read => "r",
        Access::Write => "cw",
        _ => return Err(access.unsupported()),
    };
    let kind = if at.version.is_some() { "bv" } else { "b" };
    let fields = [("sv", VERSION), ("sr", kind), ("sp", rights), ("se", &expiry)];
    let mut fields = fields.map(|(name, value)| (name, value.to_owned())).to_vec();
    let (account, key, layout) = match &blobs.account.proof {
        Proof::Key { account, key } => (account.clone(), key.clone(), WITH_ACCOUNT_KEY),
        Proof::Entra { account, .. } => {
            (account.clone(), delegate(blobs, &expiry, &mut fields).await?, WITH_DELEGATED_KEY)
        }
        Proof::Signature(_) => {
            let problem = "a shared access signature cannot make another; use a key or Entra ID";
            return Err(Error::new(ErrorKind::Unsupported, problem));
        }
    };

    let resource = format!("/blob/{account}/{}/{}", at.bucket, at.key);
    let value = |wanted| match fields.iter().find(|(name, _)| *name == wanted) {
        None if wanted == "-" => at.version.as_deref().unwrap_or_default(),
        found => found.map_or("", |(_, value)| value),
    };
    let lines = [rights, "", &expiry, &resource].into_iter().chain(layout.split(' ').map(value));
    fields.push(("sig", key.sign(&Vec::from_iter(lines).join("\n"))));
    let pairs = fields.iter().map(|(name, value)| format!("{name}={}", encode(value)));
    Ok(Vec::from_iter(pairs).join("&"))
}

/// Fetches a key that lasts until `expiry`, and adds the fields that describe it.
async fn delegate(
    blobs: &Blobs,
    expiry: &str,
    fields: &mut Vec<(&str, String)>,
) -> Result<SharedKey> {
    let url = format!("{}/?restype=service&comp=userdelegationkey", blobs.account.endpoint);
    let start = timestamp(SystemTime::now() - CLOCK_SKEW);
    let body = format!(
        r#"<?xml version="1.0" encoding="utf-8"?><KeyInfo><Start>{start}</Start><Expiry>{expiry}</Expiry></KeyInfo>"#
    );
    let request = blobs.request(Method::POST, &url).header("content-type", "application/xml");
    let key: Delegation = xml(&blobs.call(with_body(request, body.into())).await?)?;
    fields.extend([
        ("skoid", key.signed_oid),
        ("sktid", key.signed_tid),
        ("skt", key.signed_start),
        ("ske", key.signed_expiry),
        ("sks", key.signed_service),
        ("skv", key.signed_version),
    ]);
    let unreadable = |_| Error::new(ErrorKind::InvalidData, "the delegated key is not base64");
    Ok(SharedKey::new(&BASE64_STANDARD.decode(key.value).map_err(unreadable)?))
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
