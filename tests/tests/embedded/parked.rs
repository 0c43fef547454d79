//! The scenarios of dead letters that need the embedded broker's hooks, or are short only here.

use std::time::Duration;

use pawl_broker::{Api, ErrorCode, Fault};
use pawl_tests::Act;

use crate::scenarios::one_among;
use crate::scenarios::parked::{copied, outages, replace_disk};

#[test]
fn a_record_counts_as_parked_only_once_kafka_has_acknowledged_its_copy() {
    let unanswered = [Fault::hold(Api::Produce), Fault::drop_reply(Api::Produce)];
    for fault in unanswered.into_iter().chain([Fault::fail(Api::Produce, ErrorCode::NotEnoughReplicas)]) {
        let s = copied(1);
        let a = s.worker("a").start();
        a.wait_to_own(1);
        let fault = s.broker().inject(fault.client("a"));
        s.produce(one_among(10, 3, Act::Permanent));
        s.wait_for("the write to the copy", || (fault.hits() > 0).then_some(()));
        s.produce(one_among(10, 0, Act::Pass));
        let commit = s.wait_for_commit(0, |commit| commit.covers(19));
        assert_eq!((commit.offset, a.fresh_status().counts.parked), (3, 0));

        drop(fault);
        s.wait_for_the_end();
        replace_disk(&s, "a", &a, 1);
        assert_eq!(s.dead_letters("a").len(), 1);
    }
}

#[test]
fn a_short_total_outage_parks_at_most_ten_records() {
    outages::a_total_outage_parks_at_most_ten_records(Duration::from_secs(2));
}
