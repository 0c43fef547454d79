//! Tokens from an identity provider, by OAuth's grant of client credentials.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use reqwest::header::ACCEPT;
use reqwest::{StatusCode, Url};
use serde_json::Value;

use super::{UNKNOWN_LIFE, expiry_in};
use crate::config::Secret;
use crate::model::BoxError;
use crate::web::{http_cause, http_client, read_body};
use crate::{Error, Token, TokenProvider};

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// Those of RFC 6749. Whatever else a refusal says may quote the request.
const ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

pub(super) struct Oidc {
    url: Url,
    id: String,
    secret: Secret,
    scope: Option<String>,
}

impl Oidc {
    pub(super) fn new(url: &Secret, id: &str, secret: &Secret, scope: Option<String>) -> Result<Self, Error> {
        let url = Url::parse(url.expose())
            .map_err(|why| Error::config(format!("`login.oidc_url` is not a URL: {why}")))?;
        Ok(Self { url, id: escape(id), secret: escape(secret.expose()).into(), scope })
    }

    async fn ask(&self) -> Result<(StatusCode, Value), String> {
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let request = http_client(&self.url).build().map_err(http_cause)?.post(self.url.clone());
        let request =
            request.basic_auth(&self.id, Some(self.secret.expose())).header(ACCEPT, "application/json");
        let response = request.form(&form).send().await.map_err(http_cause)?;
        let status = response.status();
        Ok((
            status,
            serde_json::from_slice(&read_body(response, MAX_ANSWER_BYTES).await?).unwrap_or_default(),
        ))
    }
}

#[async_trait]
impl TokenProvider for Oidc {
    async fn token(&self) -> Result<Token, BoxError> {
        let asked = SystemTime::now();
        let (status, answer) =
            self.ask().await.map_err(|cause| format!("login.oidc_url cannot be reached: {cause}"))?;
        let Some(token) = answer["access_token"].as_str().filter(|_| status.is_success()) else {
            let code = ERROR_CODES.into_iter().find(|&code| answer["error"] == code).unwrap_or("no token");
            return Err(format!(
                "login.oidc_url answered {} ({code}); check that it is the token endpoint, and oidc_client_id, \
                 oidc_client_secret and oidc_scope",
                status.as_u16()
            )
            .into());
        };
        // Some providers give the number as text.
        let seconds = answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let stated = seconds.and_then(|seconds| asked.checked_add(Duration::from_secs(seconds)));
        let expires = stated.into_iter().chain(expiry_in(token)).min();
        Ok(Token::new(token, expires.unwrap_or(asked + UNKNOWN_LIFE)))
    }
}

/// RFC 6749 has providers form-decode the credentials, and not all do. So only what decoding would change is escaped.
fn escape(text: &str) -> String {
    text.replace('%', "%25").replace('+', "%2B")
}
