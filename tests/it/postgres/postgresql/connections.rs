//! What a URL asks for, and connections that are taken or dead.

use cloudbridge::ErrorKind;
use cloudbridge::driver::Connection;
use cloudbridge::driver::queue::QueueSpec;
use cloudbridge::postgres::sqlx::postgres::PgPoolOptions;
use cloudbridge::postgres::sqlx::{self, AssertSqlSafe};
use cloudbridge::postgres::{PostgresConnection, PostgresProvider};
use cloudbridge::prelude::*;
use futures_util::future::join_all;

use super::{Postgres, builder, number, pool};
use crate::support::{Log, Warnings, assert_says, counts, listen, millis, numbers, secs, send};
use crate::testbed::{self, Cable, OwnServer, finish, quick, soon};

const WAITING_FOR_KEYS: &str =
    "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'cloudbridge_kv'::regclass";

#[tokio::test]
async fn a_hosted_services_url_loads_and_is_not_weakened() {
    let (schema, port) = (Postgres::empty().await.0, testbed::port("postgresql"));
    let send_with = async |host: &str, query: &str| {
        let url = format!("postgres://secure:p%40ss%20word@{host}:{port}/postgres?{query}");
        let cloud = builder(&format!("{url}&options[search_path]={schema}")).build().await?;
        cloud.queue("q").send("hello").await
    };
    let trusting = format!("sslrootcert={}", testbed::authority("postgresql"));
    let neon = "sslmode=require&channel_binding=require&connect_timeout=10";
    send_with("localhost", &format!("{neon}&{trusting}")).await.unwrap();
    let lenient = "sslmode=require&channel_binding=prefer&gssencmode=disable&sslnegotiation=direct";
    send_with("127.0.0.1", lenient).await.unwrap();

    let stranger = tempfile::NamedTempFile::new().unwrap();
    for (host, query, says) in [
        ("localhost", neon, "TLS"),
        ("127.0.0.1", &format!("{neon}&{trusting}"), "TLS"),
        ("localhost", "sslrootcert=system", "TLS"),
        ("localhost", &format!("sslmode=require&sslrootcert={}", stranger.path().display()), "TLS"),
        ("localhost", "sslmode=disable&channel_binding=require", "ask for TLS"),
        ("localhost", "channel_binding=required", "channel_binding must be"),
        ("localhost", "gssencmode=require", "gssencmode must be"),
        ("localhost", "target_session_attrs=standby", "target_session_attrs must be"),
        ("localhost", "connect_timeout=soon", "number of seconds"),
    ] {
        let refused = send_with(host, query).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Config, "{query}: {refused:#}");
        assert_says(refused, &[says]);
    }
}

