//! `forward.pass_headers`: the only headers of a request that a record can set.

use anyhow::Result;
use pawl::Record;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::exit::usage;

/// Most servers refuse a whole request for a longer one.
const MAX_VALUE_BYTES: usize = 8 << 10;
/// These say where a request goes and how it is framed.
const OF_THE_CONNECTION: [&str; 10] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Each name as the record must spell it, and as HTTP has it.
#[derive(Clone, Debug, Default)]
pub struct Passing(Vec<(String, HeaderName)>);

impl Passing {
    pub fn new(names: Vec<String>) -> Result<Self> {
        let check = |name: String| {
            let refuse = |why| usage(format!("forward.pass_headers: `{name}` {why}"));
            let header: HeaderName = name
                .parse()
                .map_err(|_| refuse("is no header's name; list each one, in letters, digits and dashes"))?;
            // Some servers read an underscore as a dash.
            let plain = header.as_str().replace('_', "-");
            if plain.contains('*') {
                return Err(refuse("is a pattern; list each header by its name"));
            } else if plain.starts_with("pawl-")
                || plain == "idempotency-key"
                || OF_THE_CONNECTION.contains(&&*plain)
            {
                return Err(refuse("is Pawl's to set; remove it"));
            }
            Ok((name, header))
        };
        Ok(Self(names.into_iter().map(check).collect::<Result<_>>()?))
    }

    /// Gives way to the headers that the settings give every request.
    pub fn without(mut self, is_fixed: impl Fn(&str) -> bool) -> Self {
        for (name, _) in self.0.extract_if(.., |(_, header)| is_fixed(&header.as_str().replace('_', "-"))) {
            tracing::warn!(
                "forward.pass_headers names {name}, which the settings give a value, so no record sets it"
            );
        }
        self
    }

    /// A value that HTTP cannot carry is left out, since no retry would mend it.
    pub fn of(&self, record: &Record) -> HeaderMap {
        let value = |name| {
            HeaderValue::from_bytes(record.header(name).filter(|value| value.len() <= MAX_VALUE_BYTES)?).ok()
        };
        self.0.iter().filter_map(|(name, header)| Some((header.clone(), value(name)?))).collect()
    }
}
