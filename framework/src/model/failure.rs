//! How a handler says what should happen to a record that it could not handle.

use std::error::Error;
use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;

/// The most bytes of an error's text that are kept.
const MAX_ERROR_TEXT: usize = 1024;

/// A call's failure, which tells Pawl what to do next.
///
/// | Made by | What happens |
/// |---|---|
/// | `?` on any error, or [`Failure::retry`] | retried with backoff, then parked and replayed later |
/// | [`Failure::retry_after`] | the same, after the given delay |
/// | [`Failure::permanent`], or `?` after [`ResultExt::permanent`] | parked at once, for an operator |
/// | [`Failure::defer`] | called again after the given delay, with no attempt spent |
///
/// Every error converts into a `Failure`, so it cannot itself implement [`Error`]. The error's text, with its
/// sources, is logged, stored and sent to the webhook: keep record contents out of it.
pub struct Failure {
    error: BoxError,
    delay: Option<Duration>,
}

impl Failure {
    /// A failure that may pass.
    pub fn retry(error: impl Into<BoxError>) -> Self {
        let mut failure = Self { error: error.into(), delay: None };
        let delay = failure.chain().find_map(|error| error.downcast_ref::<Delay>()).map(|mark| mark.delay);
        failure.delay = delay;
        failure
    }

    /// A failure that should pass after `delay`, as when a service answers with `Retry-After`.
    ///
    /// With [tenants](crate::config::Tenants), none of the tenant's records starts meanwhile. Without them, a delay above
    /// `retry.max` parks the record, due at that time, unless most calls ask for a delay. The worker then waits instead.
    pub fn retry_after(delay: Duration, error: impl Into<BoxError>) -> Self {
        Self { error: error.into(), delay: Some(delay) }
    }

    /// Not now: the record is called again after `delay`. That spends no attempt, and is no sign of an outage.
    ///
    /// Up to `retry.max`, it waits in memory, and the later records of its key wait behind it. For longer, it waits in the
    /// store as a parked record does, so its key goes on unless the ordering is `strict-key`.
    pub fn defer(delay: Duration) -> Self {
        Self::retry_after(delay, NotNow)
    }

    /// A failure that no retry can mend.
    pub fn permanent(error: impl Into<BoxError>) -> Self {
        Self::retry(Permanent::new(error))
    }

    /// Whether the error, or any of its sources, is [`Permanent`].
    pub fn is_permanent(&self) -> bool {
        self.chain().any(|error| error.is::<Marker>())
    }

    /// The delay given to [`retry_after`](Self::retry_after) or [`defer`](Self::defer).
    pub fn delay(&self) -> Option<Duration> {
        self.delay
    }

