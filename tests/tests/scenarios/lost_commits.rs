//! The group's commits are gone. Deleting the group does at once what their expiry does after days.

use std::fs;

use pawl::admin::{Position, Reset};
use pawl_tests::{Promise, Scenario};

use super::parked::copied;
use super::{passing, scenario};

#[test]
fn a_worker_goes_on_from_where_its_store_last_saw_the_group() {
    for start in ["latest", "earliest"] {
        let s = scenario(2);
        run_and_lose_the_commits(s.set("start", start));
        s.worker("a").start().wait_to_log("the group has lost its commit");
    }
}

#[test]
fn a_group_that_only_the_copy_has_seen_is_refused_until_it_is_reset() {
    for start in ["latest", "earliest"] {
        let s = copied(2);
        run_and_lose_the_commits(s.set("start", start));
        fs::remove_dir_all(s.store("a")).unwrap();
        let (code, line) = s.worker("a").start().wait_to_fail();
        assert!(code == 2 && line.contains(&format!("pawl group reset {} --create", s.group())), "{line}");

        let reset = Reset::to(Position::Offset(5)).topics([s.topic()]).create_group(true);
        let plan = s.block_on(s.admin().plan_reset(s.group(), &reset)).unwrap();
        s.block_on(s.admin().apply_reset(&plan)).unwrap();
        s.worker("a").start();
    }
}

#[test]
fn a_topic_that_was_created_again_while_its_group_was_away_is_read_from_its_beginning() {
    for keeps_disk in [true, false] {
        let s = copied(2);
        run_and_lose_the_commits(s.set("start", "latest"));
        s.excuse(10..16);
        s.recreate_topic(2, &[]);
        if !keeps_disk {
            fs::remove_dir_all(s.store("a")).unwrap();
        }
        s.produce(passing(30, 2));
        s.worker("a").start();
    }
}

#[test]
fn an_adopted_copy_shows_the_past_of_its_new_group_and_not_of_the_old() {
    let s = copied(2);
    let earlier = s.worker("b").set("group", format!("{}-earlier", s.group())).start();
    earlier.wait_to_own(2);
    earlier.stop();
    run_and_lose_the_commits(s.set("start", "latest").set("dead_letters.adopt", true));
    fs::remove_dir_all(s.store("a")).unwrap();
    assert!(s.worker("a").start().wait_to_fail().1.contains("has run before"));
    s.waive(Promise::Live);
}

/// Handles 5 records of each partition, and leaves 3 more.
fn run_and_lose_the_commits(s: &Scenario) {
    let a = s.worker("a").start();
    a.wait_to_own(2);
    s.produce(passing(10, 2));
    s.wait_for_the_end();
    a.stop();
    s.wait_for("the group to go", || s.block_on(s.admin().delete_group(s.group())).ok());
    s.produce(passing(6, 2));
}
