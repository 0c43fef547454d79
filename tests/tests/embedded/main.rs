//! Tests against the embedded broker. They need no other service.

mod broker;
mod commit_limits;
mod deploy;
mod faults;
mod fetching;
mod harness;
#[cfg(target_os = "linux")]
mod leaks;
mod managed;
mod managed_broker;
mod membership;
mod metrics;
mod parked;
mod properties;
mod proxy;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod silence;
mod spans;

fn kafka() -> pawl_tests::Kafka {
    pawl_tests::Kafka::embedded()
}
