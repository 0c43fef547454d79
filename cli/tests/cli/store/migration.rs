//! A worker moves a store of format 1 to format 2.

use std::fs;
use std::time::Instant;

use pawl_tests::{Host, wait_for};
use rustix::process::Signal;

use super::{ADOPTING, dlq, read, sample, write};
use crate::forwarder::{Endpoint, Site};

const BEGUN: &str = "moving the dead-letter store";
const ENDED: &str = "the dead-letter store has format 2";

/// A site whose store has format 1 and so many entries beside the sample's, and its export.
fn with_old_store(entries: usize, value_bytes: usize) -> (Site, String) {
    let (source, endpoint) = (Site::new(""), Endpoint::refusing());
    source.produce(String::from_iter((0..entries).map(|n| format!("{n:0value_bytes$}\n"))));
    let worker = source.forward(&endpoint);
    source.wait_for_commit(entries as i64);
    worker.stop();
    fs::write(source.path("letters"), dlq(&source, &["export"]).ok()).unwrap();

    let site = Site::new(ADOPTING);
    write(&site.store(), &sample(1));
    // No entry is then due, so a worker changes none.
    dlq(&site, &["discard", "--state", "waiting", "--yes"]).ok();
    dlq(&site, &["import", source.path("letters").to_str().unwrap()]).ok();
    let export = dlq(&site, &["export"]).ok();
    (site, export)
}

fn format_of(site: &Site) -> u64 {
    let manifest: serde_json::Value =
        serde_json::from_slice(&fs::read(site.store().join("store.json")).unwrap()).unwrap();
    manifest["format"].as_u64().unwrap()
}

fn start(site: &Site, endpoint: &Endpoint) -> Host {
    _ = fs::remove_file(site.path("worker.log"));
    let worker = site.forward(endpoint);
    worker.wait_to_log(BEGUN);
    worker
}

#[test]
fn a_command_leaves_the_format_as_it_is_and_a_worker_moves_it_on() {
    let (site, export) = with_old_store(10, 10_000);
    dlq(&site, &["erase", "--all", "--yes"]).fails(2, "format 1 cannot erase");
    assert_eq!(format_of(&site), 1);

    let worker = start(&site, &Endpoint::refusing());
    worker.wait_to_log(ENDED);
    worker.stop();
    assert_eq!((format_of(&site), site.store().join("tables").exists()), (2, false));
    assert_eq!(dlq(&site, &["export"]).ok(), export);
}

#[test]
fn a_kill_at_50_random_points_of_a_migration_loses_nothing() {
    let ((site, export), endpoint) = (with_old_store(300, 5000), Endpoint::refusing());
    let old = read(&site.store());
    let worker = start(&site, &endpoint);
    let began = Instant::now();
    worker.wait_to_log(ENDED);
    let mut took = began.elapsed();
    worker.stop();

    let mut cut_short = 0;
    while cut_short < 50 {
        if format_of(&site) == 2 {
            fs::remove_dir_all(site.store()).unwrap();
            write(&site.store(), &old);
        }
        let worker = start(&site, &endpoint);
        // This waits for nothing: it picks the point.
        std::thread::sleep(took.mul_f64(fastrand::f64()));
        worker.signal(Signal::KILL);
        wait_for("the worker to die", || worker.exit_code());
        if worker.log().contains(ENDED) {
            took = took.mul_f64(0.9);
        } else {
            cut_short += 1;
        }
        assert!(dlq(&site, &["export"]).ok() == export, "kill {cut_short} left format {}", format_of(&site));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_disk_with_no_room_for_the_move_leaves_a_worker_that_runs_on_format_1() {
    let ((site, export), endpoint) = (with_old_store(10, 10_000), Endpoint::start(|_| ()));
    // Whatever is written to this device finds the disk full.
    let full = site.store().join("current.new");
    std::os::unix::fs::symlink("/dev/full", &full).unwrap();
    let worker = site.forward(&endpoint);
    worker.wait_to_log("stays in format 1");
    assert!(worker.log().contains("No space left on device"));

    site.produce("a new record");
    site.wait_for_commit(1);
    worker.stop();
    assert_eq!((format_of(&site), site.store().join("index-1").exists()), (1, false));
    assert_eq!(dlq(&site, &["export"]).ok(), export);

    fs::remove_file(full).unwrap();
    start(&site, &endpoint).wait_to_log(ENDED);
}
