//! Scenarios that run on both brokers. Each test binary includes this module, and gives it a `kafka()`.

mod backlogs;
mod commits;
pub mod crashes;
mod failures;
mod groups;
pub mod lifecycle;
mod logs;
mod lost_commits;
mod odd_records;
pub mod parked;
mod tenants;
pub mod topics;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use pawl_tests::{Act, Input, Scenario};

pub fn scenario(partitions: usize) -> Scenario {
    Scenario::new(crate::kafka(), partitions)
}

/// As [`acting`], with records that pass.
pub fn passing(count: usize, partitions: usize) -> impl Iterator<Item = Input> {
    acting(count, partitions, |_| Act::Pass)
}

/// Records that are dealt over the partitions, with 101 keys in each.
pub fn acting(count: usize, partitions: usize, act: impl Fn(usize) -> Act) -> impl Iterator<Item = Input> {
    (0..count).map(move |n| Input::new(act(n)).partition(n % partitions).key(n / partitions % 101))
}

/// Records of partition 0 that wait for no other. All pass but the one at `index`.
pub fn one_among(count: usize, index: usize, act: Act) -> impl Iterator<Item = Input> {
    (0..count).map(move |n| Input::new(if n == index { act } else { Act::Pass }).key(n))
}

/// Makes a worker whose name sorts first take a lone partition away from the others.
pub fn assign_by_name(s: &Scenario) {
    s.set("kafka.partition.assignment.strategy", "range");
}

/// Keeps records coming, some slow and some failing at first, for as long as `steps` takes.
pub fn under_load(s: &Scenario, partitions: usize, steps: impl FnOnce()) {
    struct Raise<'a>(&'a AtomicBool);

    impl Drop for Raise<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let act = |n| [Act::Pass, Act::Sleep(5), Act::Pass, Act::Sleep(40), Act::Fail(1)][n % 5];
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let _done = Raise(&done);
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                s.wait_for_successes(s.produce(acting(300, partitions, act)).start.saturating_sub(300));
            }
        });
        s.wait_for_successes(1);
        steps();
    });
}

/// Members come and go under load. The promises then say that nothing was lost, repeated or reordered.
pub fn members_come_and_go(s: &Scenario) {
    let a = s.worker("a").start();
    under_load(s, 6, || {
        let b = s.worker("b").start();
        b.wait_to_own(3);
        let c = s.worker("c").start();
        for worker in [&a, &b, &c] {
            worker.wait_to_own(2);
            worker.wait_until("a share of the work", |status| status.counts.succeeded > 0);
        }
        a.stop();
        c.wait_to_own(3);
        b.stop();
        c.wait_to_own(6);
    });
}
