use cloudbridge::driver::queue::{Action, QueueSpec, Receive, Settlement, SubscribeOptions};
use cloudbridge::postgres::PostgresProvider;
use cloudbridge::postgres::sqlx;
use cloudbridge::postgres::sqlx::postgres::PgPoolOptions;
use cloudbridge::prelude::*;
use cloudbridge::{CloudBuilder, ErrorKind};
use cloudbridge_conformance::Suite;

use super::{Postgres, builder, number};
use crate::support::{
    Log, assert_says, counts, drain, listen, millis, numbers, options, secs, send,
};
use crate::testbed::{self, Cable, finish, quick, soon};

pub(super) async fn conforms(builder: CloudBuilder) {
    let report = Suite::new(builder).lease(secs(2)).patience(secs(60)).run().await.unwrap();
    assert!(report.passed(), "{report}");
    assert_eq!(Vec::from_iter(report.skipped()).len(), 0, "{report}");
}

#[tokio::test(flavor = "multi_thread")]
async fn queues_and_keys_pass_the_conformance_suite() {
    conforms(builder(&Postgres::empty().await.url())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_notification_wakes_a_listener_also_after_its_connection_was_cut() {
    let (database, log) = (Postgres::empty().await, Log::new());
    let cable = Cable::to(testbed::port("postgresql")).await;
    let (sender, cloud) = (database.cloud().await, builder(&database.url_at(cable.port)));
    let cloud = cloud.set("cloud.messaging.receiveWaitSeconds", "600").build().await.unwrap();
    let running = listen(&cloud, "q", quick(), log.taking(millis(0))).await;
    for count in 1..=6 {
        if count % 2 == 0 {
            cable.cut();
        }
        send(&sender, "q", [count.to_string()]).await;
        soon(log.reaches(count)).await;
        soon(async { while sender.queue("q").stats().await.unwrap().total() > 0 {} }).await;
    }
    finish(&running).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_connection_of_a_serialisable_pool_of_the_applications_is_enough() {
    let (database, log) = (Postgres::empty().await, Log::new());
    let url = format!("{}&options[default_transaction_isolation]=serializable", database.url());
    let pool = PgPoolOptions::new().max_connections(1).connect(&url).await.unwrap();
    let builder = Cloud::builder().provider(PostgresProvider::new().pool(pool));
    let cloud = builder.set("cloud.provider", "postgres").build().await.unwrap();
    send(&cloud, "q.fifo", numbers(50).into_iter().map(|n| Message::from(n).with_group("g"))).await;
    soon(drain(&cloud, "q.fifo", options(), log.taking(millis(0)))).await;
    assert_eq!(log.entries(), numbers(50));
}

#[tokio::test]
async fn nothing_is_left_of_acknowledged_messages_and_expired_ids_and_keys() {
    let database = Postgres::empty().await;
    let cloud = database.cloud().await;
    let with_id = |id: String| (id.clone(), SendOptions::new().deduplication_id(id));
    let first = cloud.queue("q").send_batch_with(numbers(50).into_iter().map(with_id)).await;
    database.execute("UPDATE cloudbridge_deduplication SET expires_at = now()").await;
    let again = cloud.queue("q").send_batch_with(["0", "0"].map(|id| with_id(id.into()))).await;
    let [first, again, repeat] = [&first[0], &again[0], &again[1]].map(|id| id.as_ref().unwrap());
    assert!(first != again && again == repeat);

    soon(drain(&cloud, "q", options(), async || ())).await;
    assert_eq!(number(&cloud, "SELECT count(*) FROM cloudbridge_messages").await, 0);
    assert_eq!(number(&cloud, "SELECT count(*) FROM cloudbridge_runs").await, 0);
    assert_eq!(number(&cloud, "SELECT count(*) FROM cloudbridge_deduplication").await, 1);

    for key in numbers(800) {
        cloud.kv().put_with(&key, "", PutOptions::new().ttl(millis(1))).await.unwrap();
    }
    let kept = number(&cloud, "SELECT count(*) FROM cloudbridge_kv").await;
    assert!(kept < 600, "{kept} keys are kept");
}

#[tokio::test]
async fn tls_is_verified_and_a_password_is_checked_and_never_shown() {
    let (schema, port) = (Postgres::empty().await.0, testbed::port("postgresql"));
    let trusting = format!("&sslrootcert={}", testbed::authority("postgresql"));
    let send_as = async |who: &str, tls: &str| {
        let url = format!("postgres://secure:{who}:{port}/postgres?options[search_path]={schema}");
        let cloud = builder(&format!("{url}&sslmode=verify-full{tls}")).build().await.unwrap();
        cloud.queue("q").send("hello").await
    };
    send_as("p%40ss%20word@localhost", &trusting).await.unwrap();

    let refused = send_as("hunter2@localhost", &trusting).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unauthorized);
    assert!(!format!("{refused:#} {refused:?}").contains("hunter2"));
    for (who, tls) in [("p%40ss%20word@localhost", ""), ("p%40ss%20word@127.0.0.1", &trusting)] {
        let refused = send_as(who, tls).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Config, "{refused:#}");
        assert_says(refused, &["TLS", "sslrootcert"]);
    }
}

#[tokio::test]
async fn a_connection_that_falls_silent_gives_up_its_place_in_the_pool() {
    let (server, cable) = (Postgres::empty().await, Cable::to(testbed::port("postgresql")).await);
    let cloud = builder(&server.url_at(cable.port)).set("cloud.postgres.maxConnections", 1);
    let cloud = cloud.build().await.unwrap();
    cloud.kv().put("k", "v").await.unwrap();

    // The lock keeps a call open until the cable has stalled.
    let direct = server.cloud().await;
    let mut holder = super::pool(&direct).begin().await.unwrap();
    sqlx::raw_sql("LOCK cloudbridge_kv").execute(&mut *holder).await.unwrap();
    let waiting =
        "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'cloudbridge_kv'::regclass";
    let kv = cloud.kv();
    tokio::select! {
        read = kv.get("k") => panic!("{read:?}"),
        () = soon(async { while number(&direct, waiting).await == 0 {} }) => cable.stall(),
    }
    holder.commit().await.unwrap();
    assert_eq!(kv.get("k").await.unwrap().unwrap(), "v");
}

#[tokio::test]
async fn a_backlog_does_not_hide_a_message_whose_commit_came_late() {
    let cloud = Postgres::empty().await.cloud().await;
    cloud.queue("q").create().await.unwrap();
    let mut transaction = super::pool(&cloud).begin().await.unwrap();
    cloud.queue("q").send_in(&mut transaction, Message::from("late")).await.unwrap();
    send(&cloud, "q", numbers(1000)).await;

    let (driver, spec) = (cloud.drivers().queues().await.unwrap(), QueueSpec::new("q"));
    let reader = driver.open(&spec).await.unwrap().subscribe(&Default::default()).await.unwrap();
    let next = async || reader.receive(Receive::new(1, secs(0))).await.unwrap().remove(0).stored;
    assert_eq!(next().await.message.body(), "0");
    transaction.commit().await.unwrap();
    assert_eq!(next().await.message.body(), "late");
}

#[tokio::test]
async fn an_old_receipt_cannot_remove_a_message_that_was_delivered_again() {
    let cloud = Postgres::empty().await.cloud().await;
    send(&cloud, "q", ["x"]).await;
    let queue = cloud.drivers().queues().await.unwrap().open(&QueueSpec::new("q")).await.unwrap();
    let reader = queue.subscribe(&SubscribeOptions::new(Some(millis(1)))).await.unwrap();
    let next = async || reader.receive(Receive::new(1, secs(60))).await.unwrap().remove(0).receipt;
    let ack = async |receipt| {
        let results = reader.settle(vec![Settlement::new(receipt, Action::Ack)]).await;
        results.unwrap().remove(0).map_err(|error| error.kind())
    };
    let (old, new) = (next().await, next().await);
    assert_eq!((ack(old).await, ack(new).await), (Err(ErrorKind::LeaseLost), Ok(None)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_whose_headers_cannot_be_read_is_set_aside_whole() {
    let database = Postgres::empty().await;
    let damage = "UPDATE cloudbridge_stored SET headers = '{oops' WHERE body = 'bad'";
    let damage = async || database.execute(damage).await;
    crate::stored::damage::a_bad_row_is_set_aside_whole(&database.cloud().await, damage).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_without_a_delay_is_due_although_the_clock_was_an_hour_fast() {
    for queue in ["q", "q.fifo"] {
        let (database, log) = (Postgres::empty().await, Log::new());
        let cloud = database.cloud().await;
        let message = |body: &str| match queue {
            "q" => Message::from(body),
            _ => Message::from(body).with_group(&body[..1]),
        };
        send(&cloud, queue, ["a1", "a2"].map(message)).await;
        let later = SendOptions::new().delay(secs(600));
        cloud.queue(queue).send_with(message("b1"), later).await.unwrap();
        let fast = "UPDATE cloudbridge_runs SET at = at + interval '1 h'; UPDATE cloudbridge_stored
                    SET sent_at = sent_at + interval '1 h', due_at = due_at + interval '1 h'";
        database.execute(fast).await;
        assert_eq!(counts(&cloud, queue).await, [2, 0, 1, 0]);

        let running = listen(&cloud, queue, quick().concurrency(1), log.taking(millis(0))).await;
        soon(log.reaches(2)).await;
        running.shutdown().await.unwrap();
        assert_eq!((&*log.line(), counts(&cloud, queue).await), ("a1 a2", [0, 0, 1, 0]));
    }
}

#[tokio::test]
async fn a_group_whose_name_is_damaged_goes_on() {
    let (database, log) = (Postgres::empty().await, Log::new());
    let cloud = database.cloud().await;
    send(&cloud, "q.fifo", numbers(60).into_iter().map(|n| Message::from(n).with_group("g"))).await;
    let damage = r"UPDATE cloudbridge_stored SET group_name = '\xff';
                   UPDATE cloudbridge_runs SET groups = ARRAY['\xff'::bytea]";
    database.execute(damage).await;
    soon(drain(&cloud, "q.fifo", options(), log.taking(millis(0)))).await;
    assert_eq!(log.entries(), numbers(60));
}

#[tokio::test]
async fn a_queue_that_is_only_moved_from_gathers_no_runs() {
    for (from, to) in [("q", "to"), ("q.fifo", "to.fifo")] {
        let cloud = Postgres::empty().await.cloud().await;
        for body in numbers(20) {
            let group = (from == "q.fifo").then(|| body.clone());
            send(&cloud, from, [group.into_iter().fold(body.into(), Message::with_group)]).await;
            cloud.queue(to).create().await.unwrap();
            let picking = cloud.queue(from).move_to(&cloud.queue(to)).only(|_| true);
            assert_eq!(picking.run().await.unwrap().count, 1);
        }
        cloud.queue(to).delete().await.unwrap();
        assert!(number(&cloud, "SELECT count(*) FROM cloudbridge_runs").await <= 2);
    }
}
