//! The section `[login]`: where the tokens for SASL OAUTHBEARER come from.

#[cfg(feature = "aws")]
mod aws;
mod local;
#[cfg(feature = "oidc")]
mod oidc;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde::Deserialize;

use self::local::{TokenCommand, TokenFile};
use super::validate::{ensure, is_web_url};
use super::{Secret, TokenSource};
use crate::Error;

/// The settings that each choose a way to log in.
pub(super) const WAYS: [&str; 4] =
    ["login.token_file", "login.token_command", "login.oidc_url", "login.aws_msk_region"];
const EXTENSIONS: &str = "login.extensions.";
/// How long a token is taken to last if nothing says.
const UNKNOWN_LIFE: Duration = Duration::from_mins(5);
const FILE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub(super) struct Login {
    pub(super) token_file: Option<PathBuf>,
    pub(super) token_command: Option<Vec<Secret>>,
    pub(super) oidc_url: Option<Secret>,
    pub(super) oidc_client_id: Option<String>,
    pub(super) oidc_client_secret: Option<Secret>,
    pub(super) oidc_scope: Option<String>,
    pub(super) aws_msk_region: Option<String>,
    pub(super) extensions: BTreeMap<String, Secret>,
}

impl Login {
    /// Nothing is read, run or called until a client connects.
    pub(super) fn tokens(&self, brokers: &str) -> Result<Option<Arc<TokenSource>>, Error> {
        let has_oidc_details =
            self.oidc_client_id.is_some() || self.oidc_client_secret.is_some() || self.oidc_scope.is_some();
        ensure(self.oidc_url.is_some() || !has_oidc_details, || {
            "[login] has settings for OIDC, but no `oidc_url`; set it to the provider's token endpoint".into()
        })?;
        Ok(Some(match (&self.token_file, &self.token_command, &self.oidc_url, &self.aws_msk_region) {
            (None, None, None, None) => return Ok(None),
            (Some(path), None, None, None) => {
                TokenSource::asking_every(FILE_INTERVAL, TokenFile(path.clone()))
            }
            (None, Some(command), None, None) => TokenSource::new(TokenCommand(command.clone())),
            (None, None, Some(url), None) => self.oidc(url)?,
            (None, None, None, Some(region)) => aws_msk(&region_of(region, brokers)?)?,
            _ => {
                return Err(Error::config(
                    "[login] has more than one of `token_file`, `token_command`, `oidc_url` and `aws_msk_region`; keep one",
                ));
            }
        }))
    }

    pub(super) fn add_extension(&mut self, name: &str, value: &str) -> Result<(), Error> {
        check_extension(name, value)?;
        self.extensions.insert(name.into(), value.into());
        Ok(())
    }

    fn oidc(&self, url: &Secret) -> Result<Arc<TokenSource>, Error> {
        ensure(is_web_url(url.expose()), || {
            "`login.oidc_url` must be a URL that starts with https:// or http://, with no spaces".into()
        })?;
        match (&self.oidc_client_id, &self.oidc_client_secret) {
            #[cfg(feature = "oidc")]
            (Some(id), Some(secret)) => {
                Ok(TokenSource::new(oidc::Oidc::new(url, id, secret, self.oidc_scope.clone())?))
            }
            #[cfg(not(feature = "oidc"))]
            (Some(_), Some(_)) => Err(lacks_feature("oidc_url", "oidc")),
            _ => Err(Error::config(
                "`login.oidc_url` needs `oidc_client_id` and `oidc_client_secret`; set both",
            )),
        }
    }
}

#[cfg(feature = "aws")]
fn aws_msk(region: &str) -> Result<Arc<TokenSource>, Error> {
    Ok(TokenSource::new(aws::Msk::new(region)))
}

#[cfg(not(feature = "aws"))]
fn aws_msk(_region: &str) -> Result<Arc<TokenSource>, Error> {
    Err(lacks_feature("aws_msk_region", "aws"))
}

#[cfg(not(all(feature = "aws", feature = "oidc")))]
fn lacks_feature(setting: &str, feature: &str) -> Error {
    Error::config(format!("`login.{setting}` needs the `{feature}` feature of pawl-kafka; turn it on"))
}

/// With `auto`, the region is the one in the brokers' names, such as `b-1.x.kafka.eu-west-1.amazonaws.com`.
fn region_of(setting: &str, brokers: &str) -> Result<String, Error> {
    let in_name = brokers.split_once(".amazonaws.com").and_then(|(host, _)| host.rsplit('.').next());
    let region = if setting == "auto" { in_name.unwrap_or_default() } else { setting };
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    ensure(region.contains('-') && region.bytes().all(is_legal), || {
        "MSK's region is not known; set `aws_msk_region` under [login] to one such as \"eu-west-1\"".into()
    })?;
    Ok(region.into())
}

/// The extension's name in a key such as `login.extensions.logicalCluster`.
pub(super) fn split_extension(key: &str) -> Option<&str> {
    let (section, name) = key.split_at_checked(EXTENSIONS.len())?;
    section.eq_ignore_ascii_case(EXTENSIONS).then_some(name)
}

/// Takes items such as `logicalCluster=lkc-1`.
pub(super) fn parse_extensions(items: &[String]) -> Result<BTreeMap<String, Secret>, Error> {
    let parse = |item: &String| {
        let (name, value) =
            item.split_once('=').ok_or_else(|| Error::config("write each extension as name=value"))?;
        check_extension(name.trim(), value.trim())?;
        Ok((name.trim().into(), value.trim().into()))
    };
    items.iter().map(parse).collect()
}

/// The rules of RFC 7628.
fn check_extension(name: &str, value: &str) -> Result<(), Error> {
    ensure(
        !name.is_empty() && name != "auth" && name.bytes().all(|byte| byte.is_ascii_alphabetic()),
        || "an extension's name must be ASCII letters, and not `auth`".into(),
    )?;
    ensure(!value.is_empty() && value.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()), || {
        "an extension's value must be printable ASCII".into()
    })
}

/// When a token says that it expires, if it is a JWT. Only the broker checks its signature.
fn expiry_in(token: &str) -> Option<SystemTime> {
    #[derive(Deserialize)]
    struct Claims {
        exp: f64,
    }
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let Claims { exp } = serde_json::from_slice(&claims).ok()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(exp).ok()?)
}
