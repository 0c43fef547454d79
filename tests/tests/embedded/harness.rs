//! What the other tests rely on.

use crate::scenarios::scenario;

#[test]
fn a_wait_never_sees_a_status_from_before_it_began() {
    let s = scenario(1);
    let a = s.worker("a").start();
    a.wait_to_own(1);
    for _ in 0..5 {
        s.block_on(a.handle().pause()).unwrap();
        assert!(a.fresh_status().paused);
        s.block_on(a.handle().resume()).unwrap();
        assert!(!a.fresh_status().paused);
    }
}