    /// The error, or the first of its sources, that is an `E`. It looks inside [`Permanent`].
    ///
    /// `anyhow` hides the type of the error that it was made from, but not those of that error's sources.
    ///
    /// ```
    /// let failure = pawl::Failure::permanent(std::io::Error::other("card refused"));
    /// assert!(failure.downcast_ref::<std::io::Error>().is_some());
    /// ```
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.chain().find_map(|error| {
            error.downcast_ref().or_else(|| error.downcast_ref::<Marker>()?.0.downcast_ref())
        })
    }

    /// Gives up the error, for code that wants one. A `Failure` that is made from it again, or from an error that has it as a
    /// source, is as permanent as this one and has the same delay.
    pub fn into_error(self) -> Box<dyn Error + Send + Sync> {
        match self.delay {
            Some(delay) => Box::new(Delayed(Delay { delay, error: self.error })),
            None => self.error,
        }
    }

    /// What the engine needs to know.
    pub(crate) fn summarize(&self) -> Failed {
        let next = match self.delay {
            _ if self.is_permanent() => Next::GiveUp,
            Some(delay) if self.chain().any(|error| error.is::<NotNow>()) => Next::Defer(delay),
            Some(delay) => Next::RetryAfter(delay),
            None if self.chain().any(|error| error.is::<Unavailable>()) => Next::Unavailable,
            None => Next::Retry,
        };
        let mut text = self.to_string();
        if text.len() > MAX_ERROR_TEXT {
            text.truncate(text.floor_char_boundary(MAX_ERROR_TEXT - '…'.len_utf8()));
            text.push('…');
        }
        Failed { next, error: text.into() }
    }

    fn chain(&self) -> impl Iterator<Item = &(dyn Error + 'static)> {
        // The limit ends a chain that is its own source.
        std::iter::successors(Some(&*self.error as &(dyn Error + 'static)), |&error| error.source()).take(64)
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::retry(error)
    }
}

/// The error and its sources, joined by colons.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        for error in self.chain().filter(|error| !error.is::<Marker>()) {
            let link = describe(error);
            // Many errors repeat their source in their own text.
            if !text.ends_with(&link) {
                let separator = if text.is_empty() { "" } else { ": " };
                write!(text, "{separator}{link}")?;
            }
        }
        f.write_str(&text)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failure")
            .field("error", &self.to_string())
            .field("permanent", &self.is_permanent())
            .field("delay", &self.delay)
            .finish()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the handler put the record off")]
struct NotNow;

/// An error with its delay. The mark is one link down, for the reason given at [`Marker`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Delayed(#[source] Delay);

#[derive(Debug, thiserror::Error)]
#[error("{}", describe(&**error))]
struct Delay {
    delay: Duration,
    #[source]
    error: BoxError,
}

/// Something that Pawl itself needs for the record is down, so the record has had no fair try.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unavailable(pub(crate) Arc<str>);

/// An error that no retry can mend.
///
/// The mark lives in the chain of sources, so it survives boxing, `anyhow` and added context.
#[derive(Debug, thiserror::Error)]
#[error("{}", describe(&*self.0.0))]
pub struct Permanent(#[source] Marker);

impl Permanent {
    /// Marks an error as permanent.
    pub fn new(error: impl Into<BoxError>) -> Self {
        Self(Marker(error.into()))
    }
}

/// What `is_permanent` looks for. It cannot look for `Permanent`: wrappers such as `anyhow` hide the type of the
/// error that they hold, and the record would be retried. They do not hide the types of that error's sources.
#[derive(Debug)]
struct Marker(BoxError);

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a retry cannot help")
    }
}

impl Error for Marker {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source()
    }
}

/// Adds [`permanent`](Self::permanent) to every `Result`.
pub trait ResultExt<T> {
    /// Marks the error, if there is one, as [`Permanent`].
    ///
    /// ```
    /// use pawl::ResultExt;
    ///
    /// fn cents(text: &str) -> Result<u64, pawl::Failure> {
    ///     Ok(text.parse().permanent()?)
    /// }
    /// assert!(cents("a lot").unwrap_err().is_permanent());
    /// ```
    fn permanent(self) -> Result<T, Permanent>;
}

impl<T, E: Into<BoxError>> ResultExt<T> for Result<T, E> {
    fn permanent(self) -> Result<T, Permanent> {
        self.map_err(Permanent::new)
    }
}

pub(crate) fn decode_json<'a, T: Deserialize<'a>>(value: &'a [u8]) -> Result<T, Permanent> {
    // Decoding to text first would read each record twice, and refuse stray bytes in fields that `T` ignores.
    let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
    serde_json::from_slice(value).map_err(|error| Permanent::new(describe_json(&error)))
}

