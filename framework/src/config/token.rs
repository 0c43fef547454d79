//! Tokens for SASL OAUTHBEARER.
//!
//! A client takes its token on whichever thread polls it. So the provider runs on a thread and a runtime of its own
//! and keeps a fresh token ready, and only the very first request has to wait.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::{Condvar, Mutex};
use tokio::runtime::Builder;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::config::Secret;
use crate::model::{BoxError, one_line};
use crate::runtime::spawn_thread;

const PROVIDER_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(2);
const SHORTEST_REFRESH: Duration = Duration::from_millis(250);

/// Fetches the tokens with which Pawl logs in by SASL OAUTHBEARER. An async closure will do:
///
/// ```
/// # use std::time::{Duration, SystemTime};
/// # async fn ask_identity_service() -> std::io::Result<String> { Ok("a.b.c".into()) }
/// let connection = pawl::Connection::new("kafka.example.com:9098").with_token_provider(|| async {
///     let jwt = ask_identity_service().await?;
///     Ok(pawl::Token::new(jwt, SystemTime::now() + Duration::from_secs(900)))
/// });
/// ```
///
/// It is called when the first client connects, and again whenever half of a token's life has passed. A call
/// that fails, panics or takes over 10 seconds is tried again, and the last token serves until it expires.
/// Calls run one at a time, on a tokio runtime that Pawl keeps for them. Keep secrets out of the error's text.
#[async_trait]
pub trait TokenProvider: Send + Sync + 'static {
    /// Fetches a new token.
    async fn token(&self) -> Result<Token, BoxError>;
}

#[async_trait]
impl<F, Fut> TokenProvider for F
where
    F: Fn() -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Token, BoxError>> + Send,
{
    async fn token(&self) -> Result<Token, BoxError> {
        self().await
    }
}

/// A bearer token from a [`TokenProvider`].
#[derive(Clone, Debug)]
pub struct Token {
    pub(crate) value: Secret,
    pub(crate) expires: SystemTime,
}

impl Token {
    /// A token that the brokers accept until `expires`.
    pub fn new(value: impl Into<Secret>, expires: SystemTime) -> Self {
        Self { value: value.into(), expires }
    }

    fn life_left(&self) -> Option<Duration> {
        self.expires.duration_since(SystemTime::now()).ok()
    }
}

/// One provider's latest token, shared by every client of a connection. Dropping it ends the refreshing.
pub(crate) struct TokenSource {
    refresher: Arc<Refresher>,
    /// Set by the first request, which starts the thread.
    first_answer_due: OnceLock<Instant>,
    stop: DropGuard,
}

impl TokenSource {
    pub(crate) fn new(provider: impl TokenProvider) -> Arc<Self> {
        Self::asking_every(Duration::MAX, provider)
    }

    /// For a provider whose token may be replaced long before it expires.
    pub(super) fn asking_every(interval: Duration, provider: impl TokenProvider) -> Arc<Self> {
        let refresher = Refresher {
            provider: Box::new(provider),
            interval,
            latest: Mutex::default(),
            answers: AtomicU64::new(0),
            answered: Condvar::new(),
        };
        let stop = CancellationToken::new().drop_guard();
        Arc::new(Self { refresher: Arc::new(refresher), first_answer_due: OnceLock::new(), stop })
    }

    /// A token that has not expired, or why there is none. Blocks only until the provider's first answer.
    pub(crate) fn current(&self) -> Result<Token, String> {
        let due = *self.first_answer_due.get_or_init(|| {
            self.start();
            Instant::now() + PROVIDER_TIMEOUT
        });
        let mut latest = self.refresher.latest.lock();
        let unanswered = |latest: &mut Latest| latest.token.is_none() && latest.failure.is_none();
        self.refresher.answered.wait_while_until(&mut latest, unanswered, due);
        let token = latest.token.clone().filter(|token| token.life_left().is_some());
        token.ok_or_else(|| latest.failure.clone().unwrap_or_else(no_answer))
    }

    /// Rises whenever [`current`](Self::current) may have changed.
    pub(crate) fn answers(&self) -> u64 {
        self.refresher.answers.load(Ordering::Acquire)
    }

    fn start(&self) {
        let refresher = Arc::clone(&self.refresher);
        let stop = self.stop.token().clone();
        let started =
            spawn_thread("pawl-token", move || match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => _ = runtime.block_on(stop.run_until_cancelled(refresher.run())),
                Err(error) => refresher.publish(Err(format!("its runtime did not start: {error}"))),
            });
        if let Err(error) = started {
            self.refresher.publish(Err(error.to_string()));
        }
    }
}

impl fmt::Debug for TokenSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TokenProvider")
    }
}

