//! The `pawl` binary, run as users run it, against the embedded broker.

mod admin_api;
mod broker;
mod connections;
mod daemon;
mod demo;
mod dlq;
mod fleet;
mod forward;
mod forwarder;
mod group;
mod notifications;
mod plan;
mod process;
mod produce;
mod releases;
mod service;
mod steer;
mod store;
mod support;
mod tenants;
mod topic;
