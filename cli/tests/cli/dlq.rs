//! `pawl dlq`, on one worker.

mod choosing;
mod erasing;
mod killing;
mod transfer;

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::atomic::Ordering;

use jiff::Timestamp;
use pawl_tests::wait_for;
use serde_json::{Value, json};

use crate::service::{Service, column, produce, strict};
use crate::support::{Kafka, pawl};

/// A worker that has parked these many of these lines.
fn parked(lines: impl AsRef<[u8]>, entries: u64) -> (Kafka, Service) {
    let kafka = Kafka::start(1);
    produce(&kafka, lines);
    let service = Service::start(&kafka, strict);
    service.wait_for_entries(entries);
    (kafka, service)
}

fn numbered(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|n| line(n) + "\n").collect()
}

#[test]
fn filters_and_counts_agree_and_are_alike_on_a_running_and_a_stopped_worker() {
    let (_kafka, mut service) = parked("a=bad card 17\nb=fine\na=later\nc=bad card 18\nd=bad Address", 4);
    let cases = [
        ("--all", json!([0, 2, 3, 4])),
        ("--topic orders --partition 0 --since 1h", json!([0, 2, 3, 4])),
        ("--topic other", json!([])),
        ("--partition 1", json!([])),
        ("--key a", json!([0, 2])),
        ("--state held", json!([2])),
        ("--state exhausted --key a", json!([0])),
        ("--error address", json!([4])),
        ("--error 18", json!([3])),
        ("--error #", json!([0, 3])),
        ("--until 1h", json!([])),
        ("--since 2999-01-01T00:00Z", json!([])),
    ];
    let look = |service: &Service| {
        for (filter, offsets) in &cases {
            let listed = service.pawl(&format!("dlq list --json {filter}")).json();
            assert_eq!(column(&listed, "offset"), *offsets, "{filter}");
            assert_eq!(
                service.pawl(&format!("dlq stats --json {filter}")).json()[0]["total"],
                listed.len(),
                "{filter}"
            );
        }
        (service.pawl("dlq list --json").json(), service.pawl("dlq stats").rows())
    };
    let (entries, stats) = look(&service);
    assert_eq!(column(&entries, "state"), json!(["exhausted", "held", "exhausted", "exhausted"]));
    assert_eq!(column(&entries, "attempts"), json!([1, 0, 1, 1]));
    assert_eq!((&entries[0]["error"], &entries[1]["behind"]), (&json!("bad card 17"), &entries[0]["id"]));
    assert_eq!(stats[1], "2 0 0 2 bad card #");
    service.stop();
    assert_eq!(look(&service), (entries, stats));
}

#[test]
fn a_long_list_is_whole_as_json_and_says_that_it_is_cut_as_text() {
    let (_kafka, service) = parked(numbered(1100, |n| format!("{n}=bad")), 1100);
    assert_eq!(column(&service.pawl("dlq list --json").json(), "offset"), Value::from_iter(0..1100));
    let text = service.pawl("dlq list");
    assert!(text.stderr.contains("the first 100"), "{text:?}");
    assert_eq!(text.rows().len(), 101);
}

#[test]
fn no_change_reaches_everything_by_accident() {
    let (_kafka, service) = parked("a=bad\nb=bad", 2);
    service.pawl("dlq replay").fails(2, "--all");
    service.pawl("dlq discard --yes").fails(2, "--all");
    service.pawl("dlq discard --yes --error=").fails(2, "--all");
    service
        .pawl("dlq discard --all")
        .fails(2, "Discard 2 dead letters? This cannot be undone. There is no terminal");
    service.pawl("dlq replay --all --value x").fails(2, "exactly one id");
    service.pawl("dlq replay --all --rate 0").fails(2, "records a second");
    let unknown = format!("dlq discard --yes {} orders:0:9:0123456789abcdef", service.id(0));
    service.pawl(&unknown).fails(1, "no dead letter orders:0:9:");
    let rehearsal = service.pawl("dlq replay --all --dry-run").ok();
    assert!(rehearsal.contains("Would replay 2 dead letters"));
    assert!(rehearsal.contains(&format!("{} would be scheduled", service.id(0))), "{rehearsal}");
    assert_eq!(service.pawl("dlq discard --all --dry-run").ok(), "Would discard 2 dead letters.\n");
    assert_eq!((service.status().dead_letters.exhausted, service.till.started().len()), (2, 2));
}

