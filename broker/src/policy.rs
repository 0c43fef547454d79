//! What a managed service refuses and Apache Kafka does not. Each rule is off until a test sets it.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::ErrorCode::{
    InvalidConfig, MessageTooLarge, OffsetMetadataTooLarge, PolicyViolation, UnsupportedCompressionType,
};
use crate::error::{Error, Result};
use crate::log::Header;

const CODECS: [&str; 4] = ["gzip", "snappy", "lz4", "zstd"];
const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub(crate) struct Policy {
    pub(crate) max_offset_metadata_bytes: Option<usize>,
    pub(crate) max_message_bytes: Option<u32>,
    pub(crate) refused_topic_settings: Vec<String>,
    pub(crate) refused_codecs: Vec<String>,
}

impl Policy {
    /// A mistyped codec would refuse nothing, and a test that relies on it would prove nothing.
    pub(crate) fn validate(&self) -> Result<()> {
        match self.refused_codecs.iter().find(|name| !CODECS.contains(&name.as_str())) {
            Some(name) => {
                Err(Error::refused(InvalidConfig, format!("{name:?} is no codec; use one of {CODECS:?}")))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn check_topic_setting(&self, name: &str, value: Option<&str>) -> Result<()> {
        if self.refused_topic_settings.iter().any(|refused| refused == name) {
            return Err(Error::refused(PolicyViolation, format!("this broker lets no client set {name}")));
        }
        let asked = value.and_then(|value| value.trim().parse::<u64>().ok());
        match (name, asked, self.max_message_bytes) {
            ("max.message.bytes", Some(asked), Some(cap)) if asked > cap.into() => {
                Err(Error::refused(PolicyViolation, format!("{name} must be at most {cap}, not {asked}")))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check_batch(&self, batch: &[u8]) -> Result<()> {
        if let Some(cap) = self.max_message_bytes.filter(|&cap| batch.len() > cap as usize) {
            let message = format!("a batch of {} bytes is over this broker's limit, {cap}", batch.len());
            return Err(Error::refused(MessageTooLarge, message));
        }
        let codec = Header::parse(batch).and_then(|header| header.codec_name());
        match self.refused_codecs.iter().find(|refused| Some(refused.as_str()) == codec) {
            Some(codec) => {
                Err(Error::refused(UnsupportedCompressionType, format!("this broker does not take {codec}")))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn check_offset_metadata(&self, metadata: &str) -> Result<()> {
        match self.max_offset_metadata_bytes {
            Some(limit) if metadata.len() > limit => Err(OffsetMetadataTooLarge.into()),
            _ => Ok(()),
        }
    }
}

/// Limits how often each group commits to each partition.
pub(crate) struct CommitQuota {
    per_second: Option<u32>,
    /// When the commits of the last second came, oldest first, by group, topic and partition.
    recent: HashMap<(String, String, i32), VecDeque<Instant>>,
}

impl CommitQuota {
    pub(crate) fn new(per_second: Option<u32>) -> Self {
        Self { per_second, recent: HashMap::new() }
    }

    /// Counts a commit, or says how long it must wait.
    pub(crate) fn admit(
        &mut self,
        group: &str,
        topic: &str,
        partition: i32,
        now: Instant,
    ) -> Result<(), Duration> {
        let Some(per_second) = self.per_second else { return Ok(()) };
        let times = self.recent.entry((group.to_owned(), topic.to_owned(), partition)).or_default();
        times.retain(|&time| now - time < SECOND);
        if times.len() >= per_second as usize {
            return Err(times.front().map_or(SECOND, |&oldest| oldest + SECOND - now));
        }
        times.push_back(now);
        Ok(())
    }

    pub(crate) fn forget_idle(&mut self, now: Instant) {
        self.recent.retain(|_, times| times.back().is_some_and(|&latest| now - latest < SECOND));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_beyond_the_quota_waits_until_the_oldest_is_a_second_old() {
        let (mut quota, start) = (CommitQuota::new(Some(2)), Instant::now());
        let mut commit = |group, partition, millis| {
            let now = start + Duration::from_millis(millis);
            quota.forget_idle(now);
            quota.admit(group, "t", partition, now).map_err(|wait| wait.as_millis())
        };
        assert_eq!([commit("g", 0, 0), commit("g", 0, 600), commit("g", 0, 700)], [Ok(()), Ok(()), Err(300)]);
        assert_eq!([commit("g", 1, 700), commit("other", 0, 700)], [Ok(()), Ok(())]);
        assert_eq!([commit("g", 0, 1000), commit("g", 0, 1100)], [Ok(()), Err(500)]);
    }
}
