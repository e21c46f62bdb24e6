//! Objects, in memory and on disk.

pub(crate) mod faults;
mod files;
mod urls;

use cloudbridge::ErrorKind;
use cloudbridge::object::{Access, Encryption, WriteOptions};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use crate::support::stores::*;
use crate::support::*;

#[tokio::test]
async fn memory_passes_the_conformance_suite() {
    passes_object_suite(builder(), "memory://bucket/").await;
}

#[tokio::test]
async fn a_stream_is_copied_and_read_by_lines() {
    let cloud = memory().await;
    let [from, to] = ["a", "b"].map(|name| cloud.object(format!("memory://b/{name}")).unwrap());
    from.put(numbers(1_500_000).join("\n")).await.unwrap();
    let mut writer = to.writer(WriteOptions::new()).await.unwrap();
    tokio::io::copy(&mut from.reader().await.unwrap(), &mut writer).await.unwrap();
    writer.write_all(b"\nend").await.unwrap();
    writer.finish().await.unwrap();

    let mut lines = to.range(to.info().await.unwrap().size - 11..).await.unwrap().lines();
    for expected in [Some("1499999"), Some("end"), None] {
        assert_eq!(lines.next_line().await.unwrap().as_deref(), expected);
    }
}

#[tokio::test]
async fn what_a_store_cannot_do_is_refused_before_anything_is_written() {
    let object = memory().await.object("memory://b/k").unwrap();
    let (plain, lacks, invalid) =
        (WriteOptions::new, ErrorKind::Unsupported, ErrorKind::InvalidInput);
    for (options, kind, says) in [
        (plain().encryption(Encryption::Managed), lacks, "server-side encryption"),
        (plain().encryption(Encryption::Key("k".into())), lacks, "encryption keys"),
        (plain().storage_class("COLD"), lacks, "storage classes"),
        (plain().acl("private"), lacks, "ACLs"),
        (plain().tag("a", "b"), lacks, "tags"),
        (plain().metadata("a b", "c"), invalid, "metadata name"),
        (plain().metadata("a", "é"), invalid, "percent-encode"),
        (plain().content_type("a\r\nx-amz-acl: public-read"), invalid, "content-type"),
    ] {
        let error = object.put_with("x", options).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_says(error, &["memory://b/k", says]);
    }
    assert!(!object.exists().await.unwrap());
    assert_eq!(object.presign(Access::Read, secs(60)).await.unwrap_err().kind(), lacks);
    assert_says(object.presign(Access::Read, secs(8 * 86_400)).await.unwrap_err(), &["7 days"]);
}

#[tokio::test]
async fn text_that_is_not_utf_8_is_an_error_that_names_the_object() {
    let object = memory().await.object("memory://b/k").unwrap();
    object.put(vec![0xff]).await.unwrap();
    assert_says(object.text().await.unwrap_err(), &["memory://b/k", "not UTF-8"]);
}
