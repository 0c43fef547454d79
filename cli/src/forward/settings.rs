//! The section `[forward]`.

use anyhow::Result;
use pawl::config::{Secret, Sources};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

use super::passing::Passing;
use crate::exit::usage;

#[derive(Debug)]
pub struct Settings {
    pub(super) url: Option<Secret>,
    pub(super) headers: HeaderMap,
    /// Whether values are posted as JSON, by the schema registry.
    pub(super) decodes: bool,
    pub(super) passing: Passing,
    pub(super) sends_key: bool,
}

impl Settings {
    pub fn take(sources: &mut Sources) -> Result<Self> {
        let headers = sources.take_section("forward.headers")?.iter().map(header).collect::<Result<_>>()?;
        let passing = Passing::new(sources.take_list("forward.pass_headers")?)?;
        let mut settings = Self { url: None, headers, decodes: false, passing, sends_key: true };
        for (name, value) in sources.take_section("forward")?.iter() {
            match name {
                "url" => settings.url = Some(value.clone()),
                "send_key" | "send-key" => {
                    let sends_key = value.expose().trim().to_lowercase().parse();
                    settings.sends_key =
                        sends_key.map_err(|_| usage("`forward.send_key` must be true or false"))?;
                }
                "decode" if value.expose().trim().eq_ignore_ascii_case("registry") => settings.decodes = true,
                "decode" => {
                    return Err(usage(
                        "`forward.decode` must be \"registry\"; remove it to post values as they are",
                    ));
                }
                _ => {
                    return Err(usage(format!(
                        "unknown setting `forward.{name}`; [forward] takes `url`, `decode`, `pass_headers` and `send_key`, and headers go in [forward.headers]"
                    )));
                }
            }
        }
        if settings.decodes {
            settings.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        }
        Ok(settings)
    }
}

fn header((name, value): (&str, &Secret)) -> Result<(HeaderName, HeaderValue)> {
    let refuse = |why| usage(format!("[forward.headers]: `{name}` {why}"));
    if name.starts_with("pawl-") || matches!(name, "idempotency-key" | "content-length" | "transfer-encoding")
    {
        return Err(refuse("is Pawl's to set; remove it"));
    }
    let name = name.parse().map_err(|_| refuse("is no header's name; use letters, digits and dashes"))?;
    let mut value = HeaderValue::from_bytes(value.expose().as_bytes())
        .map_err(|_| refuse("has a line break or a control character in its value; remove it"))?;
    value.set_sensitive(true);
    Ok((name, value))
}
