use std::path::Path;
use std::process::Command;

use cloudbridge::prelude::*;

use super::{Postgres, pool};
use crate::stored::{DECADES, check, fill, look, released, wanted};
use crate::support::{Log, drain, options, peek, send};
use crate::testbed::{self, soon, unique};

/// The schema's name in a dump.
const SCHEMA: &str = "stored_by_a_release";

fn run(program: &str, arguments: &[&str]) -> String {
    let server = format!("postgres://postgres@127.0.0.1:{}/postgres", testbed::port("postgresql"));
    let program = testbed::folder("postgresql").join("bin").join(program);
    let output = Command::new(program).args(arguments).arg(server).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Those of `keys` that the inbox has not had.
async fn new_to_the_inbox(cloud: &Cloud, keys: &[&str]) -> String {
    let log = Log::new();
    let seen = log.clone();
    let handler = move |key: String, inbox: Inbox, cloud: Cloud| {
        let (inbox, seen) = (inbox.scope("charges").key(&key).retention(DECADES), seen.clone());
        async move {
            let mut tx = pool(&cloud).begin().await.unwrap();
            if inbox.is_new(&mut tx).await.unwrap() {
                seen.note(key);
            }
            tx.commit().await
        }
    };
    send(cloud, "charges", keys.iter().copied()).await;
    drain(cloud, "charges", options(), handler).await;
    log.line()
}

async fn store(file: &Path) {
    let database = Postgres::empty().await;
    let cloud = database.cloud().await;
    fill(&cloud).await;
    cloud.outbox().create_tables().await.unwrap();
    assert_eq!(new_to_the_inbox(&cloud, &["first"]).await, "first");
    let mut tx = pool(&cloud).begin().await.unwrap();
    cloud.outbox().write(&mut tx, "relayed", Message::from("pending")).await.unwrap();
    tx.commit().await.unwrap();

    let dump = run("pg_dump", &["--no-owner", "--schema", &database.0]);
    std::fs::write(file, dump.replace(&database.0, SCHEMA)).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_dump_of_each_release_opens_whole() {
    if let Some(file) = wanted("postgres.sql") {
        store(&file).await;
    }
    for file in released("postgres.sql") {
        let (database, script) = (Postgres(unique()), tempfile::NamedTempFile::new().unwrap());
        let dump = std::fs::read_to_string(file).unwrap();
        std::fs::write(&script, dump.replace(SCHEMA, &database.0)).unwrap();
        let script = script.path().to_str().unwrap();
        run("psql", &["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", script]);

        let cloud = database.cloud().await;
        let dump = || run("pg_dump", &["--restrict-key=same", "--schema", &database.0]);
        let before = dump();
        soon(look(&cloud)).await;
        assert!(dump() == before, "a read has changed the database");

        soon(check(&cloud)).await;
        assert_eq!(new_to_the_inbox(&cloud, &["first", "second"]).await, "second");
        cloud.outbox().relay().flush().await.unwrap();
        assert_eq!(peek(&cloud, "relayed").await[0].text().unwrap(), "pending");
    }
}
