//! Workers of the release and of today in one group, with one topic copy. `scripts/check-release` runs this.

use std::fs;
use std::process::Command;

use pawl_tests::{Act, Input, Kafka, Scenario, Switch, Worker};

const PARTITIONS: usize = 6;
const WAVE: usize = 600;

#[test]
fn a_rolling_upgrade_and_a_step_back_keep_every_promise() {
    let s = Scenario::new(Kafka::embedded(), PARTITIONS);
    s.set("dead_letters.topic", format!("{}.pawl", s.group())).set("ordering", "strict-key");
    s.set("replay.attempts", 1_000_000).set("replay.max", "500ms").set("kafka.session.timeout.ms", 3000);
    let names = ["a", "b", "c"];
    let mut workers = names.map(|name| released(&s, name));
    let mut waves = 0;
    // Two keys of each partition break in the first wave, and every wave adds to those behind them.
    let mut send_a_wave = || {
        let act = |n| if waves == 0 && n < 2 * PARTITIONS { Act::Broken } else { Act::Sleep(2) };
        s.produce((0..WAVE).map(|n| Input::new(act(n)).partition(n % PARTITIONS).key(n / PARTITIONS % 5)));
        waves += 1;
        waves * WAVE
    };

    // Today's worker takes over the store of the release's. The release's needs a new one.
    for (place, is_upgrade) in [(0, true), (1, true), (0, false), (0, true)] {
        send_a_wave();
        for worker in &workers {
            worker.wait_to_own(2);
            worker.wait_until("held keys", |status| status.dead_letters.held > 0);
        }
        let name = names[place];
        workers[place].stop();
        workers[place] = if is_upgrade {
            s.worker(name).spawn()
        } else {
            fs::remove_dir_all(s.store(name)).unwrap();
            released(&s, name)
        };
    }

    // The backlogs drain while a worker of today is killed, and the last of the release leaves.
    workers.iter().for_each(|worker| drop(worker.wait_to_own(2)));
    s.switch(Switch::Mended, true);
    workers[1].wait_until("a backlog to drain", |status| status.counts.replayed > 20);
    workers[1].kill();
    send_a_wave();
    workers[2].wait_to_own(3);
    workers[2].stop();
    workers[1] = s.worker("b").spawn();
    workers[2] = s.worker("c").spawn();
    s.wait_for_successes(send_a_wave());
    for (worker, name) in workers.iter().zip(names) {
        worker.wait_until("an empty store", |status| status.dead_letters.total() == 0);
        assert!(fs::read_to_string(s.store(name).join("store.json")).unwrap().contains(r#""format": 2"#));
    }
}

fn released(s: &Scenario, name: &str) -> Worker {
    let program = std::env::var_os("PAWL_RELEASED_WORKER").expect("run this with scripts/check-release");
    s.worker(name).spawn_with(|_| Command::new(program))
}
