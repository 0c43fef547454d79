//! Logical types as text, which is how JSON shows them, and how the crates for times, decimals and UUIDs read them.

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

/// About 1,200 digits. Turning a number into text takes time by the square of its length.
const MAX_DECIMAL_BYTES: usize = 512;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

#[derive(Clone, Copy)]
pub(super) enum Clock {
    Date,
    OfDay,
    Utc,
    Local,
}

/// Each is its length in nanoseconds.
#[derive(Clone, Copy)]
#[repr(i64)]
pub(super) enum Unit {
    Days = 86_400_000_000_000,
    Millis = 1_000_000,
    Micros = 1000,
    Nanos = 1,
}

/// `None` beyond the years -9999 to 9999.
pub(super) fn time_as_text(clock: Clock, unit: Unit, count: i64) -> Option<String> {
    let since = SignedDuration::try_from_nanos_i128(i128::from(count) * unit as i128)?;
    let time = EPOCH.checked_add(since).ok()?;
    Some(match clock {
        Clock::Date => time.date().to_string(),
        Clock::OfDay => Time::MIN.checked_add(since).ok()?.to_string(),
        Clock::Utc => format!("{time}Z"),
        Clock::Local => time.to_string(),
    })
}

/// `None` if it is no such time, or is finer than the unit.
pub(super) fn time_from_text(clock: Clock, unit: Unit, text: &str) -> Option<i64> {
    let time: DateTime = match clock {
        Clock::Date => text.parse::<Date>().ok()?.into(),
        Clock::OfDay => EPOCH.date().to_datetime(text.parse().ok()?),
        Clock::Local => text.parse().ok()?,
        // jiff's timestamps end a day before 9999-12-31, which databases use for "never".
        Clock::Utc => match text.strip_suffix('Z') {
            Some(time) => time.parse().ok()?,
            None => Offset::UTC.to_datetime(text.parse::<Timestamp>().ok()?),
        },
    };
    let nanos = time.duration_since(EPOCH).as_nanos();
    (nanos % unit as i128 == 0).then_some(nanos / unit as i128)?.try_into().ok()
}

pub(super) fn decimal_as_text(bytes: &[u8], scale: i64) -> Option<String> {
    (bytes.len() <= MAX_DECIMAL_BYTES)
        .then(|| BigDecimal::new(BigInt::from_signed_bytes_be(bytes), scale).to_plain_string())
}

/// `None` if it is no number, or would be rounded.
pub(super) fn decimal_from_text(text: &str, scale: i64) -> Option<Vec<u8>> {
    let is_plain = text.len() <= 2 * MAX_DECIMAL_BYTES && !text.contains(['e', 'E']);
    let number: BigDecimal = is_plain.then(|| text.parse().ok())??;
    let scaled = number.with_scale(scale);
    (scaled == number).then(|| scaled.into_bigint_and_exponent().0.to_signed_bytes_be())
}

pub(super) fn uuid_as_text(bytes: &[u8]) -> Option<String> {
    Some(apache_avro::Uuid::from_slice(bytes).ok()?.to_string())
}

pub(super) fn uuid_from_text(text: &str) -> Option<Vec<u8>> {
    Some(text.parse::<apache_avro::Uuid>().ok()?.as_bytes().into())
}
