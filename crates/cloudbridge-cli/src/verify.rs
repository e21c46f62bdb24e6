//! `cloudbridge verify`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use cloudbridge::{CancellationToken, Cloud, CloudBuilder, ErrorKind};
use cloudbridge_conformance::{Outcome, Report, Suite};
use serde_json::json;

use crate::terminal::{Terminal, counted, printable, progress, table};
use crate::{misuse, signal};

/// The start of some cases' names, and what they show.
const PROMISES: [(&str, &str); 19] = [
    ("promise/p01", "Nothing is lost"),
    ("promise/p02", "A slow handler causes no duplicate"),
    ("promise/p03", "Failures end somewhere visible"),
    ("promise/p04", "Failing messages do not starve healthy ones"),
    ("promise/p05", "Order holds within a group"),
    ("promise/p06", "Memory is bounded"),
    ("promise/p07", "A listener never dies quietly"),
    ("promise/p08", "Shutdown is clean"),
    ("promise/p09", "Bytes in, same bytes out"),
    ("promise/p10", "Nothing is silently ignored"),
    ("promise/p11", "Looking changes nothing"),
    ("delivery/", "The driver sends and receives"),
    ("leases/", "The driver keeps leases"),
    ("attempts/", "The driver keeps attempts"),
    ("groups/", "The driver keeps groups"),
    ("admin/", "The driver creates, counts and purges"),
    ("kv/", "Keys and values"),
    ("object/", "Objects"),
    ("stream/", "Streams"),
];

#[derive(Args)]
pub(crate) struct Verify {
    /// Test this entry of cloud.connections [default: the default provider]
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
    /// Test streams too
    #[arg(long)]
    streams: bool,
    /// Test objects too, below this URL
    #[arg(long, value_name = "URL")]
    objects: Option<String>,
    /// Run only the cases whose names hold this text, such as promise/
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Leave out the cases whose names hold this text, such as kv/
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,
    /// The length of the leases and delays that cases wait out
    #[arg(long, value_name = "TIME", value_parser = crate::duration, default_value = "5s")]
    lease: Duration,
    /// How long a case waits for what should happen, before it fails
    #[arg(long, value_name = "TIME", value_parser = crate::duration, default_value = "90s")]
    patience: Duration,
}

impl Verify {
    pub(crate) async fn run(self, builder: CloudBuilder, terminal: Terminal) -> Result<()> {
        let builder = self.connection.iter().fold(builder, CloudBuilder::default_connection);
        let cloud = builder.clone().build().await?;
        let suite = self.suite(builder, &cloud).await?;
        let (prefix, cases) = (suite.prefix().to_owned(), suite.names().count() as u64);

        let mut kinds = vec!["queues", "keys"];
        kinds.extend(self.streams.then_some("streams"));
        kinds.extend(self.objects.as_ref().map(|_| "objects"));
        // Not a log, which could be turned off.
        writeln!(
            io::stderr(),
            "Verifying {cloud} with {}.\nThey create temporary resources ({}) whose names start \
             with {prefix:?}, and remove them afterwards.",
            counted(cases, "case"),
            kinds.join(", ")
        )?;
        terminal.confirm_if_attended("create them, and your provider may charge for that").await?;

        let (stop, bar) = (CancellationToken::new(), progress("verifying", Some(cases))?);
        let (interrupted, shown) = (signal::interrupted()?, bar.clone());
        let interrupted_twice = async {
            interrupted.await;
            stop.cancel();
            tracing::warn!("stopping, once the running cases have ended and cleaned up");
            signal::interrupted_again()?.await;
            anyhow::Ok(())
        };
        let report = tokio::select! {
            report = suite.stop_on(stop.clone()).on_case(move |_, _| shown.inc(1)).run() => report?,
            result = interrupted_twice => {
                result?;
                bail!("interrupted; remove whatever is left whose name starts with {prefix:?}")
            }
        };
        bar.finish_and_clear();
        show(&report, terminal)?;
        ensure!(!stop.is_cancelled(), "interrupted");
        match report.failed().count() as u64 {
            0 => ensure!(report.passed(), "every case was skipped, so nothing was verified"),
            failed => bail!("{} failed", counted(failed, "case")),
        }
        Ok(())
    }

