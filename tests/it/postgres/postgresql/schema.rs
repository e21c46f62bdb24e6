use cloudbridge::ErrorKind;
use cloudbridge::postgres::MIGRATIONS;
use futures_util::future::join_all;

use super::{Postgres, builder, number};
use crate::support::{assert_says, counts};

#[tokio::test(flavor = "multi_thread")]
async fn ten_instances_can_start_at_once() {
    for isolation in ["read%5C%20committed", "serializable"] {
        let database = Postgres::empty().await;
        let url =
            format!("{}&options=-c%20default_transaction_isolation={isolation}", database.url());
        let start = async || builder(&url).build().await.unwrap().queue("q").send("hello").await;
        for sent in join_all([(); 10].map(|()| start())).await {
            sent.unwrap();
        }
        let cloud = database.cloud().await;
        assert_eq!(counts(&cloud, "q").await, [10, 0, 0, 0]);
        assert_eq!(number(&cloud, "SELECT sum(version) FROM cloudbridge_schema").await, 1);
    }
}

#[tokio::test]
async fn a_user_that_may_not_create_tables_works_once_they_are_there() {
    let database = Postgres::empty().await;
    let name = &database.0;
    let user = format!("CREATE ROLE {name} LOGIN; GRANT USAGE ON SCHEMA {name} TO {name}");
    database.execute(&user).await;
    let url = database.url().replace("postgres@", &format!("{name}@"));
    let cloud = builder(&url).build().await.unwrap();
    let refused = cloud.queue("q").send("hello").await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unauthorized);
    assert_says(refused, &["cannot create or upgrade"]);

    database.execute(&MIGRATIONS.concat()).await;
    let rights = format!(
        "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {name} TO {name};
         GRANT USAGE ON ALL SEQUENCES IN SCHEMA {name} TO {name}"
    );
    database.execute(&rights).await;
    cloud.queue("q").send("hello").await.unwrap();
    cloud.kv().put("key", "value").await.unwrap();
}

#[tokio::test]
async fn tables_of_a_newer_release_are_refused() {
    let database = Postgres::empty().await;
    database.execute(&MIGRATIONS.concat()).await;
    database.execute("UPDATE cloudbridge_schema SET version = 99").await;
    let refused = database.cloud().await.kv().get("key").await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unsupported);
    assert_says(refused, &["schema version 99", "upgrade CloudBridge"]);
}
