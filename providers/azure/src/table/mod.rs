//! Key-value storage on Table Storage, over REST.

mod entity;

use cloudbridge_core::kv::{Entry, KvSpec};
use cloudbridge_core::{Cursor, Error, ErrorKind, Page, Result, async_trait};
use cloudbridge_http::reqwest::{Method, Request, RequestBuilder};
use cloudbridge_http::rows::{Expect, Row, Rows};
use cloudbridge_http::{Http, Reply, encode, repeat};
use serde::Deserialize;
use serde_json::{Value, json};

use self::entity::Entity;
use crate::storage::{Account, header};

const PAGE: usize = 500;
/// As many of the largest entities as one reply may hold.
const SMALL_PAGE: usize = 32;
const NO_TABLE: &str = "TableNotFound";

pub(crate) struct Entities {
    http: Http,
    account: Account,
    table: String,
}

#[derive(Deserialize)]
struct Listing {
    value: Vec<Entity>,
}

pub(crate) fn signed_text(request: &Request, account: &str) -> String {
    let (method, path) = (request.method(), request.url().path());
    let [media, date] = ["content-type", "x-ms-date"].map(|name| header(request, name));
    format!("{method}\n\n{media}\n{date}\n/{account}{path}")
}

impl Entities {
    pub(crate) async fn open(account: Account, spec: &KvSpec, creates: bool) -> Result<Self> {
        let table = legal_name(spec.table.as_deref().unwrap_or(KvSpec::DEFAULT_TABLE))?;
        let entities = Self { http: Http::new().await?, account, table };
        // It looks first, since the right to use a table is not the right to create one.
        if creates
            && entities.read("cloudbridge").await.is_err_and(|e| e.kind() == ErrorKind::NotFound)
        {
            entities.create().await?;
        }
        Ok(entities)
    }

    async fn create(&self) -> Result<()> {
        let body = json!({ "TableName": self.table });
        let reply = repeat(|| self.send(self.request(Method::POST, "Tables").json(&body))).await?;
        match reply.status.is_success() || fault(&reply).0 == "TableAlreadyExists" {
            true => Ok(()),
            false => Err(self.refusal(&reply).context("cannot create the table")),
        }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        (self.http.request(method, &format!("{}/{path}", self.account.endpoint)))
            .header("accept", "application/json;odata=minimalmetadata")
            .header("dataserviceversion", "3.0")
            .header("x-ms-version", "2020-12-06")
    }

    fn at_key(&self, method: Method, key: &str) -> RequestBuilder {
        self.request(method, &format!("{}{}", self.table, entity::address(key)))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        self.http.send(self.account.sign(request).await?).await
    }

    /// False if the entity was there, missing or changed against the request's expectation.
    fn was_as_expected(&self, reply: &Reply) -> Result<bool> {
        if reply.status.is_success() {
            return Ok(true);
        }
        match fault(reply).0.as_str() {
            "ResourceNotFound" | "EntityNotFound" => Ok(false),
            "EntityAlreadyExists" | "UpdateConditionNotSatisfied" => Ok(false),
            _ => Err(self.refusal(reply)),
        }
    }

    fn refusal(&self, reply: &Reply) -> Error {
        let (code, words) = fault(reply);
        let kind = match code.as_str() {
            NO_TABLE => {
                let problem = format!(
                    "the table {:?} does not exist; create it, or set \
                     cloud.azure.table.createTable to true",
                    self.table
                );
                return Error::new(ErrorKind::NotFound, problem);
            }
            "InvalidAuthenticationInfo" => ErrorKind::Unauthorized,
            "ServerBusy" => ErrorKind::Throttled,
            // It is no lost race, which is what a conflict means to callers.
            "TableBeingDeleted" => ErrorKind::Unavailable,
            _ => reply.kind(),
        };
        reply.error(kind, "Table Storage", &format!("{code} {words}"))
    }

