//! A worker whose store is full, damaged, older or newer.

mod migration;
mod salvage;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pawl_tests::wait_for;
use serde_json::Value;

use crate::forwarder::{Endpoint, Site};
use crate::support::{Outcome, pawl};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples");
const ADOPTING: &str =
    "ordering = 'strict-key'\ndead_letters.single_worker = true\ndead_letters.adopt = true";

fn dlq(site: &Site, command: &[&str]) -> Outcome {
    pawl(&[&["dlq"], command, &["--store", site.store().to_str().unwrap()]].concat())
}

fn parked_offsets(site: &Site) -> Vec<i64> {
    site.entries().iter().map(|entry| entry["offset"].as_i64().unwrap()).collect()
}

#[test]
fn a_full_store_stops_the_commit_at_that_record_until_there_is_room() {
    let (site, endpoint) =
        (Site::new("ordering = 'partition'\ndead_letters.max_bytes = '1MiB'"), Endpoint::refusing());
    site.produce(format!("{}\n", "x".repeat(400_000)).repeat(5));
    let worker = site.forward(&endpoint);
    worker.wait_to_log("the dead-letter store is full, so the commit stops at this record");
    site.wait_for_commit(3);
    assert!(worker.log().contains("record=orders:0:3:"));
    let log = worker.log();
    let line = log.lines().find(|line| line.contains("store is full")).unwrap();
    assert!(line.contains(site.store().to_str().unwrap()), "{line}");
    #[cfg(target_os = "linux")]
    wait_for_rest(&worker);
    assert_eq!((site.committed(), parked_offsets(&site), endpoint.posts().len()), (3, vec![0, 1, 2], 4));

    dlq(&site, &["discard", "--all", "--yes"]).ok();
    site.wait_for_commit(5);
    worker.stop();
    assert_eq!((parked_offsets(&site), endpoint.posts().len()), (vec![3, 4], 5));
}