#[tokio::test]
async fn a_read_only_session_reads_unless_the_url_asks_for_one_that_writes() {
    let database = Postgres::empty().await;
    send(&database.cloud().await, "q", ["x"]).await;
    let url = format!("{}&options[default_transaction_read_only]=on", database.url());
    assert_eq!(counts(&builder(&url).build().await.unwrap(), "q").await, [1, 0, 0, 0]);

    let strict = format!("{url}&target_session_attrs=read-write&connect_timeout=1");
    let cloud = builder(&strict).build().await.unwrap();
    assert_eq!(pool(&cloud).options().get_acquire_timeout(), secs(1));
    let connection = cloud.connection::<PostgresConnection>(None).unwrap();
    assert_says(connection.queues().await.err().unwrap(), &["no standby"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn leases_are_renewed_while_handlers_hold_every_connection_of_the_pool() {
    for is_given in [false, true] {
        let database = Postgres::empty().await;
        let builder = if is_given {
            // The hook is all that leads to the schema.
            let set = format!("SET search_path = {}", database.0);
            let given = PgPoolOptions::new().max_connections(2).after_connect(move |new, _| {
                let set = sqlx::raw_sql(AssertSqlSafe(set.clone()));
                Box::pin(async move { set.execute(new).await.map(drop) })
            });
            let given = given.connect(&Postgres("nowhere".into()).url()).await.unwrap();
            let builder = Cloud::builder().provider(PostgresProvider::new().pool(given));
            builder.set("cloud.provider", "postgres")
        } else {
            builder(&database.url()).set("cloud.postgres.maxConnections", 2)
        };
        let (cloud, observer) = (builder.build().await.unwrap(), database.cloud().await);
        send(&cloud, "q", numbers(2)).await;
        let (started, go) = (Log::<String>::new(), cloudbridge::CancellationToken::new());
        let (log, released) = (started.clone(), go.clone());
        let handler = move |body: String, cloud: Cloud| {
            let (log, released) = (log.clone(), released.clone());
            async move {
                let mut tx = pool(&cloud).begin().await?;
                // A second send of this id waits for the transaction, on one of our connections.
                let next = cloud.queue(format!("next{body}"));
                let first = Publication::from(Message::from("x")).with_deduplication_id("a");
                next.send_in(&mut tx, first).await?;
                let again = SendOptions::new().deduplication_id("a");
                let repeat = tokio::spawn(async move { next.send_with("x", again).await });
                log.note(body);
                released.cancelled().await;
                tx.commit().await?;
                Ok::<_, BoxError>(repeat.await?.map(drop)?)
            }
        };
        let options = quick().concurrency(2).message_visibility(secs(3));
        let running = listen(&cloud, "q", options, handler).await;
        soon(started.reaches(2)).await;
        let lease_end = "SELECT (extract(epoch FROM min(leased_until)) * 1000)::bigint
                         FROM cloudbridge_messages WHERE deliveries = 1";
        let first = number(&observer, lease_end).await;
        let renewed = async {
            while number(&observer, lease_end).await < first + 1500 {
                tokio::time::sleep(millis(50)).await;
            }
        };
        soon(renewed).await;
        go.cancel();
        finish(&running).await;
        assert_eq!(started.len(), 2);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_that_fall_silent_are_replaced_together() {
    let (database, cable) = (Postgres::empty().await, Cable::to(testbed::port("postgresql")).await);
    let cloud = builder(&database.url_at(cable.port));
    let cloud = cloud.set("cloud.messaging.receiveWaitSeconds", "600").build().await.unwrap();
    let (log, application) = (Log::new(), pool(&cloud));
    // With a short lease, its end would wake the listener before the dead `LISTEN` is noticed.
    let options = quick().message_visibility(secs(600));
    let running = listen(&cloud, "q", options, log.taking(millis(0))).await;
    let sender = database.cloud().await;
    for count in 1..=2 {
        send(&sender, "q", ["x"]).await;
        soon(log.reaches(count)).await;
        soon(async { while counts(&sender, "q").await != [0; 4] {} }).await;
        let held = join_all((0..10).map(|_| application.acquire())).await;
        assert!(held.into_iter().all(|connection| connection.is_ok()));
        if count == 1 {
            soon(async {
                while application.num_idle() < 10 {
                    tokio::task::yield_now().await;
                }
            })
            .await;
            cable.stall();
        }
    }
    finish(&running).await;
}

#[tokio::test]
async fn a_call_is_given_up_when_its_connection_is_dead_and_not_when_it_is_slow() {
    let (slow, dead) = (Postgres::empty().await, Postgres::empty().await);
    // Any slow statement of the same user would make the dead one seem alive.
    let name = &dead.0;
    dead.execute(&format!("CREATE ROLE {name} LOGIN SUPERUSER")).await;
    let cable = Cable::to(testbed::port("postgresql")).await;
    let dead_url = dead.url_at(cable.port).replace("postgres@", &format!("{name}@"));
    // This role cannot see the sessions of the user who has taken it.
    let slow_url = format!("{}&options[role]=pg_read_all_data", slow.url());
    let blocked_read = async |database: &Postgres, url: &str| {
        let (direct, cloud) = (database.cloud().await, builder(url).build().await.unwrap());
        direct.kv().put("k", "v").await.unwrap();
        let kv = cloud.drivers().kv(&Default::default()).await.unwrap();
        let mut holder = pool(&direct).begin().await.unwrap();
        sqlx::raw_sql("LOCK cloudbridge_kv").execute(&mut *holder).await.unwrap();
        let read = tokio::spawn(async move { kv.get("k").await });
        soon(async { while number(&direct, WAITING_FOR_KEYS).await == 0 {} }).await;
        (holder, read)
    };
    let (slow_holder, slow_read) = blocked_read(&slow, &slow_url).await;
    let (dead_holder, dead_read) = blocked_read(&dead, &dead_url).await;
    cable.stall();
    dead_holder.commit().await.unwrap();
    assert_says(soon(dead_read).await.unwrap().unwrap_err(), &["gone silent"]);
    // This one has waited for longer.
    slow_holder.commit().await.unwrap();
    assert_eq!(slow_read.await.unwrap().unwrap().unwrap().value, "v");
}

#[tokio::test]
async fn a_slow_download_is_not_taken_for_a_dead_connection() {
    let database = Postgres::empty().await;
    // The sockets hold all of it, so the server has long been idle when the last row arrives.
    send(&database.cloud().await, "q", vec!["x".repeat(1000); 90]).await;
    let cable = Cable::slow(testbed::port("postgresql"), 10_000).await;
    let cloud = builder(&database.url_at(cable.port)).build().await.unwrap();
    let driver = cloud.drivers().queues().await.unwrap();
    let queue = driver.open(&QueueSpec::new("q")).await.unwrap();
    assert_eq!(queue.peek(None).await.unwrap().items.len(), 90);
}

#[tokio::test]
async fn a_server_setting_that_can_lose_sends_is_reported_unless_the_url_chose_it() {
    let (database, warnings) = (Postgres::empty().await, Warnings::record());
    send(&database.cloud().await, "q", ["x"]).await;
    assert!(!warnings.text().contains("synchronous_commit"));

    let name = &database.0;
    let role = format!("CREATE ROLE {name} LOGIN; ALTER ROLE {name} SET synchronous_commit = off");
    database.execute(&role).await;
    // Other tests have tables in the public schema, which this role may not read.
    database.execute(&format!("ALTER ROLE {name} SET search_path = nowhere")).await;
    let url = format!("postgres://{name}@127.0.0.1:{}/postgres", testbed::port("postgresql"));
    builder(&url).build().await.unwrap().queue_names().await.unwrap();
    assert_says(warnings.text(), &["synchronous_commit off", "lose confirmed sends"]);
}

/// With `synchronous_commit` off, ids below a listener's horizon can then be drawn again.
#[tokio::test]
async fn a_backends_crash_ends_the_era_of_what_listeners_remember() {
    let server = OwnServer::start_on("postgresql", testbed::port("postgresql") + 105).await;
    let url = format!("postgres://postgres@127.0.0.1:{}/postgres?sslmode=disable", server.port);
    let cloud = builder(&url).build().await.unwrap();
    cloud.queue("q").create().await.unwrap();
    let pool = pool(&cloud);
    let ask = async || {
        let query = "SELECT cloudbridge_era(), pg_postmaster_start_time()::text";
        sqlx::query_as::<_, (String, String)>(query).fetch_one(&pool).await
    };
    let (era, started) = ask().await.unwrap();
    assert_eq!(ask().await.unwrap().0, era);

    let crash = "DO $$ BEGIN
        EXECUTE format('COPY (SELECT) TO PROGRAM %L', 'kill -9 ' || pg_backend_pid());
    END $$";
    sqlx::raw_sql(crash).execute(&pool).await.unwrap_err();
    soon(async {
        while !ask().await.is_ok_and(|now| now.0 != era) {
            tokio::time::sleep(millis(20)).await;
        }
    })
    .await;
    assert_eq!(ask().await.unwrap().1, started);
    server.stop().await;
}
