//! The providers, at the addresses that `testbed/servers.toml` gives them.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub const FAUXQS: &str = "http://127.0.0.1:24568";

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize, ValueEnum)]
pub enum Provider {
    Memory,
    Sqlite,
    Postgres,
    /// With no persistence
    Redis,
    /// With `appendfsync always`
    DurableRedis,
    Rabbitmq,
    Sqs,
}

impl Provider {
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Sqlite => "sqlite",
            Self::Postgres => "postgres",
            Self::Redis | Self::DurableRedis => "redis",
            Self::Rabbitmq => "rabbitmq",
            Self::Sqs => "aws",
        }
    }

    pub fn url(self) -> Option<&'static str> {
        match self {
            Self::Memory | Self::Sqlite => None,
            Self::Postgres => Some("postgres://postgres@127.0.0.1:24610/postgres?sslmode=disable"),
            Self::Redis | Self::DurableRedis => Some("redis://127.0.0.1:24620"),
            Self::Rabbitmq => Some("amqp://guest:guest@127.0.0.1:24630/%2F"),
            Self::Sqs => Some(FAUXQS),
        }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "Memory",
            Self::Sqlite => "SQLite",
            Self::Postgres => "PostgreSQL",
            Self::Redis => "Redis",
            Self::DurableRedis => "Redis, synced",
            Self::Rabbitmq => "RabbitMQ",
            Self::Sqs => "SQS",
        })
    }
}