struct Refresher {
    provider: Box<dyn TokenProvider>,
    interval: Duration,
    latest: Mutex<Latest>,
    answers: AtomicU64,
    answered: Condvar,
}

#[derive(Default)]
struct Latest {
    token: Option<Token>,
    failure: Option<String>,
}

impl Refresher {
    async fn run(&self) {
        loop {
            let answer = self.ask().await;
            let life = answer.as_ref().ok().and_then(Token::life_left);
            self.publish(answer);
            let pause = life.map_or(RETRY_DELAY, |life| (life / 2).max(SHORTEST_REFRESH));
            tokio::time::sleep(pause.min(self.interval)).await;
        }
    }

    async fn ask(&self) -> Result<Token, String> {
        let call = AssertUnwindSafe(async { self.provider.token().await }).catch_unwind();
        let token = tokio::time::timeout(PROVIDER_TIMEOUT, call)
            .await
            .map_err(|_| no_answer())?
            .map_err(|_| "it panicked")?
            .map_err(|error| one_line(&error.to_string()))?;
        // RFC 7628's alphabet. librdkafka checks it too, but would quote the token.
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte);
        if token.value.expose().is_empty() || !token.value.expose().bytes().all(legal) {
            return Err(
                "its token is empty, or holds a space, a line end or another illegal character".into()
            );
        }
        token.life_left().ok_or("its token has already expired")?;
        Ok(token)
    }

    fn publish(&self, answer: Result<Token, String>) {
        let mut latest = self.latest.lock();
        match answer {
            Ok(token) => *latest = Latest { token: Some(token), failure: None },
            Err(failure) => {
                // With no token at all, the client that asked reports the failure.
                if latest.token.is_some() && latest.failure.is_none() {
                    tracing::warn!("the token provider failed, and is being tried again: {failure}");
                }
                latest.failure = Some(failure);
            }
        }
        self.answers.fetch_add(1, Ordering::Release);
        self.answered.notify_all();
    }
}

fn no_answer() -> String {
    format!("it gave no answer within {} seconds", PROVIDER_TIMEOUT.as_secs())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::mpsc;

    use super::*;
    use pawl_waiting::until;

    const HOUR: Duration = Duration::from_hours(1);

    fn lasting(value: &str, life: Duration) -> Token {
        Token::new(value, SystemTime::now() + life)
    }

    #[tokio::test(flavor = "current_thread")]
    async fn asking_from_the_only_thread_of_a_runtime_does_not_deadlock() {
        let source = TokenSource::new(|| async {
            tokio::spawn(tokio::time::sleep(Duration::from_millis(1))).await?;
            Ok(lasting("a.b.c", HOUR))
        });
        assert_eq!(source.current().unwrap().value.expose(), "a.b.c");
    }

    #[test]
    fn a_provider_that_fails_in_any_way_gives_a_plain_reason() {
        let reason = |source: Arc<TokenSource>| source.current().unwrap_err();
        assert_eq!(reason(TokenSource::new(|| async { Err("no\nluck".into()) })), r"no\nluck");
        assert_eq!(reason(TokenSource::new(|| async { panic!("on purpose") })), "it panicked");
        assert!(reason(TokenSource::new(|| async { Ok(lasting("a.b\n", HOUR)) })).contains("a line end"));
        assert!(
            reason(TokenSource::new(|| async { Ok(Token::new("a", SystemTime::UNIX_EPOCH)) }))
                .contains("expired")
        );
    }

    #[test]
    fn a_provider_that_blocks_its_thread_gives_a_plain_reason() {
        let (_release, released) = mpsc::channel::<()>();
        let released = Mutex::new(released);
        let source =
            TokenSource::new(move || std::future::ready(Err(released.lock().recv().unwrap_err().into())));
        assert_eq!(source.current().unwrap_err(), "it gave no answer within 10 seconds");
    }

    #[tokio::test]
    async fn tokens_are_renewed_through_failures_until_the_source_is_dropped() {
        let (called, calls) = mpsc::channel();
        let count = AtomicUsize::new(0);
        let source = TokenSource::new(move || {
            let call = count.fetch_add(1, Ordering::Relaxed);
            called.send(call).unwrap();
            std::future::ready(match call {
                0 => Ok(lasting("first", Duration::from_secs(1))),
                1 => Err("a passing failure".into()),
                _ => Ok(lasting("later", HOUR)),
            })
        });
        until(async || source.current().is_ok_and(|token| token.value.expose() == "later")).await;
        assert_eq!(Vec::from_iter(calls.try_iter()), [0, 1, 2]);
        drop(source);
        assert_eq!(calls.recv_timeout(Duration::from_mins(1)), Err(mpsc::RecvTimeoutError::Disconnected));
    }
}
