use std::error::Error;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;

use super::with_state;
use crate::model::{BoxError, decode_json};
use crate::{Failure, Handler, Permanent, Record};

/// Makes a handler of an async closure or function that takes the decoded value, or `None` for a tombstone.
///
/// ```
/// use pawl::handler::{Json, typed};
///
/// #[derive(serde::Deserialize)]
/// struct Order {
///     cents: u64,
/// }
///
/// let handler = typed(Json, async |record, order: Option<Order>| {
///     match order {
///         Some(order) => println!("{}: charge {}", record.id(), order.cents),
///         None => println!("{}: cancel", record.id()),
///     }
///     Ok(())
/// });
/// ```
///
/// A record that does not decode fails without a call of the function, as its [`DecodeError`] says.
pub fn typed<T, D, F, Fut>(decoder: D, handle: F) -> impl Handler
where
    T: Send + 'static,
    D: Decoder<T>,
    F: Fn(Record, Option<T>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), Failure>> + Send,
{
    with_state(Arc::new((decoder, handle)), |parts, record| async move {
        let (decoder, handle) = &*parts;
        let value = match record.value() {
            Some(value) => Some(decoder.decode(value, &record).await?),
            None => None,
        };
        handle(record, value).await
    })
}

/// As [`typed`], with a clone of `state` for each call.
pub fn typed_with_state<T, D, S, F, Fut>(decoder: D, state: S, handle: F) -> impl Handler
where
    T: Send + 'static,
    D: Decoder<T>,
    S: Clone + Send + Sync + 'static,
    F: Fn(S, Record, Option<T>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), Failure>> + Send,
{
    typed(decoder, move |record, value| handle(state.clone(), record, value))
}

/// Turns a record's value into a `T`. It may wait, for a schema registry say.
///
/// ```
/// use pawl::handler::{DecodeError, Decoder};
///
/// struct Text;
///
/// #[pawl::async_trait]
/// impl Decoder<String> for Text {
///     async fn decode(&self, value: &[u8], _: &pawl::Record) -> Result<String, DecodeError> {
///         let text = str::from_utf8(value)
///             .map_err(|error| DecodeError::malformed_at("invalid UTF-8", error.valid_up_to()))?;
///         Ok(text.to_owned())
///     }
/// }
/// ```
#[async_trait]
pub trait Decoder<T>: Send + Sync + 'static {
    /// Decodes the `value` of `record`, whose topic or headers may name its format. Tombstones never get here.
    async fn decode(&self, value: &[u8], record: &Record) -> Result<T, DecodeError>;
}

/// Decodes JSON into any type that implements serde's `Deserialize`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

#[async_trait]
impl<T: DeserializeOwned> Decoder<T> for Json {
    async fn decode(&self, value: &[u8], _: &Record) -> Result<T, DecodeError> {
        decode_json(value).map_err(DecodeError::new)
    }
}

/// Why a value was not decoded: it is malformed, or something that the decoder needs is unavailable.
///
/// No error converts into this by `?`, so a decoder has to say which.
#[derive(Debug)]
pub struct DecodeError {
    /// "value" or "key".
    pub(crate) part: &'static str,
    cause: BoxError,
}

impl DecodeError {
    /// The value will never decode, so its record is parked at once.
    ///
    /// `kind` is a constant because it goes to logs and notifications, where the value does not belong.
    pub fn malformed(kind: &'static str) -> Self {
        Self::new(Permanent::new(kind))
    }

    /// As [`malformed`](Self::malformed), with the position of the mistake in the value.
    pub fn malformed_at(kind: &'static str, byte: usize) -> Self {
        Self::new(Permanent::new(format!("{kind} at byte {byte}")))
    }

    /// The value may be sound, but cannot be decoded now. Its record is retried.
    pub fn unavailable(error: impl Into<BoxError>) -> Self {
        Self::new(error)
    }

    pub(crate) fn new(cause: impl Into<BoxError>) -> Self {
        Self { part: "value", cause: cause.into() }
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot decode the {}", self.part)
    }
}

impl Error for DecodeError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.cause)
    }
}
