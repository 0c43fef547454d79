//! The public API, as a service uses it.

mod batch_failures;
mod batches;
mod bounded;
mod convoys;
mod exhaustion;
mod handlers;
mod middleware;
mod sandbox;
mod support;
mod tenants;
mod worker;
