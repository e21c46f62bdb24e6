mod attempts;
mod connections;
mod groups;
mod model;
mod outbox;
mod pgbouncer;
mod queues;
mod races;
mod schema;
mod snapshots;
mod stored;
mod transactions;
mod upgrade;

use cloudbridge::postgres::PostgresConnection;
use cloudbridge::postgres::sqlx::{self, AssertSqlSafe, PgPool};
use cloudbridge::{Cloud, CloudBuilder};

use crate::testbed::{self, unique};

/// A schema of its own.
struct Postgres(String);

impl Postgres {
    async fn empty() -> Self {
        let made = Self(unique());
        made.execute(&format!("CREATE SCHEMA {}", made.0)).await;
        made
    }

    fn url(&self) -> String {
        self.url_at(testbed::port("postgresql"))
    }

    fn url_at(&self, port: u16) -> String {
        let options = format!("options[search_path]={}&options[synchronous_commit]=off", self.0);
        format!("postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable&{options}")
    }

    /// With so long between polls that only a notification or a timer can wake a listener in time.
    async fn cloud(&self) -> Cloud {
        builder(&self.url()).build().await.unwrap()
    }

    /// Creates a user who may only enter the schema, and returns their URL.
    async fn add_user(&self) -> String {
        let name = &self.0;
        let user = format!("CREATE ROLE {name} LOGIN; GRANT USAGE ON SCHEMA {name} TO {name}");
        self.execute(&user).await;
        self.url().replace("postgres@", &format!("{name}@"))
    }

    /// Gives that user the guide's least grants, on the tables that exist now.
    async fn grant(&self) {
        let name = &self.0;
        let rights = format!(
            "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {name} TO {name};
             GRANT USAGE ON ALL SEQUENCES IN SCHEMA {name} TO {name}"
        );
        self.execute(&rights).await;
    }

    async fn execute(&self, sql: &str) {
        let pool = PgPool::connect(&self.url()).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(sql.to_owned())).execute(&pool).await.unwrap();
    }
}

fn builder(url: &str) -> CloudBuilder {
    let builder = Cloud::builder().set("cloud.postgres.url", url);
    builder.set("cloud.postgres.pollIntervalMs", "600000")
}

fn pool(cloud: &Cloud) -> PgPool {
    cloud.connection::<PostgresConnection>(None).unwrap().pool().clone()
}

async fn number(cloud: &Cloud, query: &'static str) -> i64 {
    sqlx::query_scalar(query).fetch_one(&pool(cloud)).await.unwrap()
}

#[tokio::test]
async fn an_imported_secret_supplies_the_url_and_no_error_shows_any_of_it() {
    let (database, file) = (Postgres::empty().await, tempfile::NamedTempFile::new().unwrap());
    let send = async |url: &str| {
        std::fs::write(&file, serde_json::json!({ "url": url }).to_string()).unwrap();
        let entry = format!("file:{}?prefix=db.", file.path().display());
        let cloud = crate::support::stores::importing(builder("${db.url}"), &entry).await?;
        cloud.queue("q").send("x").await
    };
    send(&database.url()).await.unwrap();
    let url = database.url();
    for wrong in [
        url.replace("postgres@", "postgres:hunter2@").replace("/postgres?", "/none?"),
        format!("{url}&hunter2=1"),
        "hunter2".into(),
    ] {
        let error = send(&wrong).await.unwrap_err();
        assert!(!format!("{error:#} {error:?}").contains("hunter2"), "{error:?}");
    }
}
