//! A file goes up to S3 and comes down again, beside boto3's managed transfer. A "message" is a MB.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use cloudbridge::aws::AwsConnection;
use cloudbridge::prelude::*;
use tokio::io::{AsyncWriteExt, BufReader, copy_buf};

use crate::runner::{Bound, Runner, Subject, python, step};
use crate::sample::measure;

const ENDPOINT: &str = "http://127.0.0.1:24650";
const BUCKET: &str = "benchmark";
const MEGABYTE: usize = 1_000_000;

#[derive(Args)]
pub struct Step {
    work: Work,
    file: PathBuf,
    megabytes: u64,
}

#[derive(Clone, ValueEnum)]
enum Work {
    Warm,
    Clear,
    Up,
    Down,
}

pub fn compare(runner: &Runner) -> Result<()> {
    let (folder, count) = (tempfile::tempdir()?, 1000);
    let [source, copy] =
        ["source", "copy"].map(|name| folder.path().join(name).display().to_string());
    let (mut file, mut block) = (File::create(&source)?, vec![0; MEGABYTE]);
    for _ in 0..runner.shrunk(count) {
        fastrand::fill(&mut block);
        file.write_all(&block)?;
    }
    file.sync_all()?;

    let run = |is_ours: bool, work: &'static str| {
        let (source, copy) = (&source, &copy);
        move |count: u64| {
            let (file, count) = (if work == "up" { source } else { copy }, &count.to_string());
            if work == "up" {
                step(&["objects-step", "clear", file, count])?;
            }
            let sample = match is_ours {
                true => serde_json::from_slice(&step(&["objects-step", work, file, count])?)?,
                false => {
                    python("boto3", "boto3_transfer.py", &[ENDPOINT, BUCKET, work, file, count])?
                }
            };
            if work == "down" {
                check_and_remove(copy.as_ref(), source.as_ref())?;
            }
            Ok(sample)
        }
    };
    // SeaweedFS refuses parts for some seconds after it has begun to answer.
    step(&["objects-step", "warm", &source, "1"])?;
    let [up, down, their_up, their_down] = runner.medians([
        Subject { name: "CloudBridge, up", count, run: &run(true, "up") },
        Subject { name: "CloudBridge, down", count, run: &run(true, "down") },
        Subject { name: "boto3, up", count, run: &run(false, "up") },
        Subject { name: "boto3, down", count, run: &run(false, "down") },
    ])?;
    runner.judge(&[
        ("Up, of boto3", up.rate / their_up.rate, Bound::AtLeast(0.9)),
        ("Down, of boto3", down.rate / their_down.rate, Bound::AtLeast(0.9)),
        ("Peak MB", up.peak_megabytes.max(down.peak_megabytes), Bound::AtMost(128.0)),
    ])
}

fn check_and_remove(copy: &Path, source: &Path) -> Result<()> {
    let size = source.metadata()?.len();
    ensure!(copy.metadata()?.len() == size, "the copy has another size");
    let mut sides =
        [(File::open(copy)?, vec![0; MEGABYTE]), (File::open(source)?, vec![0; MEGABYTE])];
    for _ in (0..size).step_by(MEGABYTE) {
        sides.iter_mut().try_for_each(|(file, block)| file.read_exact(block))?;
        ensure!(sides[0].1 == sides[1].1, "the copy has other bytes");
    }
    Ok(std::fs::remove_file(copy)?)
}

impl Step {
    pub async fn run(self) -> Result<()> {
        let cloud = (Cloud::builder().set("cloud.aws.endpoint", ENDPOINT))
            .set("cloud.aws.credentials.accessKey", "test")
            .set("cloud.aws.credentials.secretKey", "test")
            .build()
            .await?;
        let object = cloud.object(format!("s3://{BUCKET}/large"))?;
        // boto3's client is made before its clock starts, too.
        let exists = object.exists().await?;
        match self.work {
            Work::Warm => {
                let s3 = cloud.connection::<AwsConnection>(None)?.s3().await;
                if !exists {
                    s3.create_bucket().bucket(BUCKET).send().await?;
                }
                Ok(object.put(vec![0; 20 * MEGABYTE]).await.map(drop)?)
            }
            // Only deleting the bucket gives SeaweedFS's disk space back at once.
            Work::Clear => {
                let s3 = cloud.connection::<AwsConnection>(None)?.s3().await;
                if exists {
                    object.delete().await?;
                    s3.delete_bucket().bucket(BUCKET).send().await?;
                }
                Ok(s3.create_bucket().bucket(BUCKET).send().await.map(drop)?)
            }
            Work::Up => {
                let upload = async {
                    let file = tokio::fs::File::open(&self.file).await?;
                    let mut writer = object.writer(WriteOptions::new()).await?;
                    copy_buf(&mut BufReader::with_capacity(1 << 20, file), &mut writer).await?;
                    Ok(writer.finish().await.map(drop)?)
                };
                measure(self.megabytes, upload).await
            }
            Work::Down => {
                let download = async {
                    let mut file = tokio::fs::File::create(&self.file).await?;
                    copy_buf(&mut object.reader().await?, &mut file).await?;
                    Ok(file.flush().await?)
                };
                measure(self.megabytes, download).await
            }
        }
    }
}