#[test]
fn a_full_disk_ends_the_worker_and_loses_nothing() {
    let endpoint = Endpoint::refusing();
    for blocks in [1, 700, 2048, 5001] {
        let site = Site::new("ordering = 'partition'");
        site.produce(format!("{}\n", "x".repeat(30_000)).repeat(100));
        let forward = site.command(&endpoint.url());
        let mut limited = Command::new("sh");
        // The log goes through `cat`, which has no limit.
        let script =
            format!(r#"{{ (trap '' XFSZ; ulimit -f {blocks}; exec "$@"); echo "exit $?"; }} 2>&1 | cat >&2"#);
        limited.args(["-c", &script, "sh"]).arg(forward.get_program()).args(forward.get_args());
        let limited = site.spawn(&mut limited);
        assert_eq!(limited.wait(), 0);
        let log = limited.log();
        assert!(log.ends_with("check its disk for space and faults, and start again\nexit 1\n"), "{log}");
        assert!(!log.contains("panicked"), "{log}");
        assert!(log.contains(": File too large") && !log.contains("Os {"), "not in plain words: {log}");
        let (committed, parked) = (site.committed(), parked_offsets(&site));
        assert!(committed < 100 && (0..committed).all(|offset| parked.contains(&offset)));

        let worker = site.forward(&endpoint);
        site.wait_for_commit(100);
        worker.stop();
        assert_eq!(parked_offsets(&site), Vec::from_iter(0..100));
    }
}

#[test]
fn a_newer_or_damaged_store_is_refused_and_left_untouched() {
    type Damage = fn(&mut BTreeMap<PathBuf, Vec<u8>>);
    let damages: [(Damage, &str); 6] = [
        (|files| _ = files.insert("store.json".into(), br#"{"format": 3}"#.into()), "it has format 3"),
        (|files| _ = files.insert("store.json".into(), b"{".into()), "store.json is damaged"),
        (|files| _ = files.remove(Path::new("store.json")), "store.json is damaged"),
        (|files| files.retain(|name, _| !name.ends_with("seal")), "it is damaged"),
        (|files| files.retain(|name, _| !name.iter().any(|part| part == "tables")), "it is damaged"),
        (|files| log_of(files).truncate(500), "it is damaged"),
    ];
    let of_one_format: [(u32, (Damage, &str)); 3] = [
        (1, (|files| flip_a_bit(log_of(files)), "it is damaged")),
        (2, (|files| _ = files.remove(Path::new("current")), "it is damaged")),
        (2, (|files| _ = files.insert("current".into(), b"index-7".into()), "it is damaged")),
    ];
    let of_both = damages.into_iter().flat_map(|damage| [(1, damage), (2, damage)]);
    let endpoint = Endpoint::refusing();
    for (format, (damage, message)) in of_both.chain(of_one_format) {
        let (site, mut before) = (Site::new("dead_letters.adopt = true"), sample(format));
        damage(&mut before);
        write(&site.store(), &before);
        for outcome in [Outcome::of(&mut site.command(&endpoint.url()), b""), dlq(&site, &["list"])] {
            let error = outcome.stderr.lines().last().unwrap_or_default();
            assert!(outcome.code == Some(1) && error.contains(message), "{outcome:?}");
        }
        assert!(read(&site.store()) == before, "{message}");
    }
}

#[test]
fn the_sample_of_format_1_is_read_and_replayed_in_order() {
    read_and_replay(1);
}

#[test]
fn the_sample_of_format_2_is_read_and_replayed_in_order() {
    read_and_replay(2);
}

#[test]
fn the_sample_of_a_tenants_backlog_is_read_and_drains_in_order() {
    let site = Site::new(ADOPTING);
    write(&site.store(), &read(&Path::new(SAMPLES).join("store-format-2-deferred")));
    assert_eq!(dlq(&site, &["export", "--tenant", "acme", "--state", "deferred"]).json().len(), 3);
    let endpoint = Endpoint::start(|_| ());
    let _worker = site.forward(&endpoint);
    wait_for("the backlog", || (endpoint.posts().len() == 3).then_some(()));
    let bodies = Vec::from_iter(endpoint.posts().into_iter().map(|post| post.body));
    assert_eq!(bodies, ["corrected", "behind it", ""]);
}

/// Both samples hold the same entries.
fn read_and_replay(format: u32) {
    let site = Site::new(ADOPTING);
    write(&site.store(), &sample(format));
    let expected = fs::read_to_string(Path::new(SAMPLES).join("store-format-1.jsonl")).unwrap();
    let letters = dlq(&site, &["export"]).json();
    assert_eq!(letters.len(), expected.lines().count());
    for (letter, expected) in letters.iter().zip(expected.lines()) {
        let expected: BTreeMap<String, Value> = serde_json::from_str(expected).unwrap();
        expected.iter().for_each(|(field, value)| assert_eq!(&letter[field], value, "{field}"));
    }

    dlq(&site, &["replay", "--all"]).ok();
    let endpoint = Endpoint::start(|_| ());
    let _worker = site.forward(&endpoint);
    wait_for("the replays", || (endpoint.posts().len() == letters.len()).then_some(()));
    let of_one_key = endpoint.posts().into_iter().filter(|post| post.header("pawl-key") == Some("ada"));
    assert_eq!(Vec::from_iter(of_one_key.map(|post| post.body)), ["corrected", "behind it", ""]);
}

/// Waits until no thread of the worker has been runnable for a while, which never happens to one that spins.
#[cfg(target_os = "linux")]
fn wait_for_rest(worker: &pawl_tests::Host) {
    let is_asleep = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| !stat.contains(") R "))
    };
    let mut looks = 0;
    wait_for("the worker to rest", || {
        let mut threads =
            fs::read_dir(format!("/proc/{}/task", worker.pid().as_raw_nonzero())).unwrap().flatten();
        looks = if threads.all(is_asleep) { looks + 1 } else { 0 };
        (looks == 5).then_some(())
    });
}

/// In the newest copy of one record.
fn flip_a_bit(log: &mut [u8]) {
    log[log.windows(9).rposition(|bytes| bytes == b"behind it").unwrap()] ^= 1;
}

fn log_of(files: &mut BTreeMap<PathBuf, Vec<u8>>) -> &mut Vec<u8> {
    files.iter_mut().find(|(name, _)| name.ends_with("tables/db")).unwrap().1
}

fn sample(format: u32) -> BTreeMap<PathBuf, Vec<u8>> {
    read(&Path::new(SAMPLES).join(format!("store-format-{format}")))
}

fn read(store: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut files, mut directories) = (BTreeMap::new(), vec![store.to_owned()]);
    while let Some(directory) = directories.pop() {
        for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                directories.push(path);
            } else {
                files.insert(path.strip_prefix(store).unwrap().into(), fs::read(&path).unwrap());
            }
        }
    }
    files
}

fn write(store: &Path, files: &BTreeMap<PathBuf, Vec<u8>>) {
    for (name, bytes) in files {
        fs::create_dir_all(store.join(name).parent().unwrap()).unwrap();
        fs::write(store.join(name), bytes).unwrap();
    }
}
