//! The section `[tenants]`.

use std::collections::BTreeMap;

use super::Field;
use super::units::{parse_rate, parse_whole};
use crate::Error;

const OVERRIDES: &str = "tenants.overrides.";

/// Keeps one tenant's trouble from the others. A tenant is a customer, a destination, or whatever else fails alone.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Tenants {
    /// What names a record's tenant. [`Worker::tenant`](crate::Worker::tenant) takes its place. Default: no tenants.
    pub from: Option<Field>,
    /// The most calls of one tenant that run at once on a worker. Default: no limit but its share of the pool.
    pub concurrency: Option<usize>,
    /// The most records of one tenant that a worker starts in a second. Default: no limit.
    pub rate_limit: Option<f64>,
    /// Other limits for some tenants, by name.
    pub overrides: BTreeMap<String, TenantLimits>,
}

/// One tenant's own limits. Where it has none, that of [`Tenants`] holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TenantLimits {
    /// The most calls that run at once on a worker.
    pub concurrency: Option<usize>,
    /// The most records that a worker starts in a second.
    pub rate_limit: Option<f64>,
}

impl Tenants {
    pub(crate) fn has_limits(&self) -> bool {
        self.concurrency.is_some() || self.rate_limit.is_some() || !self.overrides.is_empty()
    }

    pub(super) fn set_override(&mut self, tenant: &str, limit: &str, text: &str) -> Result<(), Error> {
        let limits = self.overrides.entry(tenant.into()).or_default();
        match limit.replace('-', "_").as_str() {
            "concurrency" => limits.concurrency = Some(parse_whole(text)?),
            "rate_limit" => limits.rate_limit = Some(parse_rate(text)?),
            _ => return Err(Error::config("a tenant's section has only `concurrency` and `rate_limit`")),
        }
        Ok(())
    }
}

/// The tenant and the limit in a key such as `tenants.overrides.Acme.concurrency`.
pub(super) fn split_override(key: &str) -> Option<(&str, &str)> {
    let (section, rest) = key.split_at_checked(OVERRIDES.len())?;
    rest.rsplit_once('.').filter(|_| section.eq_ignore_ascii_case(OVERRIDES))
}

/// A dotted key in lower case, but for a tenant's name.
pub(super) fn fold_case(key: &str) -> String {
    match split_override(key) {
        Some((tenant, limit)) => format!("{OVERRIDES}{tenant}.{}", limit.to_lowercase()),
        None => key.to_lowercase(),
    }
}
