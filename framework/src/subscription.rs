//! Which topics the setting `topics` stands for.

use regex_lite::Regex;

use crate::admin::{Admin, Topic};
use crate::{Error, ErrorKind};

/// Each named topic must exist. A pattern may match nothing yet.
pub(crate) async fn find_topics(admin: &Admin, wanted: &[String]) -> Result<Vec<Topic>, Error> {
    let (patterns, names): (Vec<_>, Vec<_>) = wanted.iter().partition(|name| name.starts_with('^'));
    let mut topics =
        if names.is_empty() { Vec::new() } else { admin.topics(&names).await.map_err(suggest_creating)? };
    if !patterns.is_empty() {
        let patterns: Vec<_> = patterns.into_iter().filter_map(|pattern| Regex::new(pattern).ok()).collect();
        let matches = |topic: &Topic| {
            !names.contains(&&topic.name) && patterns.iter().any(|pattern| pattern.is_match(&topic.name))
        };
        topics.extend(admin.list_topics().await?.into_iter().filter(matches));
    }
    if topics.is_empty() {
        tracing::warn!(topics = ?wanted, "no topic matches yet");
    }
    Ok(topics)
}

fn suggest_creating(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::new(
            error.kind(),
            format!("{error}; check the setting topics, or create it with `pawl topic create`"),
        ),
        _ => error,
    }
}
