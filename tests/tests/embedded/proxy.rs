//! The proxy that other tests rely on to break the network.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use pawl_tests::{Act, Input, Kafka, Proxy, Scenario, wait_for};

const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn a_delay_holds_bytes_back_in_both_directions_and_keeps_them_whole() {
    let (proxy, upstream) = start();
    let (mut client, mut server) = connect(&proxy, &upstream);
    proxy.delay(Duration::from_millis(100));
    let began = Instant::now();
    exchange(&mut client, &mut server);
    assert!(began.elapsed() >= Duration::from_millis(100));

    // More than the proxy holds at once.
    let sent = b"0123456789abcde".repeat(3 << 20);
    let mut received = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| client.write_all(&sent).and_then(|()| client.shutdown(Shutdown::Write)).unwrap());
        server.read_to_end(&mut received).unwrap();
    });
    assert!(received == sent);
}

#[test]
fn under_a_delay_many_bytes_are_in_flight_but_not_without_bound() {
    let (proxy, upstream) = start();
    let (mut client, _server) = connect(&proxy, &upstream);
    proxy.delay(10 * PATIENCE);
    client.set_write_timeout(Some(PATIENCE)).unwrap();
    client.write_all(&vec![0; 15 << 20]).unwrap();
    client.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
    assert_eq!(client.write_all(&vec![0; 100 << 20]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_reset_reaches_both_ends_and_spares_new_connections() {
    let (proxy, upstream) = start();
    let (client, server) = connect(&proxy, &upstream);
    proxy.reset();
    for end in [client, server] {
        assert_eq!(read(&end), Err(ErrorKind::ConnectionReset));
    }
    connect(&proxy, &upstream);
    assert_eq!(proxy.connections(), 2);
}

#[test]
fn refusing_closes_open_and_new_connections_while_it_is_on() {
    let (proxy, upstream) = start();
    let (client, server) = connect(&proxy, &upstream);
    proxy.refuse(true);
    for end in [client, server, TcpStream::connect(proxy.address()).unwrap()] {
        assert_eq!(read(&end), Ok(0));
    }
    proxy.refuse(false);
    connect(&proxy, &upstream);
}

#[test]
fn a_silent_connection_passes_on_neither_bytes_nor_its_end_and_new_ones_work() {
    let (proxy, upstream) = start();
    let (mut client, server) = connect(&proxy, &upstream);
    proxy.silence();
    client.write_all(&vec![0; 50 << 20]).unwrap();
    drop(client);
    connect(&proxy, &upstream);
    assert_silent(&server);
}

#[test]
fn a_black_hole_swallows_new_connections_too_and_never_gives_them_back() {
    let (proxy, upstream) = start();
    let (mut client, server) = connect(&proxy, &upstream);
    proxy.blackhole(true);
    let mut swallowed = TcpStream::connect(proxy.address()).unwrap();
    wait_for("the second connection", || (proxy.connections() == 2).then_some(()));
    proxy.blackhole(false);
    client.write_all(b"x").unwrap();
    swallowed.write_all(b"x").unwrap();
    connect(&proxy, &upstream);
    assert_silent(&server);
    assert_silent(&swallowed);
}

#[test]
fn a_worker_reaches_a_proxied_broker_through_the_proxy() {
    let (kafka, proxy) = Kafka::proxied();
    let s = Scenario::new(kafka, 1);
    s.produce([Input::new(Act::Pass)]);
    let before = proxy.connections();
    // Even one that starts from the broker's own address is sent there.
    s.worker("a").set("brokers", s.broker().bootstrap()).start();
    s.wait_for_the_end();
    assert!(proxy.connections() > before);
}

fn start() -> (Proxy, TcpListener) {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    (Proxy::start(upstream.local_addr().unwrap()), upstream)
}

/// Both ends of a new connection, which has been seen to work.
fn connect(proxy: &Proxy, upstream: &TcpListener) -> (TcpStream, TcpStream) {
    let mut client = TcpStream::connect(proxy.address()).unwrap();
    let (mut server, _) = upstream.accept().unwrap();
    exchange(&mut client, &mut server);
    (client, server)
}

fn exchange(client: &mut TcpStream, server: &mut TcpStream) {
    client.write_all(b"?").unwrap();
    assert_eq!(read(server), Ok(1));
    server.write_all(b"!").unwrap();
    assert_eq!(read(client), Ok(1));
}

fn read(stream: &TcpStream) -> Result<usize, ErrorKind> {
    read_within(stream, PATIENCE).map_err(|error| error.kind())
}

fn assert_silent(stream: &TcpStream) {
    assert_eq!(read_within(stream, Duration::from_millis(100)).unwrap_err().kind(), ErrorKind::WouldBlock);
}

fn read_within(mut stream: &TcpStream, time: Duration) -> io::Result<usize> {
    stream.set_read_timeout(Some(time))?;
    stream.read(&mut [0])
}
