//! Runs the example, as its header says.
#![cfg(test)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

struct Service(Child);

impl Drop for Service {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn an_order_shows_in_the_metrics() {
    let (folder, mut command) =
        (tempfile::tempdir().unwrap(), Command::new(env!("CARGO_BIN_EXE_telemetry-example")));
    command.arg("127.0.0.1:0").env_clear().current_dir(&folder).stdout(Stdio::piped());
    let mut service = Service(command.spawn().unwrap());
    let mut lines = BufReader::new(service.0.stdout.take().unwrap()).lines();
    let address = lines.next().unwrap().unwrap().replace("serving at ", "");
    let ask = |line: &str, body: &str| {
        let (mut socket, mut answer) = (TcpStream::connect(&address).unwrap(), String::new());
        write!(socket, "{line} HTTP/1.0\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        socket.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.0 200"), "{line}: {answer}");
        answer
    };

    assert!(ask("GET /live", "").ends_with("live") && ask("GET /ready", "").ends_with("ready"));
    ask("POST /orders", "1042");
    assert_eq!(lines.next().unwrap().unwrap(), "handled order 1042");
    let is_counted = |line: &str| {
        line.starts_with("cloudbridge_handled_messages_total{") && line.ends_with(" 1")
    };
    let began = Instant::now();
    while !ask("GET /metrics", "").lines().any(is_counted) {
        assert!(began.elapsed() < Duration::from_secs(60), "{}", ask("GET /metrics", ""));
    }
}
