//! Connections to an endpoint or a webhook that die, or never open.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use pawl_tests::wait_for;

use crate::forwarder::{Endpoint, Site};

/// A connection whose first request has been read.
fn accept_request(listener: &TcpListener) -> TcpStream {
    listener.set_nonblocking(true).unwrap();
    let (stream, _) = wait_for("a connection", || listener.accept().ok());
    stream.set_nonblocking(false).unwrap();
    let mut reader = BufReader::new(&stream);
    let head = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let length = head.filter_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.last().unwrap()];
    reader.read_exact(&mut body).unwrap();
    stream
}

/// Answers, and resets the connection when it is next used, as a firewall does that has forgotten it.
fn answer_and_forget(mut stream: TcpStream) {
    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
    // To close it with bytes unread is to reset it.
    thread::spawn(move || stream.peek(&mut [0]));
}

#[test]
fn a_dead_pooled_connection_costs_no_attempt() {
    let site = Site::new("concurrency = 32\nretry.attempts = 1\nhandler_timeout = '10m'");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    site.produce("burst\n".repeat(32));
    let worker = site.spawn(&mut site.command(&url));
    let burst = Vec::from_iter((0..32).map(|_| accept_request(&listener)));
    burst.into_iter().for_each(answer_and_forget);
    site.wait_for_commit(32);

    site.kafka.pipe("later\n".repeat(7), "produce orders --key ada").ok();
    let endpoint = thread::spawn(move || (0..7).for_each(|_| answer_and_forget(accept_request(&listener))));
    site.wait_for_commit(39);
    worker.stop();
    assert_eq!(site.entries().len(), 0);
    endpoint.join().unwrap();
}

#[test]
fn a_dead_pooled_connection_fails_no_call_of_the_webhook() {
    let (webhook, endpoint) = (TcpListener::bind("127.0.0.1:0").unwrap(), Endpoint::refusing());
    let site = Site::new(&format!("notify.url = 'http://{}/'", webhook.local_addr().unwrap()));
    let worker = site.forward(&endpoint);
    for _ in 0..2 {
        site.produce("order");
        answer_and_forget(accept_request(&webhook));
    }
    assert!(!worker.stop().contains("the webhook failed"));
}

#[test]
fn a_connection_that_never_opens_is_given_up_before_the_call_times_out() {
    let site = Site::new("handler_timeout = '10m'");
    // The kernel accepts for it, and then nobody answers the TLS handshake.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    site.produce("order");
    let worker = site.spawn(&mut site.command(&format!("https://{}/", silent.local_addr().unwrap())));
    worker.wait_to_log("cannot connect to the endpoint");
}
