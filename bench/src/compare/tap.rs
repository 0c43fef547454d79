//! Counts the fetches that pass on their way to the broker.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

/// A request starts with its kind.
const FETCH: [u8; 2] = 1_i16.to_be_bytes();

/// It listens until this process ends.
pub struct Tap {
    pub address: SocketAddr,
    fetches: Arc<AtomicU32>,
}

impl Tap {
    pub fn start(broker: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let tap = Self { address: listener.local_addr()?, fetches: Arc::default() };
        let fetches = tap.fetches.clone();
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let fetches = fetches.clone();
                thread::spawn(move || carry(&client, broker, &fetches));
            }
        });
        Ok(tap)
    }

    /// Counts for this long, from now.
    pub fn fetches_a_second(&self, period: Duration) -> f64 {
        let before = self.fetches.load(Relaxed);
        thread::sleep(period);
        f64::from(self.fetches.load(Relaxed) - before) / period.as_secs_f64()
    }
}

fn carry(client: &TcpStream, broker: SocketAddr, fetches: &AtomicU32) -> io::Result<()> {
    let broker = &TcpStream::connect(broker)?;
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut &*broker, &mut &*client);
            client.shutdown(Shutdown::Both)
        });
        // This ends with an error when the client goes.
        let _ = pass_requests(client, broker, fetches);
        broker.shutdown(Shutdown::Both)
    })
}

fn pass_requests(mut client: &TcpStream, mut broker: &TcpStream, fetches: &AtomicU32) -> io::Result<()> {
    loop {
        let mut size = [0; 4];
        client.read_exact(&mut size)?;
        let mut request = vec![0; u32::from_be_bytes(size) as usize];
        client.read_exact(&mut request)?;
        if request.starts_with(&FETCH) {
            fetches.fetch_add(1, Relaxed);
        }
        broker.write_all(&[&size, &*request].concat())?;
    }
}