    /// Fails at once where every case would fail slowly.
    async fn suite(&self, builder: CloudBuilder, cloud: &Cloud) -> Result<Suite> {
        let times = Duration::from_secs(1)..=Duration::from_secs(3600);
        if !times.contains(&self.lease) || !times.contains(&self.patience) {
            return Err(misuse("--lease and --patience must be from 1s to 1h"));
        }
        let mut suite = Suite::new(builder).lease(self.lease).patience(self.patience);
        suite = self.only.iter().fold(suite, Suite::only);
        suite = self.skip.iter().fold(suite, |suite, text| suite.skip(text, "--skip left it out"));
        if self.streams {
            suite = suite.streams();
        }
        if let Some(url) = &self.objects {
            suite = suite.objects(cloud.object(url)?.url());
        }
        let runs = |name: &&str| !self.skip.iter().any(|text| name.contains(text));
        let cases = Vec::from_iter(suite.names().filter(runs));
        if cases.is_empty() {
            return Err(misuse("no case has such a name; try --only promise/"));
        }
        let is_of = |areas: &[&str], name: &&str| areas.iter().any(|area| name.starts_with(area));
        let has_keys = cases.iter().any(|name| is_of(&["kv/"], name));
        if !cases.iter().all(|name| is_of(&["kv/", "object/", "stream/"], name)) {
            match cloud.queue(format!("{}probe", suite.prefix())).exists().await {
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                answer => drop(answer.context("nothing was created; see `cloudbridge doctor`")?),
            }
        }
        // Many accounts have queues and no table.
        if has_keys && let Err(error) = cloud.kv().get(suite.prefix()).await {
            suite = suite.skip("kv/", format!("{error:#}"));
        }
        Ok(suite)
    }
}

fn show(report: &Report, terminal: Terminal) -> Result<()> {
    let mut rows = vec![["promise", "result", "passed", "failed", "skipped"].map(str::to_owned)];
    let (mut records, mut notes) = (Vec::new(), Vec::new());
    for (start, promise) in PROMISES {
        let (mut counts, mut cases) = ([0; 3], Vec::new());
        for (name, outcome) in report.cases().filter(|(name, _)| name.starts_with(start)) {
            let (column, word, reason) = match outcome {
                Outcome::Passed => (0, "passed", None),
                Outcome::Failed(why) => (1, "failed", Some(why)),
                Outcome::Skipped(why) => (2, "skipped", Some(why)),
                _ => (2, "skipped", None),
            };
            counts[column] += 1;
            cases.push(json!({ "name": name, "outcome": word, "reason": reason }));
            notes.extend(reason.map(|why| format!("{word:9}{name}: {}", printable(why))));
        }
        let result = match counts {
            [0, 0, 0] => continue,
            [_, failed, _] if failed > 0 => "broken",
            [0, ..] => "not tested",
            _ => "kept",
        };
        let [passed, failed, skipped] = counts.map(|count| count.to_string());
        rows.push([promise.to_owned(), result.to_owned(), passed, failed, skipped]);
        records.push(json!({ "promise": promise, "result": result, "cases": cases }));
    }
    if terminal.json {
        return records.iter().try_for_each(|record| terminal.line(record));
    }
    notes.sort_unstable_by(|one, other| other[..1].cmp(&one[..1]).then(one.cmp(other)));
    let gap = notes.first().map(|_| String::new());
    table(&rows).into_iter().chain(gap).chain(notes).try_for_each(|line| terminal.line(line))
}

#[cfg(test)]
mod tests {
    use cloudbridge::driver::queue::{Receive, Received, Subscription};
    use cloudbridge::memory::MemoryProvider;
    use cloudbridge::testing::{Faults, Faulty};

    use super::*;

    struct Reorders;

    #[cloudbridge::async_trait]
    impl Faults for Reorders {
        async fn receive(
            &self,
            _: &str,
            real: &dyn Subscription,
            request: Receive,
        ) -> cloudbridge::Result<Vec<Received>> {
            Ok(real.receive(request).await?.into_iter().rev().collect())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn it_fails_against_a_driver_that_is_broken() {
        let run = |builder: CloudBuilder| {
            let (lease, patience) = (Duration::from_secs(2), Duration::from_secs(30));
            let (connection, objects, only) = (None, None, Some("p05".to_owned()));
            Verify { connection, streams: false, objects, only, skip: vec![], lease, patience }
                .run(builder.set("cloud.provider", "memory"), Terminal::new(false, true))
        };
        run(Cloud::builder()).await.unwrap();
        let broken = Cloud::builder().provider(Faulty::new(MemoryProvider::new(), Reorders));
        assert!(run(broken).await.unwrap_err().to_string().ends_with(" failed"));
    }

    #[test]
    fn every_case_belongs_to_a_row() {
        for name in Suite::new(Cloud::builder()).streams().objects("memory://b/").names() {
            assert!(PROMISES.iter().any(|(start, _)| name.starts_with(start)), "{name}");
        }
    }
}
