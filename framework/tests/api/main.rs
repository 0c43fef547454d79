//! The public API, as a service uses it.

mod batch_failures;
mod batches;
mod convoys;
mod exhaustion;
mod handlers;
mod sandbox;
mod support;
mod tenants;
mod worker;
