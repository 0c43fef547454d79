//! A worker's peak memory, which only Linux tells.
#![cfg(target_os = "linux")]

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use rustix::process::Pid;

use crate::forwarder::{Endpoint, Site};

#[test]
fn a_huge_admin_request_takes_a_small_multiple_of_its_size() {
    const SIZE: usize = 60 << 20;
    let (site, endpoint) =
        (Site::new("http = { listen = '127.0.0.1:0', token = 't' }"), Endpoint::refusing());
    site.produce("order");
    let worker = site.forward(&endpoint);
    site.wait_for_commit(1);
    let address = worker.log().split_once("url=http://").unwrap().1.split('/').next().unwrap().to_owned();
    let exchange = |stream: &mut dyn ReadWrite, head: &str, request: &str| {
        let mut answer = String::new();
        stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(request.as_bytes())).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.contains(r#""kind":"config""#) && answer.len() < 2000, "{answer:.2000}");
    };
    for (start, filling, end) in [
        (r#"{"op":"find","ids":["#, "0,", "0]}\n"),
        (r#"{"op":"list","filter":{""#, "x", "\":0}}\n"),
        (r#"{"op":"list","filter":{"error":""#, "x", "\"}}\n"),
        (r#"{"op":"park","partition":0,"offset":0,"topic":""#, "x", "\"}\n"),
    ] {
        let request = [start, &filling.repeat(SIZE / filling.len()), end].concat();
        let head = "POST /api HTTP/1.0\r\nAuthorization: Bearer t\r\nContent-Length:";
        let head = format!("{head} {}\r\n\r\n", request.len());
        exchange(&mut UnixStream::connect(site.store().join("admin.sock")).unwrap(), "", &request);
        exchange(&mut TcpStream::connect(&address).unwrap(), &head, &request);
        let peak = peak_memory(worker.pid());
        assert!(peak < 6 * SIZE, "{start}: {} MiB", peak >> 20);
    }
}

trait ReadWrite: Read + Write {}

impl<T: Read + Write> ReadWrite for T {}

fn peak_memory(process: Pid) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.as_raw_nonzero())).unwrap();
    let kibibytes = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    kibibytes.parse::<usize>().unwrap() << 10
}
