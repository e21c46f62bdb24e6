//! Runs Lua scripts.

use std::sync::OnceLock;
use std::time::Duration;

use cloudbridge_core::{Result, clock};
use redis::{Arg, Cmd, FromRedisValue, RedisResult};

use crate::config::Braces;
use crate::error::translate;
use crate::line::Line;

pub(crate) struct Script {
    source: &'static str,
    digest: OnceLock<String>,
}

/// A [`Script`] made of these files, one after another.
macro_rules! script {
    ($($file:literal),+) => {
        $crate::script::Script::new(concat!($(include_str!($file)),+))
    };
}
pub(crate) use script;

impl Script {
    pub(crate) const fn new(source: &'static str) -> Self {
        Self { source, digest: OnceLock::new() }
    }

    pub(crate) fn on<'k>(&self, keys: impl IntoIterator<Item = &'k String>) -> Call {
        let digest = self.digest.get_or_init(|| redis::Script::new(self.source).get_hash().into());
        let keys: Vec<_> = keys.into_iter().collect();
        let first_key = keys.first().map(|key| (*key).clone()).unwrap_or_default();
        let mut command = redis::cmd("EVALSHA");
        command.arg(digest).arg(keys.len()).arg(keys);
        Call { source: self.source, command, first_key, is_safeguarded: false }
    }
}

pub(crate) struct Call {
    source: &'static str,
    command: Cmd,
    first_key: String,
    is_safeguarded: bool,
}

impl Call {
    pub(crate) fn arg(&mut self, argument: impl redis::ToRedisArgs) -> &mut Self {
        self.command.arg(argument);
        self
    }

    /// Marks a write that must be neither evicted nor undone by a failover.
    pub(crate) fn safeguarded(mut self) -> Self {
        self.is_safeguarded = true;
        self
    }

    pub(crate) async fn run<T: FromRedisValue>(&self, line: &Line) -> Result<T> {
        self.reply(line).await?.map_err(|error| translate(error, &line.server.address))
    }

    /// Runs a call whose keys end in a user's text, with the [`Braces`] that the server takes.
    pub(crate) async fn run_fitted<T: FromRedisValue>(
        line: &Line,
        call: impl Fn(Braces) -> Self,
    ) -> Result<T> {
        match call(Braces::Kept).run_unless("CROSSSLOT", line).await? {
            Some(reply) => Ok(reply),
            None => call(Braces::Escaped).run(line).await,
        }
    }

    /// `None` if the server refuses with this code.
    pub(crate) async fn run_unless<T: FromRedisValue>(
        &self,
        code: &str,
        line: &Line,
    ) -> Result<Option<T>> {
        match self.reply(line).await? {
            Err(error) if error.code() == Some(code) => Ok(None),
            reply => reply.map(Some).map_err(|error| translate(error, &line.server.address)),
        }
    }

    async fn reply<T: FromRedisValue>(&self, line: &Line) -> Result<RedisResult<T>> {
        match self.send(&self.command, line).await? {
            Err(error) if error.code() == Some("NOSCRIPT") => {}
            reply => return Ok(reply),
        }
        // Unlike SCRIPT LOAD, this needs only the one node that has the keys.
        self.send(&self.with_source(), line).await
    }

    async fn send<T: FromRedisValue>(&self, command: &Cmd, line: &Line) -> Result<RedisResult<T>> {
        if self.is_safeguarded {
            line.write(command, &self.first_key).await
        } else {
            line.exchange(command).await
        }
    }

    fn with_source(&self) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(self.source);
        for argument in self.command.args_iter().skip(2) {
            if let Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        command
    }
}

/// Milliseconds to add to the server's clock, which is rounded down, so that `time` surely passes.
pub(crate) fn millis(time: Duration) -> u64 {
    let whole = time.min(clock::FOREVER).as_nanos().div_ceil(1_000_000) as u64;
    whole + u64::from(whole > 0)
}

/// 32 random hexadecimal digits.
pub(crate) fn token() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
