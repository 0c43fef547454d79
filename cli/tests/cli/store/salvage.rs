//! `pawl dlq salvage`

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{ADOPTING, dlq, flip_a_bit, read, sample, write};
use crate::forwarder::Site;
use crate::support::Outcome;

type Files = BTreeMap<PathBuf, Vec<u8>>;

/// Also checks that the store is left as it was, and that what was salvaged can be imported.
fn salvage(format: u32, damage: impl FnOnce(&mut Files)) -> (Outcome, Vec<Value>) {
    let (site, mut files) = (Site::new(ADOPTING), sample(format));
    damage(&mut files);
    write(&site.store(), &files);
    let output = site.path("salvaged.jsonl");
    let outcome = dlq(&site, &["salvage", "--output", output.to_str().unwrap()]);
    assert!(read(&site.store()) == files);

    fs::remove_dir_all(site.store()).unwrap();
    write(&site.store(), &sample(2));
    dlq(&site, &["discard", "--all", "--yes"]).ok();
    dlq(&site, &["import", output.to_str().unwrap()]).ok();
    (outcome, dlq(&site, &["export"]).json())
}

#[track_caller]
fn falls_short(outcome: &Outcome, why: &str) {
    let last_line = outcome.stderr.lines().last().unwrap_or_default();
    assert!(outcome.code == Some(1) && last_line.contains(why), "{outcome:?}");
}

fn whole_sample() -> Vec<Value> {
    let site = Site::new("");
    write(&site.store(), &sample(2));
    dlq(&site, &["export"]).json()
}

#[test]
fn a_store_without_its_manifest_gives_everything() {
    for format in [1, 2] {
        let (outcome, letters) = salvage(format, |files| _ = files.remove(Path::new("store.json")));
        assert_eq!((outcome.code, letters), (Some(0), whole_sample()), "{outcome:?}");
    }
}

#[test]
fn a_store_without_its_seal_gives_everything_and_cannot_vouch_for_that() {
    for format in [1, 2] {
        let (outcome, letters) = salvage(format, |files| files.retain(|name, _| !name.ends_with("seal")));
        assert_eq!(letters, whole_sample());
        falls_short(&outcome, "may be missing or out of date");
    }
}

#[test]
fn a_damaged_record_is_named_and_costs_no_other() {
    let (outcome, letters) =
        salvage(2, |files| flip_a_bit(files.get_mut(Path::new("records/0000000001")).unwrap()));
    assert!(outcome.stderr.contains("The record of orders:0:1:"), "{outcome:?}");
    falls_short(&outcome, "1 dead letter could not be read");
    let mut expected = whole_sample();
    expected.remove(1);
    assert_eq!(letters, expected);
}

#[test]
fn without_the_index_every_record_comes_back_as_exhausted_and_in_its_lane() {
    let (outcome, letters) = salvage(2, |files| files.retain(|name, _| !name.starts_with("index-1")));
    assert!(outcome.stderr.contains("had no state"), "{outcome:?}");
    assert_eq!(letters.len(), whole_sample().len());
    for (letter, whole) in letters.iter().zip(whole_sample()) {
        for field in ["/id", "/key", "/value", "/headers", "/correction", "/order/lane"] {
            assert_eq!(letter.pointer(field), whole.pointer(field), "{field}");
        }
        assert_eq!(letter["state"], "exhausted");
    }
}

#[test]
fn a_log_of_format_1_that_is_cut_short_gives_what_came_before_the_cut() {
    let cut = |files: &mut Files| {
        let log = files.get_mut(Path::new("tables/db")).unwrap();
        log.truncate(log.windows(9).rposition(|bytes| bytes == b"corrected").unwrap());
    };
    let (outcome, letters) = salvage(1, cut);
    falls_short(&outcome, "may be missing or out of date");
    assert!(letters.iter().any(|letter| letter["value"] == "behind it"), "{letters:?}");
}

#[test]
fn salvage_refuses_a_newer_store_a_missing_one_and_an_output_inside_it() {
    let site = Site::new("");
    let salvage = |output: PathBuf| dlq(&site, &["salvage", "--output", output.to_str().unwrap()]);
    salvage(site.path("out")).fails(1, "there is no dead-letter store");
    write(&site.store(), &[("store.json".into(), br#"{"format": 3}"#.into())].into());
    salvage(site.path("out")).fails(1, "it has format 3");
    salvage(site.store().join("out")).fails(2, "outside it");
    assert!(!site.path("out").exists());
}

#[test]
fn a_correction_that_is_lost_is_named() {
    let site = Site::new("");
    write(&site.store(), &sample(2));
    let id = whole_sample()[3]["id"].as_str().unwrap().to_owned();
    dlq(&site, &["replay", &id, "--value", "set right by hand"]).ok();
    let (outcome, letters) = salvage(2, |files| {
        *files = read(&site.store());
        *files.get_mut(Path::new("records/0000000001")).unwrap().last_mut().unwrap() ^= 1;
    });
    assert!(outcome.stderr.contains(&format!("{id} may lack its latest correction")), "{outcome:?}");
    assert_eq!((outcome.code, letters.len()), (Some(1), whole_sample().len()));
}

#[test]
fn what_a_move_to_format_2_has_left_does_not_bring_entries_back() {
    let site = Site::new("");
    write(&site.store(), &sample(1));
    dlq(&site, &["discard", "--state", "waiting", "--yes"]).ok();
    let (outcome, letters) = salvage(2, |files| files.extend(read(&site.store())));
    assert_eq!((outcome.code, letters), (Some(0), dlq(&site, &["export"]).json()));
}
