//! What the fuzz targets and the seeded property tests feed with bytes. A panic here is a fault.

use std::fs;
use std::future::ready;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::Config;
use crate::api::{self, Endpoints};
use crate::disk::Disk;
use crate::log::{Batch, Header, Limit, Log, Place};
use crate::node::Node;
use crate::settings::Settings;

/// Serves requests, each behind a two-byte length, on a broker that has the topic `t`.
/// Returns the replies that were ready at once.
pub fn requests(mut input: &[u8]) -> Vec<Option<Vec<u8>>> {
    let node = Node::open(Config::default()).unwrap();
    node.store.lock().create_topic("t", 2, Settings::new([]).unwrap()).unwrap();
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 9092));
    let endpoints = Endpoints { local: address, peer: address };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();

    let mut replies = Vec::new();
    while let Some((size, rest)) = input.split_first_chunk() {
        let (request, rest) = rest.split_at(rest.len().min(u16::from_be_bytes(*size).into()));
        input = rest;
        replies.push(runtime.block_on(async {
            tokio::select! {
                biased;
                answer = api::answer(&node, endpoints, Bytes::copy_from_slice(request)) => {
                    answer.ok().map(|(frame, _)| frame.into_pieces().concat())
                }
                () = ready(()) => None,
            }
        }));
    }
    node.groups.lock().expire(Instant::now() + Duration::from_secs(3600));
    replies
}

/// Recovers a log whose only segment is `input`, in a scratch directory, and checks what it then serves.
pub fn segment(input: &[u8], scratch: &Path) {
    let disk = Arc::new(Disk::open(scratch).unwrap());
    let directory = Place { path: disk.root().join("log"), disk };
    // The checksum would hide everything behind it from a fuzzer, so the input is also tried with a right one.
    let resealed = reseal(input);
    for segment in [input].into_iter().chain(resealed.as_deref()) {
        directory.disk.remove(&directory.path).unwrap();
        fs::create_dir(&directory.path).unwrap();
        fs::write(directory.path.join(format!("{:020}.log", 0)), segment).unwrap();
        let mut log = Log::new(Some(directory.clone()));
        log.recover().unwrap();

        let served = log.read(0, Limit { bytes: segment.len(), at_least_one: true }).unwrap().concat();
        assert!(segment.starts_with(&served) && served.len() as u64 == log.size());
        let _ = log.find_time(0);
    }

    if let Some(Ok(batch)) = resealed.map(|bytes| Batch::admit(bytes.into(), &Settings::new([]).unwrap(), 0))
    {
        let odd = batch.retain(|record| record.offset % 2 == 1).unwrap();
        assert_eq!(odd.header.count, batch.header.count / 2);
        Batch::parse(odd.bytes).unwrap().for_each_record(|record| assert_eq!(record.offset % 2, 1)).unwrap();
    }
}

/// The input as one batch, with the right length, format and checksum.
fn reseal(input: &[u8]) -> Option<Vec<u8>> {
    let checksum = crc32c::crc32c(input.get(21..).filter(|_| input.len() >= Header::BYTES)?);
    let length = input.len() as u32 - 12;
    Some(
        [&input[..8], &length.to_be_bytes(), &input[12..16], &[2], &checksum.to_be_bytes(), &input[21..]]
            .concat(),
    )
}
