//! A worker that only drains the store of one that has retired.

use pawl_tests::{Act, Input, Switch};

use super::wait_for_entries;
use crate::scenarios::scenario;

#[test]
fn a_retired_store_is_drained_without_joining_the_group() {
    for ordering in ["key", "strict-key"] {
        let s = scenario(2);
        s.set("ordering", ordering).set("dead_letters.single_worker", true).set("replay.attempts", 1_000_000);
        s.produce((0..20).map(|n| Input::new(Act::Broken).partition(n % 2).key(n % 4)));
        let retired = s.worker("a").start();
        wait_for_entries(&retired, 20);
        retired.stop();
        let successor = s.worker("b").start();
        let rebalances = successor.wait_to_own(2).counts.rebalances;

        let drainer = s.worker("a").set("dead_letters.drain_only", true).start();
        drainer.wait_until("replays", |status| status.counts.replays_failed >= 20);
        assert_eq!(s.block_on(s.admin().describe_group(s.group())).unwrap().members.len(), 1);
        s.switch(Switch::Mended, true);
        drainer.wait_to_stop();
        assert_eq!((s.successes(), s.dead_letters("a").len()), (20, 0));
        assert_eq!(successor.fresh_status().counts.rebalances, rebalances);
    }
}
