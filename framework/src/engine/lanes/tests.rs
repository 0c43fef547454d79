//! The lanes, against a model that keeps every task in one list.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

const PARTITION: PartitionId = PartitionId(0);

#[derive(Clone, Debug)]
enum Move {
    Push(Option<u64>, Queue),
    /// A lane runs a job of up to this many tasks.
    Start(Index, usize),
    /// A job ends, after up to this many successes. If any task is left, the lane backs off.
    End(Index, usize),
    Retry,
    Block(u64, bool),
    Sweep(Index, Queue),
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let queue = || prop_oneof![3 => Just(Queue::Fresh), 1 => Just(Queue::Stored)];
    let step = prop_oneof![
        6 => (prop::option::weighted(0.8, 0..4u64), queue()).prop_map(|(key, queue)| Move::Push(key, queue)),
        6 => (any::<Index>(), 1..4usize).prop_map(|(lane, len)| Move::Start(lane, len)),
        6 => (any::<Index>(), 0..4usize).prop_map(|(lane, len)| Move::End(lane, len)),
        2 => Just(Move::Retry),
        1 => (0..4u64, any::<bool>()).prop_map(|(key, blocked)| Move::Block(key, blocked)),
        1 => (any::<Index>(), queue()).prop_map(|(lane, queue)| Move::Sweep(lane, queue)),
    ];
    vec(step, 0..150)
}

struct Modelled {
    number: usize,
    key: Option<u64>,
    lane: LaneId,
    queue: Queue,
    out: bool,
}

struct Model {
    lanes: Lanes<usize>,
    tasks: Vec<Modelled>,
    backing_off: BTreeSet<LaneId>,
    blocked: BTreeSet<u64>,
    now: Instant,
}

impl Model {
    fn make(&mut self, number: usize, step: Move) {
        let open: Vec<_> = self.lanes.open_lanes().collect();
        match step {
            Move::Push(key, queue) => {
                let lane = self.lanes.push(PARTITION, key.map(LaneKey), queue, number);
                assert!(
                    self.tasks.iter().all(|task| (task.lane == lane) == (key.is_some() && task.key == key))
                );
                self.tasks.push(Modelled { number, key, lane, queue, out: false });
            }
            Move::Block(key, blocked) => {
                self.lanes.set_blocked(LaneKey(key), blocked);
                self.blocked.retain(|&other| other != key);
                self.blocked.extend(blocked.then_some(key));
            }
            Move::Retry => assert_eq!(self.lanes.pop_retry(self.now), self.backing_off.pop_first()),
            _ if open.is_empty() => assert!(self.tasks.is_empty()),
            Move::Start(lane, len) => self.start(*lane.get(&open), len),
            Move::End(lane, len) => self.end(*lane.get(&open), len),
            Move::Sweep(lane, queue) => self.sweep(*lane.get(&open), queue),
        }
    }

    fn start(&mut self, lane: LaneId, len: usize) {
        let step = self.lanes.step(lane);
        assert_eq!(step, self.step(lane));
        if let Step::Run(queue) = step {
            let tasks =
                self.tasks.iter_mut().filter(|task| task.lane == lane && task.queue == queue).take(len);
            let sent = tasks.map(|task| task.out = true).count();
            self.lanes.send_out(lane, queue, sent, self.now, Sent::default());
        }
    }

    fn end(&mut self, lane: LaneId, len: usize) {
        let is_out = |task: &mut Modelled| task.lane == lane && task.out;
        if !self.tasks.iter_mut().any(is_out) {
            return;
        }
        for task in self.tasks.extract_if(.., is_out).take(len) {
            assert_eq!(self.lanes.pop_succeeded(lane), task.number);
        }
        let left =
            self.tasks.iter_mut().filter(|task| task.lane == lane).map(|task| std::mem::take(&mut task.out));
        let left = left.filter(|&was_out| was_out).count();
        assert_eq!(self.lanes.end_job(lane).1, left);
        if left > 0 {
            self.lanes.back_off(lane, self.now);
            self.backing_off.insert(lane);
        }
    }

    fn sweep(&mut self, lane: LaneId, queue: Queue) {
        let waiting = self.tasks.extract_if(.., |task| task.lane == lane && task.queue == queue && !task.out);
        assert_eq!(self.lanes.take_waiting(lane, queue), waiting.map(|task| task.number).collect::<Vec<_>>());
        if self.tasks.iter().all(|task| task.lane != lane) {
            self.backing_off.remove(&lane);
        }
    }

    fn step(&self, lane: LaneId) -> Step {
        let tasks: Vec<_> = self.tasks.iter().filter(|task| task.lane == lane).collect();
        if tasks.is_empty() {
            Step::Closed
        } else if self.backing_off.contains(&lane) || tasks.iter().any(|task| task.out) {
            Step::Wait
        } else if tasks.iter().any(|task| task.queue == Queue::Stored) {
            Step::Run(Queue::Stored)
        } else if tasks[0].key.is_some_and(|key| self.blocked.contains(&key)) {
            Step::Hold
        } else {
            Step::Run(Queue::Fresh)
        }
    }
}

proptest! {
    #[test]
    fn each_key_has_one_lane_that_runs_one_job_at_a_time_in_order(moves in moves()) {
        let (backing_off, blocked) = Default::default();
        let mut model = Model { lanes: Lanes::new(), tasks: vec![], backing_off, blocked, now: Instant::now() };
        moves.into_iter().enumerate().for_each(|(number, step)| model.make(number, step));
    }
}

impl Precedence for usize {
    fn precedes_deferred(&self) -> bool {
        false
    }
}
