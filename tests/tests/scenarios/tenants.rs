//! One tenant's trouble stays its own, and its backlog comes back in order.

use std::fs;
use std::ops::Range;

use pawl::ops::{Client, EntryState, Filter};
use pawl::status::TenantState;
use pawl_tests::{Act, Input, Promise, Scenario, Switch, Worker};

use super::crashes::restartable;
use super::parked::copied;
use super::passing;

const PARTITIONS: usize = 6;
const BUFFER: usize = 1 << 20;

fn with_tenants(s: Scenario) -> Scenario {
    s.set("tenants.from", "key-prefix:/").set("breaker.enabled", true).set("max_buffered_bytes", BUFFER);
    s
}

/// Each tenant has 10 keys in each partition.
fn of(tenants: Range<usize>, each: usize, act: Act) -> impl Iterator<Item = Input> {
    let record =
        move |tenant, n: usize| Input::new(act).partition(n % PARTITIONS).key(format!("{tenant}/{}", n % 60));
    (0..each).flat_map(move |n| tenants.clone().map(move |tenant| record(tenant, n)))
}

/// Five tenants hang, one asks for quiet, and one floods ten times the buffer with calls that hang too.
fn produce_trouble(s: &Scenario) -> usize {
    let flood = of(6..7, 10 * BUFFER / 1000, Act::Hold).map(|input| input.padding(&[b'x'; 1000]));
    s.produce(of(0..5, 200, Act::Hold).chain(of(5..6, 200, Act::Refuse(500))).chain(flood)).len()
}

/// Returns once they have succeeded.
fn produce_for_the_healthy(s: &Scenario) {
    let before = s.successes();
    s.wait_for_successes(before + s.produce(of(7..100, 12, Act::Sleep(2))).len());
}

fn state_of(worker: &Worker, tenant: &str) -> Option<TenantState> {
    worker.status()?.tenants?.listed.into_iter().find(|it| it.name == tenant).map(|it| it.state)
}

#[test]
fn the_healthy_tenants_get_everything_and_the_others_catch_up_in_order() {
    for ordering in ["key", "strict-key"] {
        let s = with_tenants(copied(PARTITIONS));
        let a = s.set("ordering", ordering).worker("a").start();
        let troubled = produce_trouble(&s);
        produce_for_the_healthy(&s);
        s.wait_for("the states", || {
            let states = ["0", "5"].map(|tenant| state_of(&a, tenant));
            (states == [Some(TenantState::Failing), Some(TenantState::Limited)]).then_some(())
        });
        let status = a.fresh_status();
        assert!(status.dead_letters.deferred > 5000 && status.dead_letters.total() == 0, "{status:?}");

        let healthy = s.successes();
        s.switch(Switch::Released, true);
        s.wait_for_successes(healthy + troubled);
        let status = a.wait_until("the backlogs to end", |status| status.dead_letters.deferred == 0);
        assert_eq!((status.counts.parked, status.counts.exhausted), (0, 0));
    }
}

#[test]
fn backlogs_outlive_three_workers_that_are_killed_and_lose_their_disks() {
    let s = with_tenants(copied(PARTITIONS));
    let spawn = |name: &str| s.worker(name).set("kafka.group.instance.id", name).spawn();
    s.set("handler_timeout", "1s").set("replay.attempts", 1000);
    s.set("retry.attempts", 6).set("retry.initial", "200ms").set("retry.max", "30s");
    let mut workers = ["a", "b", "c"].map(|name| (name, spawn(name)));
    let mut records = produce_trouble(&s);
    let mut parked = 0;
    for (name, worker) in &mut workers {
        produce_for_the_healthy(&s);
        parked += worker.wait_until("a backlog", |status| status.dead_letters.deferred > 0).counts.parked;
        worker.kill();
        fs::remove_dir_all(s.store(name)).unwrap();
        *worker = spawn(name);
        records += s.produce(of(0..7, 60, Act::Hold)).len();
    }
    produce_for_the_healthy(&s);
    let healthy = s.successes();
    s.switch(Switch::Released, true);
    s.wait_for_successes(healthy + records);
    for (_, worker) in &workers {
        parked += worker.wait_until("an empty store", |status| status.dead_letters.bytes == 0).counts.parked;
    }
    assert!(parked <= 10, "{parked}");
}

#[test]
fn a_paused_tenant_lets_the_commit_go_on_and_a_worker_without_tenants_drains_its_backlog() {
    let s = with_tenants(copied(PARTITIONS));
    let a = s.worker("a").start();
    s.block_on(a.handle().pause_tenant("0")).unwrap();
    s.produce(of(0..3, 120, Act::Pass));
    s.wait_for_the_end();
    assert_eq!((s.successes(), a.fresh_status().dead_letters.deferred), (240, 120));

    // They are no dead letters, so no sweeping command takes them.
    let ops = Client::new(a.handle());
    let count = |filter| s.block_on(ops.stats(filter)).unwrap().total();
    let mut deferred = Filter::default();
    (deferred.state, deferred.tenant) = (Some(EntryState::Deferred), Some("0".into()));
    assert_eq!((count(Filter::all()), count(deferred), s.dead_letters("a").len()), (0, 120, 120));
    drop(ops);
    a.stop();

    s.produce(of(0..1, 120, Act::Pass));
    let _a = s.worker("a").start_with(|mut config, handler| {
        config.tenants.from = None;
        pawl::Worker::new(config, handler)
    });
    s.wait_for_successes(480);
}

#[test]
fn two_kills_during_an_outage_make_no_suspects() {
    let s = restartable(12);
    s.set("breaker.enabled", true).waive(Promise::FewRepeats).switch(Switch::Outage, true);
    s.produce(passing(5000, 12));
    for _ in 0..2 {
        let a = s.worker("a").spawn();
        a.wait_until("the outage", |status| status.outage && status.partitions.len() == 12);
        a.kill();
    }
    s.switch(Switch::Outage, false);
    let a = s.worker("a").spawn();
    s.wait_for_successes(5000);
    assert!(!a.log().contains("run alone"), "{}", a.log());
}
