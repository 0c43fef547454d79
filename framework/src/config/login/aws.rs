//! Tokens for Amazon MSK's IAM login: a URL that is signed by AWS's Signature Version 4, in Base64.
//!
//! reqsign finds the credentials. Its own signer cannot make this URL, which must sign an empty body with no header
//! that says so.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqsign_aws_core::{Credential, DefaultCredentialProvider, EMPTY_STRING_SHA256};
use reqsign_command_execute_tokio::TokioCommandExecute;
use reqsign_core::hash::{hex_hmac_sha256, hex_sha256, hmac_sha256};
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, HttpSend, OsEnv, ProvideCredential};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqsign_file_read_tokio::TokioFileRead;

use crate::model::BoxError;
use crate::web::{http_cause, http_client, read_body};
use crate::{Token, TokenProvider};

const LIFE: Duration = Duration::from_mins(15);
const SERVICE: &str = "kafka-cluster";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A machine outside AWS never answers for its metadata, and the user must hear so before the token's time-out.
const CALL_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_ANSWER_BYTES: usize = 1 << 20;

pub(super) struct Msk {
    region: String,
    credentials: DefaultCredentialProvider,
    context: Context,
}

impl Msk {
    pub(super) fn new(region: &str) -> Self {
        let context = Context::new()
            .with_env(OsEnv)
            .with_file_read(TokioFileRead)
            .with_command_execute(TokioCommandExecute)
            .with_crypto(RustCryptoProvider::new())
            .with_http_send(Http);
        Self { region: region.into(), credentials: DefaultCredentialProvider::new(), context }
    }

    fn signed_url(&self, credential: &Credential, now: Timestamp) -> reqsign_core::Result<String> {
        let (crypto, region) = (self.context.crypto_provider()?, self.region.as_str());
        let (date, time) = (now.format_date(), now.format_iso8601());
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let host = format!("kafka.{region}.{domain}");
        let scope = [&date, region, SERVICE, "aws4_request"];

        // In the order of their names, as the signature needs them.
        let parameters = [
            ("Action", Some(format!("{SERVICE}:Connect"))),
            ("X-Amz-Algorithm", Some("AWS4-HMAC-SHA256".into())),
            ("X-Amz-Credential", Some(format!("{}/{}", credential.access_key_id, scope.join("/")))),
            ("X-Amz-Date", Some(time.clone())),
            ("X-Amz-Expires", Some(LIFE.as_secs().to_string())),
            ("X-Amz-Security-Token", credential.session_token.clone()),
            ("X-Amz-SignedHeaders", Some("host".into())),
        ];
        let pair = |(name, value): (_, Option<String>)| {
            Some(format!("{name}={}", utf8_percent_encode(&value?, ESCAPED)))
        };
        let query = Vec::from_iter(parameters.into_iter().filter_map(pair)).join("&");

        let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{EMPTY_STRING_SHA256}");
        let signed = format!(
            "AWS4-HMAC-SHA256\n{time}\n{}\n{}",
            scope.join("/"),
            hex_sha256(crypto, request.as_bytes())?
        );
        let mut key = format!("AWS4{}", credential.secret_access_key).into_bytes();
        for part in scope {
            key = hmac_sha256(crypto, &key, part.as_bytes())?.into();
        }
        let signature = hex_hmac_sha256(crypto, &key, signed.as_bytes())?;
        Ok(format!("https://{host}/?{query}&X-Amz-Signature={signature}&User-Agent=pawl"))
    }
}

#[async_trait]
impl TokenProvider for Msk {
    async fn token(&self) -> Result<Token, BoxError> {
        let found = self.credentials.provide_credential(&self.context).await;
        let credential = found.map_err(|error| format!("AWS gave no credentials: {error}"))?.ok_or(
            "there are no AWS credentials; give the process a role, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and \
             AWS_SECRET_ACCESS_KEY",
        )?;
        let now = Timestamp::now();
        // MSK refuses a token whose credentials have expired.
        let ends = credential.expires_in.map(Timestamp::as_system_time);
        let expires = ends.into_iter().fold(now.as_system_time() + LIFE, SystemTime::min);
        Ok(Token::new(BASE64_URL_SAFE_NO_PAD.encode(self.signed_url(&credential, now)?), expires))
    }
}

/// Carries reqsign's requests for credentials.
#[derive(Debug)]
struct Http;

impl HttpSend for Http {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        let failed = |error| reqsign_core::Error::unexpected(http_cause(error));
        let request = reqwest::Request::try_from(request).map_err(failed)?;
        let client = http_client(request.url()).timeout(CALL_TIMEOUT);
        // The addresses of a machine's or a container's own metadata are plain HTTP, and mean nothing to a proxy.
        let client = if request.url().scheme() == "http" { client.no_proxy() } else { client };
        let answer = client.build().map_err(failed)?.execute(request).await.map_err(failed)?;
        let (status, headers) = (answer.status(), answer.headers().clone());
        let body = read_body(answer, MAX_ANSWER_BYTES).await.map_err(reqsign_core::Error::unexpected)?;
        let mut response = http::Response::new(body.into());
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Ok(response)
    }
}
