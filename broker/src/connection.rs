//! One client's connection. Requests are applied one at a time and answered in order, but a reply that
//! waits for the disk does not hold up the next request, so one sync serves many.

use std::io::{self, IoSlice};

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::timeout;

use crate::api::{self, Delivery, Endpoints, Frame, malformed};
use crate::disk::Ticket;
use crate::limits;
use crate::node::Node;

/// A request up to this size is read without drawing on the budget for large ones.
const SMALL_REQUEST_BYTES: usize = 64 << 10;
/// Beyond either of these, unsent replies stop the connection from being read.
const UNSENT_REPLIES: usize = 256;
const UNSENT_BYTES: usize = 1 << 20;

struct Outgoing<'a> {
    frame: Frame,
    after: Option<Ticket>,
    _room: Option<SemaphorePermit<'a>>,
}

pub(crate) async fn serve(node: &Node, mut stream: TcpStream, large_requests: &Semaphore) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let endpoints = Endpoints { local: stream.local_addr()?, peer: stream.peer_addr()? };
    let (reader, mut writer) = stream.split();
    let unsent = &Semaphore::new(UNSENT_BYTES);
    let (replies, mut outgoing) = mpsc::channel(UNSENT_REPLIES);

    let receive = async move {
        let mut reader = BufReader::new(reader);
        while let Some((request, budget)) = read_request(&mut reader, large_requests).await? {
            let (frame, delivery) = api::answer(node, endpoints, request).await?;
            drop(budget);
            let after = match delivery {
                Delivery::Now => None,
                Delivery::OnceDurable => node.disk.as_ref().map(|disk| disk.ticket()),
                Delivery::Never => continue,
                Delivery::HangUp => break,
            };
            let _room = unsent.acquire_many(frame.len().min(UNSENT_BYTES) as u32).await.ok();
            if replies.send(Outgoing { frame, after, _room }).await.is_err() {
                break;
            }
        }
        Ok(())
    };
    let send = async move {
        while let Some(reply) = outgoing.recv().await {
            if let (Some(disk), Some(ticket)) = (&node.disk, reply.after) {
                disk.synced(ticket).await.map_err(|error| io::Error::other(error.report()))?;
            }
            timeout(limits::IDLE_TIME, write_frame(&mut writer, reply.frame)).await??;
        }
        Ok(())
    };
    // However receiving ends, the replies that are owed go out first. A failure to send ends both.
    let (received, ()) = tokio::try_join!(async { io::Result::Ok(receive.await) }, send)?;
    received
}

/// The next request, with its share of the budget; `None` once the client has hung up.
async fn read_request<'a>(
    reader: &mut (impl AsyncRead + Unpin),
    large_requests: &'a Semaphore,
) -> io::Result<Option<(Bytes, Option<SemaphorePermit<'a>>)>> {
    let size = match timeout(limits::IDLE_TIME, reader.read_u32()).await? {
        Ok(size) => size as usize,
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        Err(error) => return Err(error),
    };
    if size > limits::REQUEST_BYTES {
        return Err(malformed(format!(
            "a request of {size} bytes is over the limit of {}; is the client speaking TLS or HTTP?",
            limits::REQUEST_BYTES
        )));
    }
    let budget = match size {
        ..=SMALL_REQUEST_BYTES => None,
        _ => large_requests.acquire_many(size as u32).await.ok(),
    };
    let mut request = Vec::with_capacity(size).limit(size);
    let fill = async {
        while request.has_remaining_mut() {
            if reader.read_buf(&mut request).await? == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof));
            }
        }
        Ok(())
    };
    timeout(limits::REQUEST_READ_TIME, fill).await??;
    Ok(Some((request.into_inner().into(), budget)))
}

async fn write_frame(writer: &mut (impl AsyncWrite + Unpin), frame: Frame) -> io::Result<()> {
    let size = (frame.len() as u32).to_be_bytes();
    let pieces = frame.into_pieces();
    let mut slices = vec![IoSlice::new(&size)];
    slices.extend(pieces.iter().map(|piece| IoSlice::new(piece)));
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match writer.write_vectored(rest).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut rest, written),
        }
    }
    Ok(())
}
