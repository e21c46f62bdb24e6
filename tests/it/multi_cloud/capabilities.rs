use std::time::Duration;

use cloudbridge::{Capabilities, Support};

use super::Everywhere;
use crate::testbed;

/// A row's title, the queue's name and its connection.
const QUEUES: [(&str, &str, &str); 19] = [
    ("SQLite", "a", "sqlite"),
    ("SQLite, ordered", "a.fifo", "sqlite"),
    ("Memory", "b", "memory"),
    ("Memory, ordered", "b.fifo", "memory"),
    ("SQS", "c", "aws"),
    ("SQS FIFO", "c.fifo", "aws"),
    ("Service Bus", "d", "azure"),
    ("Service Bus, sessions", "d.fifo", "azure"),
    ("Pub/Sub", "e", "gcp"),
    ("Pub/Sub, ordered", "e.fifo", "gcp"),
    ("OCI Queue", "f", "oci"),
    ("PostgreSQL", "g", "postgres"),
    ("PostgreSQL, ordered", "g.fifo", "postgres"),
    ("Redis", "h", "redis"),
    ("Redis, ordered", "h.fifo", "redis"),
    ("Redis, `laravel` layout", "i", "laravel"),
    ("Redis, `list` layout", "j", "list"),
    ("RabbitMQ", "k", "rabbitmq"),
    ("RabbitMQ, ordered", "k.fifo", "rabbitmq"),
];

fn row(title: &str, of: &Capabilities) -> String {
    let support = |support| match support {
        Support::Unsupported => "no".to_owned(),
        other => other.to_string(),
    };
    let yes = |is_so| if is_so { "yes" } else { "no" }.to_owned();
    let longest = of.limits.max_delay;
    let delay = match longest > Duration::ZERO && longest < Duration::from_secs(24 * 60 * 60) {
        true => format!("native to {}, then emulated", humantime::format_duration(longest)),
        false => support(of.delay),
    };
    let cells = [
        title.to_owned(),
        support(of.ordering),
        support(of.deduplication),
        delay,
        support(of.dead_letter),
        support(of.peek),
        yes(of.counts_deliveries),
        yes(of.exact_stats),
        format!("{} KiB", of.limits.max_message_bytes >> 10),
    ];
    format!("| {} |", cells.join(" | "))
}

#[tokio::test]
async fn the_capability_table_says_what_the_drivers_report() {
    let everywhere = Everywhere::with(QUEUES.map(|(_, queue, connection)| (queue, connection)));
    let mut builder = everywhere.builder();
    for (key, url, server) in [
        ("postgres.postgres", "postgres://postgres@127.0.0.1:PORT/postgres", "postgresql"),
        ("rabbitmq.rabbitmq", "amqp://guest:guest@127.0.0.1:PORT", "rabbitmq_server"),
        ("redis.redis", "redis://127.0.0.1:PORT", "redis_server"),
        ("laravel.redis", "redis://127.0.0.1:PORT", "redis_server"),
        ("list.redis", "redis://127.0.0.1:PORT", "redis_server"),
    ] {
        let url = url.replace("PORT", &testbed::port(server).to_string());
        builder = builder.set(format!("cloud.connections.{key}.url"), url);
    }
    for layout in ["laravel", "list"] {
        builder = builder.set(format!("cloud.connections.{layout}.redis.layout"), layout);
    }
    let cloud = builder.build().await.unwrap();
    let mut reported = Vec::new();
    for (title, queue, _) in QUEUES {
        reported.push(row(title, &cloud.queue(queue).capabilities().await.unwrap()));
    }
    let page = include_str!("../../../docs/providers/README.md").lines();
    let table = page.skip_while(|line| !line.starts_with("| Queue |")).skip(2);
    let table = Vec::from_iter(table.take_while(|line| !line.is_empty()));
    assert!(table == reported, "docs/providers/README.md should say:\n{}", reported.join("\n"));
}
