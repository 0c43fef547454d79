//! A trace of a worker's system calls. SIGKILL cannot show whether its store would survive a power cut.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::process::Command;

use pawl_tests::{Act, Input, Kafka, Scenario, wait_for};

const MARK_BYTES: usize = 16;
const OFFSET_COMMIT: [u8; 2] = [0, 8];
const RECORDS: &[u8] = b"/store/records/0000000001";
const DIRECTORY: &[u8] = b"/store/records";
const INDEX: &[u8] = b"/store/index-1/tables/db";

#[test]
fn a_small_record_is_synced_before_the_commit_that_passes_it() {
    check(5, 1);
}

#[test]
fn a_900_kib_record_is_synced_before_the_commit_that_passes_it() {
    check(2, 900);
}

fn check(records: usize, kib: usize) {
    let calls = trace(records, kib);
    for record in 0..records {
        assert_eq!(unsynced_at_commit(&calls, record, kib), 0, "KiB of record {record}");
    }
    // Each of the three syncs is needed.
    for file in [RECORDS, DIRECTORY, INDEX] {
        let others = Vec::from_iter(
            calls.iter().filter(|call| !(call.is_sync() && call.file.ends_with(file))).cloned(),
        );
        assert_eq!(unsynced_at_commit(&others, 0, kib), kib);
    }
}

/// Parks the records one by one, so that each has a commit of its own.
fn trace(records: usize, kib: usize) -> Vec<Call> {
    let s = Scenario::new(Kafka::embedded(), 1);
    let path = s.directory().join("trace");
    let worker = s.worker("a").set("commit.every", 1).spawn_with(|program| {
        let mut strace = Command::new("strace");
        strace.args(["-D", "-f", "-y", "-xx", "-s", "2000000"]);
        strace.args(["-e", "trace=pwrite64,write,fsync,fdatasync,sendmsg"]);
        // A commit that did not wait for a sync would now overtake it.
        strace.args(["-e", "inject=fdatasync:delay_enter=100000", "-o"]).arg(&path).arg(program);
        strace
    });
    for record in 0..records {
        let value = Vec::from_iter((0..kib).flat_map(|part| mark(record, part).repeat(1024 / MARK_BYTES)));
        s.produce([Input::new(Act::Permanent).padding(&value)]);
        s.wait_for_commit(0, |commit| commit.offset > record as i64);
    }
    let pid = worker.pid().as_raw_nonzero().to_string();
    worker.stop();
    let is_end = |line: &str| line.split_whitespace().take(2).eq([&pid, "+++"]);
    parse(&wait_for("the trace's end", || {
        fs::read_to_string(&path).ok().filter(|text| text.lines().any(is_end))
    }))
}

/// Each KiB of each record repeats its own mark.
fn mark(record: usize, part: usize) -> Vec<u8> {
    format!("<{record:06}:{part:07}>").into()
}

/// How many KiB of a record were not durable when the commit past it was first sent. That takes its write and a sync,
/// a sync of the new file's name, and only then a write of the index and a sync of that.
fn unsynced_at_commit(calls: &[Call], record: usize, kib: usize) -> usize {
    let position = [&0_i32.to_be_bytes()[..], &(record as i64 + 1).to_be_bytes()].concat();
    let is_commit = |call: &&Call| {
        call.name == "sendmsg"
            && call.data.get(4..6) == Some(&OFFSET_COMMIT)
            && call.data.windows(position.len()).any(|bytes| bytes == position)
    };
    let commit = calls.iter().find(is_commit).expect("the commit is in the trace");
    let next = |after: usize, file: &[u8], is_sync: bool| {
        calls.iter().find(|call| call.start > after && call.file.ends_with(file) && call.is_sync() == is_sync)
    };
    let writes = || calls.iter().filter(|call| call.file.ends_with(RECORDS) && !call.is_sync());
    let durable_at = |write: &Call| {
        let (synced, named) = (next(write.end, RECORDS, true)?, next(writes().next()?.end, DIRECTORY, true)?);
        let indexed = next(synced.end.max(named.end), INDEX, false)?;
        Some(next(indexed.end, INDEX, true)?.end)
    };
    let writes = writes().filter(|write| durable_at(write).is_some_and(|at| at < commit.start));
    let synced: HashSet<_> =
        writes.flat_map(|write| write.data.windows(MARK_BYTES)).filter(|bytes| bytes[0] == b'<').collect();
    (0..kib).filter(|&part| !synced.contains(&mark(record, part)[..])).count()
}

/// A system call that succeeded. `start` and `end` are lines of the trace.
#[derive(Clone)]
struct Call {
    name: String,
    file: Vec<u8>,
    data: Vec<u8>,
    start: usize,
    end: usize,
}

impl Call {
    fn is_sync(&self) -> bool {
        self.name.ends_with("sync")
    }
}

/// A call takes two lines if another thread's came between its start and its end.
fn parse(trace: &str) -> Vec<Call> {
    let (mut calls, mut unfinished) = (Vec::new(), HashMap::new());
    for (number, line) in trace.lines().enumerate() {
        let (thread, text) = line.split_once(' ').unwrap();
        if let Some((name, arguments)) = text.split_once('(').filter(|_| !text.contains("resumed>")) {
            let file = unescape(arguments.split(['<', '>']).nth(1).unwrap_or_default());
            let data = arguments.split('"').skip(1).step_by(2).flat_map(unescape).collect();
            unfinished.insert(thread, Call { name: name.trim().into(), file, data, start: number, end: 0 });
        }
        if let Some((_, result)) = text.rsplit_once(" = ") {
            let call = unfinished.remove(thread).filter(|_| result.starts_with(|c: char| c.is_ascii_digit()));
            calls.extend(call.map(|call| Call { end: number, ..call }));
        }
    }
    calls.sort_by_key(|call| call.start);
    calls
}

fn unescape(text: &str) -> Vec<u8> {
    text.split("\\x").filter_map(|byte| u8::from_str_radix(byte, 16).ok()).collect()
}
