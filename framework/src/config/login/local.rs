//! Tokens that something else on this machine fetches.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::SystemTime;

use async_trait::async_trait;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::{UNKNOWN_LIFE, expiry_in};
use crate::config::{Secret, file};
use crate::model::BoxError;
use crate::{Token, TokenProvider};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

pub(super) struct TokenFile(pub(super) PathBuf);

#[async_trait]
impl TokenProvider for TokenFile {
    async fn token(&self) -> Result<Token, BoxError> {
        // The token itself is sometimes put where its path belongs.
        let hide_path = |error: crate::Error| {
            error.to_string().replacen(&*self.0.to_string_lossy(), "login.token_file", 1)
        };
        Ok(token_in(&file::read_text(&self.0).map_err(hide_path)?))
    }
}

/// A program and its arguments. Those, and whatever it prints, may be secret, so no error quotes them.
pub(super) struct TokenCommand(pub(super) Vec<Secret>);

#[async_trait]
impl TokenProvider for TokenCommand {
    async fn token(&self) -> Result<Token, BoxError> {
        let mut words = self.0.iter().map(Secret::expose);
        let mut command = Command::new(words.next().unwrap_or_default());
        command
            .args(words)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true);
        let mut child =
            command.spawn().map_err(|error| format!("login.token_command cannot be run: {error}"))?;

        let mut output = String::new();
        let stdout = child.stdout.take().expect("it is piped");
        let read = stdout.take(MAX_OUTPUT_BYTES).read_to_string(&mut output).await;
        if !read.is_ok_and(|bytes| (bytes as u64) < MAX_OUTPUT_BYTES) {
            return Err("login.token_command must print only the token, as text of under 1 MiB".into());
        }
        match child.wait().await? {
            status if status.success() => Ok(token_in(&output)),
            status => {
                Err(format!("login.token_command ended with {status}; run it by hand to see why").into())
            }
        }
    }
}

fn token_in(text: &str) -> Token {
    let token = text.trim();
    Token::new(token, expiry_in(token).unwrap_or_else(|| SystemTime::now() + UNKNOWN_LIFE))
}
