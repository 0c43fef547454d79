//! One connection through the proxy.

use std::io;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{Semaphore, mpsc, watch};

/// What one direction holds at most. At a round trip of 50 ms, this lets 670 MB pass each second.
const BYTES_IN_FLIGHT: usize = 16 << 20;
const CHUNK_BYTES: usize = 256 << 10;
/// About what a chunk takes beside its bytes, so that many small ones are bounded too.
const CHUNK_OVERHEAD: usize = 64;

/// From best to worst. A link never gets better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Condition {
    Working,
    Silent,
    Closed,
    Reset,
}

pub(super) async fn carry(
    mut client: TcpStream,
    upstream: SocketAddr,
    mut condition: watch::Receiver<Condition>,
    one_way_delay: impl Fn() -> Duration + Sync,
) {
    let mut server = None;
    let work = async {
        let server = server.insert(TcpStream::connect(upstream).await?);
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        tokio::try_join!(
            forward(from_client, to_server, &one_way_delay),
            forward(from_server, to_client, &one_way_delay)
        )
    };
    tokio::select! {
        biased;
        _ = condition.wait_for(|&condition| condition > Condition::Working) => {}
        _ = work => return,
    }

    tokio::select! {
        biased;
        _ = condition.wait_for(|&condition| condition > Condition::Silent) => {}
        _ = async { tokio::join!(swallow(Some(&mut client)), swallow(server.as_mut())) } => return,
    }

    if *condition.borrow() == Condition::Reset {
        for stream in [Some(client), server].into_iter().flatten() {
            // This fails only for a socket that is gone already.
            let _ = stream.set_zero_linger();
        }
    }
}

/// Reads on while earlier bytes wait for their time, so that a delay does not limit the throughput.
async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    delay: &impl Fn() -> Duration,
) -> io::Result<()> {
    let room = &Semaphore::new(BYTES_IN_FLIGHT);
    let (sender, mut in_flight) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let size @ 1.. = from.read(&mut buffer).await? {
            let permit = room.acquire_many((size + CHUNK_OVERHEAD) as u32).await;
            let _ = sender.send((Instant::now() + delay(), buffer[..size].to_vec(), permit));
        }
        Ok(())
    };
    let write = async {
        while let Some((due, chunk, _permit)) = in_flight.recv().await {
            sleep_until(due).await;
            to.write_all(&chunk).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}

/// Tokio's timer rounds up to a whole millisecond, which would double a round trip of two.
async fn sleep_until(due: Instant) {
    if due > Instant::now() {
        let sleep = move || thread::sleep(due.saturating_duration_since(Instant::now()));
        let _ = tokio::task::spawn_blocking(sleep).await;
    }
}

async fn swallow(stream: Option<&mut TcpStream>) {
    if let Some(stream) = stream {
        let _ = tokio::io::copy(stream, &mut tokio::io::sink()).await;
    }
}
