//! The `pawl` binary, run as users run it, against the embedded broker.

mod admin_api;
mod broker;
mod check;
mod connections;
mod daemon;
mod demo;
mod dlq;
mod fleet;
mod forward;
mod forwarder;
mod group;
mod managed;
mod notifications;
mod plan;
mod process;
mod produce;
mod publishing;
mod registry;
mod releases;
mod service;
mod steer;
mod store;
mod support;
mod tenants;
mod topic;