    async fn page(&self, prefix: &str, from: Option<&Cursor>, size: usize) -> Result<Reply> {
        let (filter, from) = (encode(&entity::filter(prefix)), from.map_or("", Cursor::as_str));
        let path = format!("{}()?$filter={filter}&$top={size}{from}", self.table);
        repeat(|| self.send(self.request(Method::GET, &path))).await
    }
}

#[async_trait]
impl Rows for Entities {
    const REMOVES_EXPIRED: bool = false;

    async fn read(&self, key: &str) -> Result<Option<Row>> {
        let reply = repeat(|| self.send(self.at_key(Method::GET, key))).await?;
        if self.was_as_expected(&reply)? { entity::read(&reply.json()?) } else { Ok(None) }
    }

    async fn write(&self, entry: &Entry, expect: Expect<'_>) -> Result<bool> {
        let entity = entity::write(entry)?;
        let request = || match expect {
            Expect::Anything => self.at_key(Method::PUT, &entry.key),
            Expect::Tag(tag) => self.at_key(Method::PUT, &entry.key).header("if-match", tag),
            Expect::Nothing => {
                self.request(Method::POST, &self.table).header("prefer", "return-no-content")
            }
        };
        self.was_as_expected(&repeat(|| self.send(request().json(&entity))).await?)
    }

    async fn remove(&self, key: &str, tag: Option<&str>) -> Result<bool> {
        let delete =
            || self.send(self.at_key(Method::DELETE, key).header("if-match", tag.unwrap_or("*")));
        // Repeated after a lost answer, a delete on a tag would take its success for a conflict.
        let reply = if tag.is_some() { delete().await } else { repeat(delete).await }?;
        Ok(self.was_as_expected(&reply)? || tag.is_none())
    }

    async fn scan(&self, prefix: &str, from: Option<Cursor>) -> Result<Page<Row>> {
        let reply = match self.page(prefix, from.as_ref(), PAGE).await {
            // The service limits a page by its count alone, and this one was too large to take.
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                self.page(prefix, from.as_ref(), SMALL_PAGE).await?
            }
            reply => reply?,
        };
        if !reply.status.is_success() {
            return Err(self.refusal(&reply));
        }
        let onward = |name: &str| {
            let value = reply.header(&format!("x-ms-continuation-{name}"))?;
            Some(format!("&{name}={}", encode(value)))
        };
        let next = onward("NextPartitionKey")
            .map(|partition| Cursor::new(partition + &onward("NextRowKey").unwrap_or_default()));
        let Listing { value: entities } = reply.json()?;
        let rows = entities.iter().filter_map(|entity| entity::read(entity).transpose());
        Ok(Page::new(rows.collect::<Result<_>>()?, next))
    }
}

/// The service's code, and the first line of its words. Later lines can quote a signature.
fn fault(reply: &Reply) -> (String, String) {
    let body: Value = reply.json().unwrap_or_default();
    let error = &body["odata.error"];
    let code = error["code"].as_str().or(reply.header("x-ms-error-code"));
    let words = error["message"]["value"].as_str().and_then(|words| words.lines().next());
    (code.unwrap_or_default().to_owned(), words.unwrap_or_default().to_owned())
}

/// The service takes only letters and digits, so `cloud_bridge_kv` becomes `cloudbridgekv`.
fn legal_name(name: &str) -> Result<String> {
    let legal = name.replace(['_', '-', '.'], "");
    let is_legal = (3..=63).contains(&legal.len())
        && legal.starts_with(|first: char| first.is_ascii_alphabetic())
        && legal.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && !legal.eq_ignore_ascii_case("tables");
    let problem = format!(
        "{name:?} is no name for an Azure table, which has a letter and then 2 to 62 letters or \
         digits, and is not \"tables\"; change cloud.storage.tableName"
    );
    if is_legal { Ok(legal) } else { Err(Error::new(ErrorKind::Config, problem)) }
}
