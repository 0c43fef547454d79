//! The section `[registry]`.

use super::Secret;
use super::validate::{ensure, is_web_url};
use crate::Error;

/// How to reach a Schema Registry. `pawl::registry::Registry` takes this.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RegistrySettings {
    /// The address below which `/schemas` lies. Default: no registry.
    pub url: Option<Secret>,
    /// The user's name, or an API key.
    pub username: Option<Secret>,
    /// That user's password, or that key's secret.
    pub password: Option<Secret>,
    /// A bearer token, in place of those two.
    pub token: Option<Secret>,
}

impl RegistrySettings {
    /// A registry that needs no login.
    pub fn new(url: impl Into<Secret>) -> Self {
        Self { url: Some(url.into()), ..Self::default() }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        ensure(self.url.as_ref().is_none_or(|url| is_web_url(url.expose())), || {
            "`registry.url` must be a URL that starts with https:// or http://, with no spaces".into()
        })?;
        ensure(self.username.is_some() == self.password.is_some(), || {
            "`registry.username` and `registry.password` go together; set both, or neither".into()
        })?;
        ensure(self.token.is_none() || self.username.is_none(), || {
            "[registry] has both a `username` and a `token`; remove one of them".into()
        })?;
        ensure(self.token.as_ref().is_none_or(Secret::is_token), || {
            "`registry.token` must be ASCII letters, digits or punctuation, with no spaces".into()
        })
    }
}
