//! A job that kills its listener's process, on SQLite, and what becomes of the jobs around it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, process};

use cloudbridge::headers;
use cloudbridge::prelude::*;
use tokio::time::{sleep, timeout};

use super::this_test;
use crate::support::{counts, drain, millis, numbers, options, peek, secs, send};

const FOLDER: &str = "CLOUDBRIDGE_TEST_FOLDER";
const CRASHED: i32 = 9;

/// The folder that the test shares with its listeners. It has the database, and a journal of what
/// their handlers did.
#[derive(Clone)]
struct Site(PathBuf);

impl Site {
    /// `None` in the test's own process.
    fn of_listener() -> Option<Self> {
        env::var_os(FOLDER).map(|folder| Self(folder.into()))
    }

    fn new(folder: &Path) -> Self {
        File::create(folder.join("journal")).unwrap();
        Self(folder.to_owned())
    }

    async fn cloud(&self) -> Cloud {
        let builder = Cloud::builder().set("cloud.sqlite.path", self.0.join("q.db").display());
        builder.set("cloud.sqlite.synchronous", "normal").build().await.unwrap()
    }

    fn note(&self, event: &str, number: usize) {
        let mut journal = File::options().append(true).open(self.0.join("journal")).unwrap();
        journal.write_all(format!("{event} {number}\n").as_bytes()).unwrap();
    }

    /// The numbers that were noted with `event`, in order.
    fn noted(&self, event: &str) -> Vec<usize> {
        let journal = fs::read_to_string(self.0.join("journal")).unwrap();
        let numbers = journal.lines().filter_map(|line| line.strip_prefix(event));
        numbers.filter_map(|number| number.trim().parse().ok()).collect()
    }

    /// The jobs that succeeded, each once, in the order of their first success.
    fn done(&self) -> Vec<usize> {
        let (mut done, mut seen) = (self.noted("done"), std::collections::BTreeSet::new());
        done.retain(|job| seen.insert(*job));
        done
    }

    /// Starts one listener after another, until one has drained the queue.
    async fn supervise(&self, cloud: &Cloud, queue: &str) {
        let restart = async {
            loop {
                match this_test().env(FOLDER, &self.0).status().await.unwrap().code() {
                    Some(0) => break,
                    code => assert_eq!(code, Some(CRASHED)),
                }
                // So that the next listener gets the killer together with the jobs around it.
                while counts(cloud, queue).await[1] > 0 {
                    sleep(millis(50)).await;
                }
            }
        };
        timeout(secs(120), restart).await.expect("the queue was never drained");
    }
}

fn short_leases() -> ListenerOptions {
    options().message_visibility(secs(1)).backoff(millis(10))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_neighbours_crashes_cost_no_attempt() {
    if let Some(site) = Site::of_listener() {
        let cloud = site.cloud().await;
        let handler = move |job: String, delivery: Delivery| {
            let job: usize = job.parse().unwrap();
            if job == 40 && site.noted("crash").len() < 2 {
                site.note("crash", job);
                process::exit(CRASHED);
            }
            let fails = job > 40 && !site.noted("failed").contains(&job);
            site.note(if fails { "failed" } else { "done" }, job);
            if fails {
                site.note("attempt", delivery.attempt() as usize);
            }
            std::future::ready(if fails { Err("once") } else { Ok(()) })
        };
        drain(&cloud, "q", short_leases().max_attempts(3), handler).await;
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let site = Site::new(folder.path());
    let cloud = site.cloud().await;
    send(&cloud, "q", numbers(120)).await;
    site.supervise(&cloud, "q").await;

    assert_eq!(counts(&cloud, "q").await, [0; 4]);
    assert_eq!((site.noted("crash").len(), site.done().len()), (2, 120));
    let attempts = site.noted("attempt");
    assert!(!attempts.is_empty() && attempts.iter().all(|&first| first == 1), "{attempts:?}");
}

const JOBS: usize = 12;
const KILLER: usize = 4;
const GROUPS: usize = 3;

/// Returns the other jobs in the order in which they succeeded.
async fn outlive_a_killer(queue: &str, message: impl Fn(usize) -> Message) -> Vec<usize> {
    static RUNNING: AtomicUsize = AtomicUsize::new(0);
    if let Some(site) = Site::of_listener() {
        let cloud = site.cloud().await;
        let handler = move |job: String| {
            let (site, job) = (site.clone(), job.parse().unwrap());
            async move {
                if job == KILLER {
                    sleep(millis(50)).await;
                    site.note("crash beside", RUNNING.load(Ordering::SeqCst));
                    process::exit(CRASHED);
                }
                RUNNING.fetch_add(1, Ordering::SeqCst);
                sleep(millis(200)).await;
                site.note("done", job);
                RUNNING.fetch_sub(1, Ordering::SeqCst);
            }
        };
        // With one attempt, a crash that was taken for a failure would show at once.
        let options = short_leases().concurrency(JOBS).max_attempts(1).max_deliveries(6);
        drain(&cloud, queue, options, handler).await;
        process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    let site = Site::new(folder.path());
    let cloud = site.cloud().await;
    send(&cloud, queue, (0..JOBS).map(message)).await;
    site.supervise(&cloud, queue).await;

    let letters = peek(&cloud, &format!("{queue}.dlq")).await;
    let letters = letters.iter().map(|it| (it.text().unwrap(), it.header(headers::ERROR_TYPE)));
    assert_eq!(Vec::from_iter(letters), [(&*KILLER.to_string(), Some("max-deliveries"))]);
    let company = site.noted("crash beside");
    assert!(company.len() <= 6 && company.ends_with(&[0; 3]), "it died beside {company:?} jobs");
    assert!(company.iter().any(|&others| others > 0), "no crash took a bystander with it");
    assert_eq!(site.done().len(), JOBS - 1);
    site.done()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killer_is_dead_lettered_only_after_it_has_run_alone() {
    outlive_a_killer("q", |job| job.to_string().into()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killers_group_goes_on_in_order_without_it() {
    let message =
        |job: usize| Message::from(job.to_string()).with_group((job % GROUPS).to_string());
    let mut done = outlive_a_killer("q.fifo", message).await;
    done.sort_by_key(|job| job % GROUPS);
    assert_eq!(done, [0, 3, 6, 9, 1, 7, 10, 2, 5, 8, 11]);
}
