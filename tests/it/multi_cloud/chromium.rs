//! The console in a browser. The checks are in `tests/browser`.

use std::path::Path;

use tokio::process::Command;

use super::{binary, section};
use crate::testbed;

#[tokio::test]
async fn an_operator_finds_reads_and_redrives_a_dead_letter() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("browser/console.mjs");
    let mut node = Command::new("node");
    node.arg(script).arg(binary("cloudbridge")).arg(testbed::folder("chromium"));
    let output = node.arg(section("aws").to_string()).kill_on_drop(true).output().await.unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}
