//! The tests that need Apache Kafka or other projects' clients; `scripts/install-test-tools` installs them.

mod admin;
mod chaos;
mod clients;
mod cluster;
mod conformance;
#[cfg(target_os = "linux")]
mod durability;
mod expiry;
mod features;
mod membership;
mod page;
mod prometheus;
#[path = "../scenarios/mod.rs"]
mod scenarios;
mod security;

fn kafka() -> pawl_tests::Kafka {
    pawl_tests::Kafka::Apache
}
