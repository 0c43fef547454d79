//! Compiles the Rust blocks of the manual as doctests. They are here because a published crate cannot reach them.
#![cfg(doctest)]

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("../docs/guide.md")]
mod guide {}

#[doc = include_str!("../docs/failures.md")]
mod failures {}

#[doc = include_str!("../docs/recipes.md")]
mod recipes {}

#[doc = include_str!("../docs/tenants.md")]
mod tenants {}

#[doc = include_str!("../docs/schemas.md")]
mod schemas {}

#[doc = include_str!("../docs/testing-handlers.md")]
mod testing_handlers {}

#[doc = include_str!("../docs/migrating.md")]
mod migrating {}
