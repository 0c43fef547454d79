//! What a worker does to its process, and asks of it: signals, descriptors and memory.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use pawl::{Config, ErrorKind, TopicPartition, Worker, handler, ops};
use rustix::process::{Pid, Signal, kill_process};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Barrier;
use tokio::time::timeout;

use crate::forwarder::{Endpoint, Site};

const PATIENCE: Duration = Duration::from_secs(20);

fn unrun_worker() -> Worker {
    let config = Config::builder().brokers("127.0.0.1:1").group("billing").topics(["orders"]);
    Worker::new(config.build().unwrap(), handler::from_fn(async |_| Ok(())))
}

#[tokio::test]
async fn a_handle_fails_once_its_worker_is_dropped_unrun() {
    let worker = unrun_worker();
    let (handle, client) = (worker.handle(), ops::Client::new(worker.handle()));
    let park = || handle.park(TopicPartition::new("orders", 0), 0);
    let ask_everything = async {
        let (already_waiting, ()) = tokio::join!(biased; park(), async { drop(worker) });
        [
            already_waiting.err(),
            park().await.err(),
            handle.status().await.err(),
            handle.pause().await.err(),
            handle.resume().await.err(),
            handle.set_concurrency(1).await.err(),
            handle.set_rate_limit(None).await.err(),
            client.stats(ops::Filter::all()).await.err(),
        ]
    };
    let errors = timeout(PATIENCE, ask_everything).await.expect("a method hangs");
    assert_eq!(errors.map(|error| error.unwrap().kind()), [ErrorKind::Unreachable; 8]);
}

/// Runs the calling test again as a process. That plays `before` and a worker's run, gets SIGTERM, and plays the rest.
fn terminated_after_a_run<F: Future>(before: impl FnOnce() -> F) -> ExitStatus {
    const IS_CHILD: &str = "TEST_IS_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        Runtime::new().unwrap().block_on(async {
            let rest = before();
            let worker = unrun_worker();
            worker.handle().stop();
            worker.run().await.unwrap();
            eprintln!("returned");
            timeout(PATIENCE, rest).await.expect("the signal was swallowed");
        });
        std::process::exit(0);
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(IS_CHILD, "1");
    let mut child = child.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "returned");
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    child.wait().unwrap()
}

#[test]
fn sigterm_ends_the_process_after_run_has_returned() {
    let status = terminated_after_a_run(std::future::pending::<()>);
    assert_eq!(status.signal(), Some(Signal::TERM.as_raw()), "{status}");
}

#[test]
fn sigterm_after_a_run_is_left_to_a_program_that_listened_first() {
    let status = terminated_after_a_run(|| {
        let mut terminate = signal(SignalKind::terminate()).unwrap();
        async move { terminate.recv().await }
    });
    assert!(status.success(), "{status}");
}

/// Forwards 300 records with a concurrency of 300 under `ulimit`, to an endpoint that answers `together` at a time.
fn log_of_forwarding_under(ulimit: &str, together: usize) -> String {
    let site = Site::new("concurrency = 300\nhandler_timeout = '10m'");
    site.produce("order\n".repeat(300));
    let barrier = Arc::new(Barrier::new(together));
    let endpoint = Endpoint::answering_later(move |_| {
        let barrier = barrier.clone();
        async move { _ = barrier.wait().await }
    });
    let forward = site.command(&endpoint.url());
    let mut limited = Command::new("sh");
    limited.args(["-c", &format!(r#"ulimit {ulimit} && exec "$@""#), "sh"]);
    let worker = site.spawn(limited.arg(forward.get_program()).args(forward.get_args()));
    site.wait_for_commit(300);
    let log = worker.stop();
    assert!(!log.contains("Too many open files") && site.entries().is_empty(), "{log}");
    log
}

#[test]
fn forward_raises_a_soft_limit_on_open_files_that_its_calls_would_pass() {
    assert!(!log_of_forwarding_under("-Sn 200", 300).contains("ulimit"));
}

#[test]
fn forward_stays_within_a_hard_limit_on_open_files_and_names_it() {
    assert!(log_of_forwarding_under("-n 200", 10).contains("ulimit -n"));
}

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
