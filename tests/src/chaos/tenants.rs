//! Some tenants get into trouble, and the others must not notice.

use fastrand::Rng;

use super::{KEYS, PARTITIONS};
use crate::promises::FAIR_WAIT;
use crate::{Act, Input, Scenario, Switch, Worker};

/// Those of the other records are numbers.
const TROUBLED: [(&str, Act, usize); 3] =
    [("hangs", Act::Hold, 300), ("refuses", Act::Refuse(1000), 300), ("floods", Act::Hold, 6000)];

/// Starts the trouble, and has the healthy tenants served meanwhile. Returns how many records it has produced, and how many
/// of those cannot finish until [`end`].
pub(super) fn trouble(s: &Scenario, workers: &[Worker], rng: &mut Rng) -> (usize, usize) {
    // What the earlier faults have left would delay the healthy tenants too.
    s.wait_for("a settled group", || {
        let statuses = Option::<Vec<_>>::from_iter(workers.iter().map(Worker::status))?;
        let partitions = statuses.iter().flat_map(|status| &status.partitions);
        let active = partitions.filter(|it| it.state == pawl::status::PartitionState::Active).count();
        let is_calm = |status: &pawl::Status| {
            !status.partitions.is_empty() && !status.isolating && !status.commits_failing
        };
        (active == PARTITIONS && statuses.iter().all(is_calm)).then_some(())
    });
    s.switch(Switch::Released, false);
    let mut record = |tenant: &str, act| {
        Input::new(act).partition(rng.usize(..PARTITIONS)).key(format!("{tenant}/{}", rng.usize(..KEYS)))
    };
    let troubled =
        TROUBLED.into_iter().flat_map(|(tenant, act, count)| std::iter::repeat_n((tenant, act), count));
    let stuck = s.produce(troubled.map(|(tenant, act)| record(tenant, act).padding(&[b'x'; 1000]))).len();
    let healthy =
        s.produce_for_healthy_tenants((0..200).map(|n| record(&format!("healthy-{}", n % 20), Act::Pass)));
    let began = std::time::Instant::now();
    // If they do not come, the checker objects.
    pawl_waiting::wait_for("the healthy tenants", || {
        (s.have_succeeded(healthy.clone()) || began.elapsed() > FAIR_WAIT).then_some(())
    });
    (stuck + healthy.len(), stuck)
}

pub(super) fn end(s: &Scenario) {
    s.switch(Switch::Released, true);
}