#[test]
fn record_bytes_and_errors_never_reach_the_terminal_as_control_codes() {
    let value = b"bad \x1b[2J\x07\xc2\x9b\xe2\x80\xae";
    let (_kafka, service) = parked([b"k\x1b]0;\xff=", &value[..], b"\nb=bad\xfe\x00"].concat(), 2);
    for line in [
        "list",
        "list --json",
        "stats",
        "stats --json",
        "show --all",
        "show --all --hex",
        "export",
        "replay --all",
    ] {
        let outcome = service.pawl(&format!("dlq {line}"));
        let printed = outcome.stdout + &outcome.stderr;
        let is_safe = |c: char| c == '\n' || !(c.is_control() || c == '\u{202e}');
        assert!(printed.contains("bad") && printed.chars().all(is_safe), "{line}: {printed:?}");
    }
    assert!(service.pawl(&format!("dlq show {}", service.id(1))).ok().contains("62 61 64 fe 00"));
    assert_eq!(service.pawl(&format!("dlq show --raw {}", service.id(0))).ok().as_bytes(), value);
}

#[test]
fn a_replay_tells_each_outcome_and_fails_if_one_does() {
    let (_kafka, service) = parked("a=bad\na=second\na=third", 3);
    let again = service.pawl("dlq replay --all");
    assert_eq!(again.code, Some(1));
    assert!(again.stdout.starts_with(&format!("{} failed: bad\n", service.id(0))), "{again:?}");
    assert!(
        again.stdout.ends_with("3 dead letters: 1 failed, 2 held behind an earlier record.\n"),
        "{again:?}"
    );

    service.till.mend();
    let outcomes = service.pawl("dlq replay --all --json").json();
    assert_eq!(column(&outcomes, "outcome"), json!(["succeeded", "succeeded", "succeeded"]));
    assert_eq!(service.till.succeeded(), ["bad", "second", "third"]);
}

#[test]
fn an_entry_that_is_discarded_before_its_replay_is_not_said_to_have_succeeded() {
    let (_kafka, service) = parked("a=bad\nb=bad", 2);
    let (second, export) = (service.id(1), service.pawl("dlq export --key b").ok());
    service.till.mend();
    let replay = service.command("dlq replay --all --rate 0.001").stdout(Stdio::piped()).spawn().unwrap();
    service.wait_for_entries(1);
    service.pawl("dlq discard --all --yes").ok();
    let told = String::from_utf8(replay.wait_with_output().unwrap().stdout).unwrap();
    assert!(told.contains(&format!("{second} discarded")) && told.contains("1 succeeded"), "{told}");

    service.pipe(export, "dlq import").ok();
    assert_eq!(service.pawl("dlq replay --all --json").json()[0]["outcome"], "succeeded");
}

#[test]
fn a_rate_that_is_no_number_is_refused_and_not_taken_for_no_limit() {
    let (_kafka, service) = parked("a=bad", 1);
    for rate in ["nan", "inf", "-inf", "1e999"] {
        service.pawl(&format!("dlq replay --all --rate={rate}")).fails(2, "records a second");
    }
    assert_eq!(service.till.started().len(), 1);

    service.pawl("tune --rate 5").ok();
    let mut tune = pawl::ops::Tune::default();
    tune.rate_limit = Some(Some(f64::NAN));
    let tuned =
        async { pawl::ops::Client::connect(&service.config.dead_letters.path).await?.tune(tune).await };
    assert!(tokio::runtime::Runtime::new().unwrap().block_on(tuned).is_err());
    assert_eq!(service.status().rate_limit, Some(5.0));
}

#[test]
fn a_corrected_value_is_replayed_under_the_same_id_and_the_original_is_kept() {
    let (_kafka, service) = parked("a=bad\nb=bad", 2);
    let id = service.id(0);
    service.pawl(&format!("dlq replay {id} --value bad-again")).fails(1, "1 replay failed");
    let shown = &service.pawl(&format!("dlq show {id} --json")).json()[0];
    assert_eq!((&shown["value"], &shown["correction"]["value"]), (&json!("bad"), &json!("bad-again")));

    let large = "good".repeat(3000);
    service.pipe(&large, &format!("dlq replay {id} --value-file -")).ok();
    assert_eq!(service.till.started().last().unwrap().id().to_string(), id);
    service.pawl(&format!("dlq replay {} --tombstone", service.id(1))).ok();
    assert_eq!(service.till.succeeded(), [&large, "(tombstone)"]);
}

