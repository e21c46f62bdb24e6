//! An object's address in the XML API, and version 4 of its signature.

use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use cloudbridge_core::object::{Access, Location};
use cloudbridge_core::{Error, ErrorKind, Result};
use cloudbridge_http::reqwest::Url;
use cloudbridge_http::{encode, objects};

use crate::rest::Rest;

const ALGORITHM: &str = "GOOG4-RSA-SHA256";

pub(super) fn unsigned(rest: &Rest, at: &Location) -> Result<Url> {
    let key = at.key.split('/').map(objects::segment).collect::<Result<Vec<_>>>()?.join("/");
    let version = at.version.as_ref().map(|version| format!("?generation={}", encode(version)));
    let url = format!("{}/{}/{key}{}", rest.endpoint, at.bucket, version.unwrap_or_default());
    url.parse()
        .map_err(|cause| Error::new(ErrorKind::InvalidInput, "it has no URL").with_source(cause))
}

pub(super) async fn signed(
    rest: &Rest,
    at: &Location,
    access: Access,
    lasts: Duration,
) -> Result<String> {
    let failed = |cause| {
        let problem = "cannot sign; without a key file, the account needs the role \
                       roles/iam.serviceAccountTokenCreator on itself";
        Error::new(ErrorKind::Unauthorized, problem).with_source(cause)
    };
    // An emulator looks for the parameters, but checks no signature.
    let (signer, account) = match &rest.identity {
        Some(identity) => {
            let signer = identity.signer().await?;
            let account = signer.client_email().await.map_err(failed)?;
            (Some(signer), account)
        }
        None => (None, "emulator".to_owned()),
    };

    let mut url = unsigned(rest, at)?;
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let time = time.replace(['-', ':'], "");
    let scope = format!("{time:.8}/auto/storage/goog4_request");
    let query = format!(
        "X-Goog-Algorithm={ALGORITHM}&X-Goog-Credential={}&X-Goog-Date={time}&X-Goog-Expires={}\
         &X-Goog-SignedHeaders=host{}",
        encode(&format!("{account}/{scope}")),
        lasts.as_secs(),
        url.query().map(|version| format!("&{version}")).unwrap_or_default(),
    );
    let method = match access {
        Access::Read => "GET",
        Access::Write => "PUT",
        _ => return Err(access.unsupported()),
    };
    let (path, host) = (url.path(), url.authority());
    let request = format!("{method}\n{path}\n{query}\nhost:{host}\n\nhost\nUNSIGNED-PAYLOAD");
    let hash = hex(digest(&SHA256, request.as_bytes()).as_ref());
    let signature = match signer {
        Some(signer) => {
            let text = format!("{ALGORITHM}\n{time}\n{scope}\n{hash}");
            hex(&signer.sign(text).await.map_err(failed)?)
        }
        None => hash,
    };
    url.set_query(Some(&format!("{query}&X-Goog-Signature={signature}")));
    Ok(url.into())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
