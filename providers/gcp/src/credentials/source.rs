//! Where credentials come from, in the order of Google's application default credentials.

use std::path::{Path, PathBuf};
use std::{env, fmt};

use cloudbridge_core::setting::Text;
use cloudbridge_core::{Error, ErrorKind, Result};
use google_cloud_auth::credentials::{
    Credentials, external_account, external_account_authorized_user, impersonated, mds,
    service_account, user_account,
};
use serde_json::Value;

const KEY: &str = "cloud.gcp.credentialsFile";
const VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const GCLOUD_FILE: &str = "application_default_credentials.json";

pub(super) enum Source {
    Given(Credentials),
    File { path: PathBuf, named_by: &'static str },
    Metadata { gcloud_file: PathBuf },
}

impl Source {
    pub(super) async fn find(given: Option<Credentials>, configured: Option<&str>) -> Self {
        if let Some(given) = given {
            return Self::Given(given);
        }
        let variable = Text::default().or_variable(VARIABLE);
        let named = configured.map(|path| (path, KEY)).or(variable.get().map(|p| (p, VARIABLE)));
        if let Some((path, named_by)) = named {
            let path = path.strip_prefix("~/").map_or(path.into(), |rest| home().join(rest));
            return Self::File { path, named_by };
        }
        let path = gcloud_folder().join(GCLOUD_FILE);
        match tokio::fs::try_exists(&path).await {
            Ok(true) => Self::File { path, named_by: "gcloud" },
            Ok(false) | Err(_) => Self::Metadata { gcloud_file: path },
        }
    }

    pub(super) async fn load(&self) -> Result<Credentials> {
        let loaded = match self {
            Self::Given(given) => return Ok(given.clone()),
            Self::File { path, .. } => {
                let path = path.clone();
                tokio::task::spawn_blocking(move || from_file(&path)).await
            }
            // Building a client reads the system's certificates.
            Self::Metadata { .. } => {
                let build = || mds::Builder::default().build().map_err(|e| e.to_string());
                tokio::task::spawn_blocking(build).await
            }
        };
        loaded.unwrap_or_else(|error| Err(error.to_string())).map_err(|problem| {
            Error::new(ErrorKind::Unauthorized, format!("cannot use {self}: {problem}"))
        })
    }

    /// Only a service account can sign: with its key, or else by a call to IAM.
    #[cfg(feature = "storage")]
    pub(super) async fn signer(&self) -> Result<google_cloud_auth::signer::Signer> {
        const NO_ACCOUNT: &str = "it is no service account; use one, or impersonate one";
        let file = match self {
            Self::Given(_) => Err("only a file or the metadata server can sign".to_owned()),
            Self::File { path, .. } => Ok(Some(path.clone())),
            Self::Metadata { .. } => Ok(None),
        };
        let build = move || {
            let Some(json) = file?.as_deref().map(read).transpose()? else {
                return mds::Builder::default().build_signer().map_err(|error| error.to_string());
            };
            let built = match json["type"].as_str().unwrap_or_default() {
                "service_account" => service_account::Builder::new(json).build_signer(),
                "impersonated_service_account" => impersonated::Builder::new(json).build_signer(),
                _ => return Err(NO_ACCOUNT.to_owned()),
            };
            built.map_err(|error| without_values(&error))
        };
        let built = tokio::task::spawn_blocking(build).await;
        built.unwrap_or_else(|error| Err(error.to_string())).map_err(|problem| {
            Error::new(ErrorKind::Unsupported, format!("cannot sign with {self}: {problem}"))
        })
    }

    pub(super) fn nothing_found(&self) -> String {
        let gcloud = match self {
            Self::Metadata { gcloud_file } => gcloud_file,
            Self::Given(_) | Self::File { .. } => Path::new(GCLOUD_FILE),
        };
        format!(
            "no Google credentials were found; set some, or run `gcloud auth application-default \
             login`. Tried {KEY} and {VARIABLE} (not set), {} (missing), and the metadata server",
            gcloud.display()
        )
    }
}

/// The problem quotes nothing of the file, as the parsers' own words could.
fn read(path: &Path) -> Result<Value, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(bytes).map_err(|error| {
        format!("the file is not JSON in UTF-8, at {}:{}", error.line(), error.column())
    })
}

fn from_file(path: &Path) -> Result<Credentials, String> {
    let json = read(path)?;
    let built = match json["type"].as_str().unwrap_or_default() {
        "service_account" => service_account::Builder::new(json).build(),
        "authorized_user" => user_account::Builder::new(json).build(),
        "external_account" => external_account::Builder::new(json).build(),
        "external_account_authorized_user" => {
            external_account_authorized_user::Builder::new(json).build()
        }
        "impersonated_service_account" => impersonated::Builder::new(json).build(),
        _ => {
            return Err("its `type` is not that of a service account, a user, an external \
                        account or an impersonation"
                .to_owned());
        }
    };
    built.map_err(|error| without_values(&error))
}

fn without_values(error: &google_cloud_auth::build_errors::Error) -> String {
    match error.to_string() {
        words if words.contains("missing field `") || error.is_missing_field() => words,
        _ => "one of its fields has the wrong form; get the file anew".to_owned(),
    }
}

fn home() -> PathBuf {
    env::home_dir().unwrap_or_else(|| "~".into())
}

fn gcloud_folder() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let on_windows = || variable("APPDATA").filter(|_| cfg!(windows));
    variable("CLOUDSDK_CONFIG")
        .unwrap_or_else(|| on_windows().unwrap_or_else(|| home().join(".config")).join("gcloud"))
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Given(_) => f.write_str("the application's own credentials"),
            // A key that was pasted in place of its file's name must not be shown.
            Self::File { path, named_by } if path.to_string_lossy().contains(['{', '\n']) => {
                write!(f, "the credentials of {named_by}, which must be the name of a file")
            }
            Self::File { path, named_by } => {
                write!(f, "the credentials in {} (from {named_by})", path.display())
            }
            Self::Metadata { .. } => f.write_str("the metadata server's credentials"),
        }
    }
}
