//! A TCP link to a server, which a test can cut.

use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub(crate) struct Cable {
    pub(crate) port: u16,
    is_plugged: watch::Sender<bool>,
    stalls: watch::Sender<()>,
}

impl Cable {
    pub(crate) async fn to(server_port: u16) -> Self {
        Self::slow(server_port, u32::MAX).await
    }

    /// It brings this many bytes a second from the server.
    pub(crate) async fn slow(server_port: u16, rate: u32) -> Self {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (port, is_plugged) = (socket.local_addr().unwrap().port(), watch::Sender::new(true));
        let (state, stalls) = (is_plugged.subscribe(), watch::Sender::new(()));
        let stalling = stalls.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = socket.accept().await {
                tokio::spawn(carry(client, server_port, rate, state.clone(), stalling.subscribe()));
            }
        });
        Self { port, is_plugged, stalls }
    }

    /// Breaks the connections that are open.
    pub(crate) fn cut(&self) {
        self.is_plugged.send_replace(true);
    }

    /// Leaves those open, and carries nothing more on them.
    pub(crate) fn stall(&self) {
        self.stalls.send_replace(());
    }

    /// Breaks those, and every new one until the next `cut`, as a server that is down would.
    pub(crate) fn unplug(&self) {
        self.is_plugged.send_replace(false);
    }
}

async fn carry(
    mut client: TcpStream,
    server_port: u16,
    rate: u32,
    mut is_plugged: watch::Receiver<bool>,
    mut stalls: watch::Receiver<()>,
) {
    if !*is_plugged.borrow_and_update() {
        return;
    }
    let Ok(mut server) = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await else {
        return;
    };
    client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let down = async {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(size @ 1..) = from_server.read(&mut buffer).await {
            if rate < u32::MAX {
                tokio::time::sleep(Duration::from_secs(size as u64) / rate).await;
            }
            to_client.write_all(&buffer[..size]).await?;
        }
        std::io::Result::Ok(())
    };
    tokio::select! {
        biased;
        Ok(()) = stalls.changed() => std::future::pending().await,
        Ok(()) = is_plugged.changed() => {}
        _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
        _ = down => {}
    }
}
