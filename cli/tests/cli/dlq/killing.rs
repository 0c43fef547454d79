//! Background and command-line replays together, and a SIGKILL midway.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use pawl_tests::wait_for;

use super::numbered;
use crate::forwarder::Site;
use crate::support::command;

const RECORDS: usize = 300;

/// What the downstream has seen. It never accepts a tenth of the records.
#[derive(Default)]
struct Downstream {
    /// How many records it accepts for now.
    room: usize,
    calls: usize,
    /// By the worker's run and the record.
    running: BTreeSet<(u8, usize)>,
    overlaps: Vec<usize>,
    accepted: BTreeSet<usize>,
}

async fn take(State(seen): State<Arc<Mutex<Downstream>>>, Path(run): Path<u8>, value: String) -> StatusCode {
    let n: usize = value.parse().unwrap();
    if let mut seen = seen.lock().unwrap()
        && !seen.running.insert((run, n))
    {
        seen.overlaps.push(n);
    }
    // A call takes time, so that a second one has the chance to overlap with it.
    tokio::time::sleep(Duration::from_millis(20)).await;
    let mut seen = seen.lock().unwrap();
    seen.running.remove(&(run, n));
    seen.calls += 1;
    if n.is_multiple_of(10) || seen.accepted.len() >= seen.room {
        return StatusCode::SERVICE_UNAVAILABLE;
    }
    seen.accepted.insert(n);
    StatusCode::OK
}

#[test]
fn no_entry_runs_twice_at_once_and_only_those_that_succeed_leave() {
    // With no lanes, only the store stands between two replays of one entry.
    let site = Site::new(
        "ordering = 'none'\nretry.attempts = 1\nbreaker.enabled = false\n\
         replay = { attempts = 10000, initial = '100ms', max = '100ms' }\n\
         [kafka]\n'session.timeout.ms' = 1000\n'heartbeat.interval.ms' = 100",
    );
    site.produce(numbered(RECORDS, |n| n.to_string()));
    let (runtime, downstream) =
        (tokio::runtime::Runtime::new().unwrap(), Arc::<Mutex<Downstream>>::default());
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    let app = axum::Router::new().route("/{run}", axum::routing::post(take)).with_state(downstream.clone());
    runtime.spawn(async { axum::serve(listener, app).await });

    let seen = || downstream.lock().unwrap();
    let start = |run: u8| site.spawn(&mut site.command(&format!("http://{address}/{run}")));
    let stored =
        || BTreeSet::from_iter(site.entries().iter().map(|entry| entry["offset"].as_u64().unwrap() as usize));
    let replay = || {
        let mut replay = command(&["dlq", "replay", "--all", "--store"]);
        replay.arg(site.store()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };

    let worker = start(1);
    site.wait_for_commit(RECORDS as i64);
    let (replays, calls) = ([replay(), replay()], seen().calls);
    wait_for("replays", || (seen().calls > calls + RECORDS / 2).then_some(()));
    seen().room = RECORDS / 3;
    wait_for("successes", || (seen().accepted.len() > RECORDS / 6).then_some(()));
    drop(worker);
    replays.into_iter().for_each(|mut replay| drop(replay.wait()));
    assert!(site.store().join("admin.sock").exists(), "the kill leaves a stale socket");
    assert_eq!(&stored() | &seen().accepted, BTreeSet::from_iter(0..RECORDS));

    seen().room = RECORDS;
    let worker = start(2);
    worker.wait_to_log("assigned");
    assert_eq!(replay().wait().unwrap().code(), Some(1));
    let hopeless = BTreeSet::from_iter((0..RECORDS).step_by(10));
    wait_for("the rest to succeed", || (stored() == hopeless).then_some(()));
    let seen = seen();
    assert_eq!((seen.accepted.len(), &seen.overlaps[..]), (RECORDS - hopeless.len(), &[][..]));
}
