//! Convoys in the real pool. Unoptimized calls are seldom quick enough for a worker to form one by itself.

use std::sync::mpsc;

use super::*;
use crate::engine::{Call, End};
use crate::{Handler, Record, handler};
use pawl_waiting::until;

/// Starts a convoy of the offsets 0 to 4.
fn start_convoy(handler: impl Handler) -> Pool {
    let config = Config::builder().brokers("127.0.0.1:1").group("g").topics(["t"]).build().unwrap();
    let mut pool = Pool::new(Work::Records(Arc::new(handler)), None, &config, DriverWaker::default());
    let call = |offset| Call {
        record: Record::builder("t").offset(offset).build(),
        attempt: 1,
        replay: false,
        last_chance: false,
    };
    let calls = (0..5).map(call).collect();
    let job = Job {
        lane: LaneId::for_tests(0),
        partition: PartitionId(0),
        calls,
        alone: false,
        batch: None,
        convoy: true,
    };
    pool.submit([job].into_iter());
    pool
}

async fn next_report(pool: &Pool) -> Report {
    until(async || !pool.shared.state.lock().reports.is_empty()).await;
    pool.shared.state.lock().reports.remove(0)
}

#[tokio::test]
async fn calls_that_do_not_wait_are_timed() {
    let pool = start_convoy(handler::from_fn(async |_| Ok(())));
    let report = next_report(&pool).await;
    assert!(
        matches!(report, Report { succeeded: 1.., waited: false, end: Some(End::Returned), .. }),
        "{report:?}"
    );
}

#[tokio::test]
async fn a_call_that_waits_gives_up_the_rest_of_its_convoy() {
    let wait = async |_| {
        tokio::task::yield_now().await;
        Ok(())
    };
    let pool = start_convoy(handler::from_fn(wait));
    assert!(matches!(next_report(&pool).await, Report { succeeded: 0, end: None, .. }));
    assert!(matches!(next_report(&pool).await, Report { succeeded: 1, waited: true, end: Some(_), .. }));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_blocks_is_made_to_give_up_the_rest_of_its_convoy() {
    let ((began, has_begun), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let block = move |_| {
        began.send(()).unwrap();
        let _ = released.lock().recv();
        std::future::ready(Ok(()))
    };
    let pool = start_convoy(handler::from_fn(block));
    has_begun.recv().unwrap();
    pool.check_progress();
    pool.check_progress();
    assert!(matches!(next_report(&pool).await, Report { succeeded: 0, end: None, .. }));
    drop(release);
    assert!(matches!(next_report(&pool).await, Report { succeeded: 1, end: Some(_), .. }));
}
