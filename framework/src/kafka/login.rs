//! Gives a client its tokens for SASL OAUTHBEARER.
//!
//! rdkafka answers librdkafka's requests for a token, but passes no SASL extensions, and so is not used for this.
//! Instead, whoever polls a client first hands it any new token.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::atomic::Ordering;
use std::time::UNIX_EPOCH;

use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::client::Context;
use crate::Token;
use crate::config::Secret;

/// Blocks only until the provider's first answer.
pub(super) fn pass_on_token<Events: Default + Send + Sync>(client: &Client<Context<Events>>) {
    let context = client.context();
    let Some(tokens) = &context.connection().tokens else { return };
    let answer = tokens.answers();
    if context.token_answer.swap(answer, Ordering::Relaxed) != answer
        && context.connection().protocol().starts_with("SASL")
    {
        let extensions = &context.connection().extensions;
        context.note_token(tokens.current().and_then(|token| set_token(client, &token, extensions)));
    }
}

fn set_token<Events: Default + Send + Sync>(
    client: &Client<Context<Events>>,
    token: &Token,
    extensions: &BTreeMap<String, Secret>,
) -> Result<(), String> {
    let c_string = |text: &str| CString::new(text).map_err(|_| "its token holds a NUL character");
    let value = c_string(token.value.expose())?;
    let words = extensions.iter().flat_map(|(name, value)| [name.as_str(), value.expose()]);
    let words = words.map(c_string).collect::<Result<Vec<_>, _>>()?;
    let mut pointers = Vec::from_iter(words.iter().map(|word| word.as_ptr()));
    // librdkafka counts in microseconds, in 64 bits.
    let expires =
        token.expires.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().min(1 << 50) as i64;
    let mut reason = [0; 256];
    // SAFETY: the client is alive, every text ends in NUL and is copied, and each length is that of its array.
    let code = unsafe {
        sys::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            expires,
            // Only for librdkafka's logs: the broker takes the principal from the token.
            c"pawl".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            reason.as_mut_ptr(),
            reason.len(),
        )
    };
    match code.into() {
        Code::NoError => Ok(()),
        _ => Err("its token is malformed, or has just expired".into()),
    }
}
