//! What a worker does to its process, and asks of it: signals and descriptors.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use pawl::{Config, ErrorKind, TopicPartition, Worker, handler, ops};
use rustix::process::{Pid, Signal, kill_process};
use tokio::runtime::Runtime;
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
#[cfg(target_os = "linux")]
fn sigterm_after_a_run_is_left_to_a_program_that_listened_first() {
    use tokio::signal::unix::{SignalKind, signal};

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
