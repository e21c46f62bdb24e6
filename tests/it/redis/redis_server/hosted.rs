//! The limits of hosted services, which a proxy imposes on a real server.

use cloudbridge::driver::queue::{Outgoing, QueueSpec};
use cloudbridge::prelude::*;
use cloudbridge::redis::redis;
use futures_util::TryStreamExt;
use tokio::io::{self, AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::builder;
use crate::redis::{Peer, Raw, at};
use crate::support::{counts, drain, secs, send};
use crate::testbed::{self, quick, unique};

/// The number on a line such as `*3` or `$5`.
async fn length(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<usize> {
    let mut line = String::new();
    from.read_line(&mut line).await?;
    line.get(1..).unwrap_or_default().trim().parse().map_err(io::Error::other)
}

async fn request(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    for _ in 0..length(from).await? {
        let mut word = vec![0; length(from).await?];
        from.read_exact(&mut word).await?;
        from.read_u16().await?;
        words.push(word);
    }
    Ok(words)
}

/// Redis Enterprise's usual rule, `.*\{(?<tag>.*)\}.*`.
fn hash_tag(key: &[u8]) -> &str {
    let key = str::from_utf8(key).unwrap();
    let tag = key.rsplit_once('}').and_then(|(start, _)| start.rsplit_once('{'));
    tag.map_or(key, |(_, tag)| tag)
}

fn refusal(words: &[Vec<u8>]) -> Option<&'static str> {
    if words.len() >= 3999 {
        return Some("ERR too many arguments");
    }
    let count = words[0].starts_with(b"EVAL").then(|| str::from_utf8(&words[2]).unwrap())?;
    let keys = &words[3..][..count.parse().unwrap()];
    let is_spread = keys.iter().any(|key| hash_tag(key) != hash_tag(&keys[0]));
    is_spread.then_some("CROSSSLOT Keys in request don't hash to the same slot")
}

async fn carry(mut client: TcpStream) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", testbed::port("redis_server"))).await?;
    let ((from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let requests = async {
        let mut from_client = BufReader::new(from_client);
        while let Ok(words) = request(&mut from_client).await {
            let mut command = redis::Cmd::new();
            match refusal(&words) {
                // The server gives the refusal, so that it keeps its place among the replies.
                Some(text) => {
                    command.arg(&["EVAL", "return redis.error_reply(ARGV[1])", "0", text])
                }
                None => command.arg(words),
            };
            to_server.write_all(&command.get_packed_command()).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = requests => ended,
        ended = io::copy(&mut from_server, &mut to_client) => ended.map(drop),
    }
}

async fn hosted() -> Cloud {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", socket.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((client, _)) = socket.accept().await {
            tokio::spawn(carry(client));
        }
    });
    at(&url).build().await.unwrap()
}

#[tokio::test]
async fn the_largest_batch_with_every_option_fits_in_a_request() {
    let cloud = hosted().await;
    let raw = Raw::create(&cloud, "q.fifo", None).await;
    let batch = (0..raw.queue.capabilities().limits.max_send_batch).map(|number| {
        let mut one = Outgoing::new(Message::default().with_group(number.to_string()));
        one.delay = secs(3600) * (number % 2) as u32;
        one.deduplication_id = Some(number.to_string());
        one
    });
    assert!(raw.queue.send(batch.collect()).await.unwrap().iter().all(Result::is_ok));
    assert_eq!(counts(&cloud, "q.fifo").await, [500, 0, 500, 0]);
}

#[tokio::test]
async fn dead_letters_are_sent_where_a_script_cannot_reach_two_queues() {
    let cloud = hosted().await;
    assert!(!Raw::create(&cloud, "q", None).await.queue.can_move_to(&QueueSpec::new("q.dlq")));
    send(&cloud, "q", ["a"]).await;
    drain(&cloud, "q", quick(), async || Err(permanent("no"))).await;
    assert_eq!(counts(&cloud, "q").await, [0, 0, 0, 1]);
}

const NAMES: [&str; 4] = ["%7Ba%7D", "a}", "{a}", "{a}%"];

#[tokio::test]
async fn braces_in_keys_and_deduplication_ids_stay_out_of_the_hash_tag() {
    let cloud = hosted().await;
    let (queue, kv) = (cloud.queue("{q}"), cloud.kv());
    for name in NAMES {
        let send = async || queue.send_with(name, SendOptions::new().deduplication_id(name)).await;
        assert_eq!(send().await.unwrap(), send().await.unwrap());
        kv.put(name, name).await.unwrap();
    }
    assert_eq!(counts(&cloud, "{q}").await[0], 4);
    let entries: Vec<_> = kv.list("").try_collect().await.unwrap();
    assert_eq!(entries.iter().map(|entry| &entry.value).collect::<Vec<_>>(), NAMES);
    for name in NAMES {
        assert_eq!(kv.get(name).await.unwrap().as_deref(), Some(name));
        kv.delete(name).await.unwrap();
        assert_eq!(kv.get(name).await.unwrap(), None);
    }
}

/// Processes of the first release share these keys, and with them locks and idempotency records.
#[tokio::test]
async fn a_server_that_takes_braces_keeps_them() {
    let space = unique();
    let cloud = builder().set("cloud.redis.namespace", &space).build().await.unwrap();
    let (peer, key) =
        (Peer::of(&cloud).await, format!("{space}:kv:{{cloud_bridge_kv}}:entry:{{a}}"));
    peer.tell(&["SET", &key, &format!("{:032}old", 0)]).await;
    assert_eq!(cloud.kv().get("{a}").await.unwrap().as_deref(), Some("old"));
    cloud.kv().put("{a}", "new").await.unwrap();
    assert!(peer.ask::<String>(&["GET", &key]).await.ends_with("new"));
}