fn describe(error: &(dyn Error + 'static)) -> String {
    error.downcast_ref().map_or_else(|| error.to_string(), describe_json)
}

/// serde quotes the data that it could not take. This keeps only what comes from the expected type.
pub(crate) fn describe_json(error: &serde_json::Error) -> String {
    let text = error.to_string();
    if !error.is_data() {
        return format!("invalid JSON: {text}");
    }
    let position = format!(" at line {} column {}", error.line(), error.column());
    let text = text.strip_suffix(&position).unwrap_or(&text);
    let kinds = ["invalid type", "invalid value", "invalid length", "unknown variant", "unknown field"];
    let kind = kinds.into_iter().find(|kind| text.starts_with(kind));
    let mistake = match (kind, text.rsplit_once(", expected ")) {
        _ if text.starts_with("missing field `") || text.starts_with("duplicate field `") => text.to_owned(),
        (Some(kind), Some((_, expected))) => format!("{kind}, expected {expected}"),
        (kind, _) => kind.unwrap_or("invalid value").to_owned(),
    };
    format!("unexpected JSON: {mistake}{position}")
}

/// A failure as the worker keeps it.
#[derive(Clone, Debug)]
pub(crate) struct Failed {
    pub(crate) next: Next,
    pub(crate) error: Arc<str>,
}

/// What a failure asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Retry,
    /// As `Retry`, for a call that the pool has cut short.
    TimedOut,
    /// As `Retry`, but it spends no attempt, and so never parks the record.
    Unavailable,
    RetryAfter(Duration),
    Defer(Duration),
    GiveUp,
}

impl Next {
    /// Whether the downstream may be to blame.
    pub(crate) fn may_be_outage(self) -> bool {
        matches!(self, Self::Retry | Self::TimedOut | Self::Unavailable | Self::RetryAfter(_))
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    fn refused() -> Result<(), Permanent> {
        Err(std::io::Error::other("card refused")).permanent()
    }

    #[test]
    fn permanence_survives_anyhow_context_and_boxing() {
        let wrapped: [Failure; 5] = [
            refused().unwrap_err().into(),
            anyhow::Error::from(refused().unwrap_err()).into(),
            refused().context("charging").context("billing").unwrap_err().into(),
            BoxError::from(refused().unwrap_err()).into(),
            std::io::Error::other(refused().unwrap_err()).into(),
        ];
        for failure in wrapped {
            assert_eq!(failure.summarize().next, Next::GiveUp, "{failure:?}");
        }
        assert_eq!(Failure::from(anyhow::anyhow!("busy")).summarize().next, Next::Retry);
    }

    #[test]
    fn a_failure_is_the_same_after_it_was_an_error() {
        let (delay, cause) = (Duration::from_secs(5), || std::io::Error::other("busy"));
        for make in [
            &(|| Failure::retry(cause())) as &dyn Fn() -> Failure,
            &|| Failure::permanent(cause()),
            &|| Failure::retry_after(delay, cause()),
            &|| Failure::defer(delay),
        ] {
            let (before, after) = (make().summarize(), Failure::from(make().into_error()));
            assert_eq!((after.summarize().next, after.summarize().error), (before.next, before.error));
            assert_eq!(after.downcast_ref::<std::io::Error>().is_some(), before.next != Next::Defer(delay));
            let wrapped = Failure::from(anyhow::Error::from_boxed(make().into_error()).context("sending"));
            assert_eq!(wrapped.summarize().next, before.next);
        }
    }

    #[test]
    fn the_text_gives_each_cause_once() {
        let failure = Failure::from(refused().context("charging").unwrap_err());
        assert_eq!(failure.to_string(), "charging: card refused");
    }

    #[test]
    fn a_huge_error_text_is_cut() {
        let error = Failure::retry("é".repeat(1 << 20)).summarize().error;
        assert!(error.len() <= MAX_ERROR_TEXT && error.ends_with("é…"));
    }

    #[test]
    fn json_errors_from_the_handler_itself_quote_no_data() {
        let error = || serde_json::from_str::<u32>(r#""4111, expected 4111""#);
        let failures: [Failure; 3] = [
            error().unwrap_err().into(),
            error().permanent().unwrap_err().into(),
            error().context("reading").unwrap_err().into(),
        ];
        for failure in failures {
            let text = failure.to_string();
            assert!(text.ends_with("invalid type, expected u32 at line 1 column 21"), "{text}");
            assert!(!text.contains("4111"), "{text}");
        }
    }
}
