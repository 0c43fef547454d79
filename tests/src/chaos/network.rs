//! The faults of the network between the workers and Kafka.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::SESSION;
use crate::Proxy;

/// One proxy for each node.
pub(super) struct Network(pub(super) Vec<Arc<Proxy>>);

impl Network {
    /// The workers' `brokers`.
    pub(super) fn bootstrap(&self) -> String {
        Vec::from_iter(self.0.iter().map(|proxy| proxy.address().to_string())).join(",")
    }

    pub(super) fn delay(&self, round_trip: Duration) {
        self.0.iter().for_each(|proxy| proxy.delay(round_trip));
    }

    pub(super) fn reset(&self, rng: &mut Rng) {
        self.one_or_all(rng).iter().for_each(|proxy| proxy.reset());
    }

    /// One time in three, this outlasts a session.
    pub(super) fn drop_for_a_while(&self, rng: &mut Rng) {
        let proxies = self.one_or_all(rng);
        proxies.iter().for_each(|proxy| proxy.refuse(true));
        thread::sleep(SESSION.mul_f64(1.5 * rng.f64()));
        proxies.iter().for_each(|proxy| proxy.refuse(false));
    }

    pub(super) fn silence(&self) {
        self.0.iter().for_each(|proxy| proxy.silence());
    }

    fn one_or_all(&self, rng: &mut Rng) -> &[Arc<Proxy>] {
        let one = rng.usize(..self.0.len());
        if rng.bool() { &self.0[one..=one] } else { &self.0 }
    }
}