#[test]
fn a_rate_spaces_the_due_times_across_pages_and_a_stopped_worker_replays_when_it_starts() {
    let (_kafka, mut service) = parked(numbered(600, |n| format!("{n}=bad")), 600);
    service.wait_until("the commit", |status| status.partitions[0].committed == Some(600));
    service.stop();
    let replay = service.pawl("dlq replay --all --rate 0.1");
    assert!(
        replay.stderr.contains("run when it starts") && replay.stdout.contains("600 scheduled"),
        "{replay:?}"
    );
    let due =
        |entry: &Value| entry["due_at"].as_str().unwrap().parse::<Timestamp>().unwrap().as_millisecond();
    let entries = service.pawl("dlq list --json").json();
    assert_eq!(
        BTreeSet::from_iter(entries.windows(2).map(|pair| due(&pair[1]) - due(&pair[0]))),
        [10_000].into()
    );

    service.pawl("dlq replay --all").ok();
    service.till.mend();
    service.launch();
    service.wait_for_entries(0);
    assert_eq!(service.till.succeeded().len(), 600);
}

#[test]
fn a_discard_says_what_it_releases_and_that_runs_in_order() {
    let (_kafka, service) = parked("a=bad\na=1\na=2\na=3\nb=bad", 5);
    let line = format!("dlq discard {} {}", service.id(0), service.id(2));
    service.pawl(&line).fails(2, "Discard 2 dead letters, releasing 2 held records?");
    assert_eq!(
        service.pawl(&(line + " --yes")).ok(),
        "Discarded 2 dead letters, releasing 2 held records.\n"
    );
    service.wait_for_entries(1);
    assert_eq!(service.till.succeeded(), ["1", "3"]);
}

#[test]
fn discarding_a_long_key_runs_none_of_its_held_records() {
    let (_kafka, service) = parked("a=bad\n".to_owned() + &numbered(1200, |n| format!("a={n}")), 1201);
    assert_eq!(service.pawl("dlq discard --key a --yes").ok(), "Discarded 1201 dead letters.\n");
    assert_eq!((service.status().dead_letters.total(), service.till.started().len()), (0, 1));
}

#[test]
fn an_entry_that_is_being_replayed_is_waited_for() {
    let (_kafka, service) = parked("a=bad", 1);
    service.till.slow_replays.store(true, Ordering::SeqCst);
    service.pawl("dlq replay --all --no-wait").ok();
    wait_for("the replay", || (service.till.started().len() == 2).then_some(()));

    let log = service.path("discard.log");
    let mut discard = service.command("dlq discard --all --yes");
    let discard =
        discard.stdout(Stdio::piped()).stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
    wait_for("the wait", || {
        std::fs::read_to_string(&log).unwrap().contains("Waiting for 1 replay").then_some(())
    });
    assert_eq!(column(&service.pawl("dlq list --json").json(), "running"), json!([true]));
    service.till.slow_replays.store(false, Ordering::SeqCst);
    assert_eq!(discard.wait_with_output().unwrap().stdout, b"Discarded 1 dead letter.\n");
    assert_eq!(service.status().counts.replays_failed, 1);
}

#[test]
fn a_pause_keeps_no_entry_from_being_discarded() {
    let kafka = Kafka::start(1);
    produce(&kafka, "a=bad\nb=hang");
    let service = Service::start(&kafka, |config| config.concurrency(1));
    service.wait_for_entries(1);
    wait_for("the only slot to be taken", || (service.till.started().len() == 2).then_some(()));
    service.pawl("dlq replay --all --no-wait").ok();
    let is_out = || service.pawl("dlq list --json").json()[0]["running"] == true;
    wait_for("the entry to queue for the slot", || is_out().then_some(()));
    service.pawl("pause").ok();
    wait_for("the entry to come back", || (!is_out()).then_some(()));
    assert_eq!(column(&service.pawl("dlq list --json").json(), "attempts"), json!([1]));
    assert_eq!(service.pawl("dlq discard --all --yes").ok(), "Discarded 1 dead letter.\n");
}

#[test]
fn the_socket_is_private_and_works_at_the_end_of_a_long_path() {
    let (kafka, deep) = (Kafka::start(1), tempfile::tempdir().unwrap());
    let store = deep.path().join("d".repeat(200)).join("e".repeat(200));
    let mut service = Service::start(&kafka, |config| config.dead_letters_path(&store));
    assert_eq!(service.pawl("status --json").json()[0]["group"], "billing");
    assert_eq!(store.join("admin.sock").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    service.stop();
    assert!(!store.join("admin.sock").exists());
    service.pawl("status").fails(1, "no worker is running");
}

#[test]
fn a_directory_that_is_no_store_is_named_and_left_alone() {
    let empty = tempfile::tempdir().unwrap();
    pawl(&["dlq", "list", "--store", empty.path().to_str().unwrap()])
        .fails(1, "there is no dead-letter store at");
    assert_eq!(empty.path().read_dir().unwrap().count(), 0);
    pawl(&["dlq", "list"]).fails(2, "--store DIR");
}
