//! Which topics the setting `topics` stands for.
//!
//! Pawl matches patterns itself, and gives librdkafka only names. librdkafka has one dialect of regular expressions
//! for each group protocol, and neither is the one that checks the setting.

use std::fmt::Display;

use regex_lite::Regex;

use crate::{Config, Error};

#[derive(Clone, Debug)]
pub(crate) struct Subscription {
    names: Vec<String>,
    patterns: Vec<Regex>,
    /// The topics to which the worker writes its dead letters.
    own: [Option<String>; 2],
}

impl Subscription {
    pub(crate) fn of(config: &Config) -> Result<Self, Error> {
        let (patterns, names): (Vec<_>, Vec<_>) =
            config.topics.iter().cloned().partition(|topic| is_pattern(topic));
        let patterns = patterns.iter().map(|pattern| parse_pattern(pattern)).collect::<Result<_, _>>()?;
        let copy = config.live.as_ref().map_or(&config.dead_letters.topic, |live| &live.copy_topic);
        let own = [copy.clone(), config.dead_letters.publish_to.clone()];
        Ok(Self { names, patterns, own })
    }

    /// The topics that are named outright.
    pub(crate) fn names(&self) -> &[String] {
        &self.names
    }

    pub(crate) fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// Whether a pattern brings the topic in, beyond the named ones.
    pub(crate) fn matches(&self, name: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.is_match(name))
            && !self.own.iter().flatten().any(|own| own == name)
            && !self.names.iter().any(|named| named == name)
    }
}

pub(crate) fn is_pattern(topic: &str) -> bool {
    topic.starts_with('^')
}

fn parse_pattern(pattern: &str) -> Result<Regex, Error> {
    let bad = |why: &dyn Display| {
        Error::config(format!("\"{pattern:.260}\" in `topics` is not a regular expression: {why}"))
    };
    if pattern.contains(char::is_control) {
        return Err(bad(&"it holds a control character"));
    }
    Regex::new(pattern).map_err(|error| bad(&error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_from_the_start_of_a_name_and_to_its_end_only_if_told() {
        let topics = ["orders-7", "orders-7-eu", "orders-d", "old-orders-7", "orders.pawl", "dlt", "orders"];
        for (pattern, expected) in [
            (r"^orders-\d+$", &["orders-7"][..]),
            ("^orders-[[:digit:]]{1,3}", &["orders-7", "orders-7-eu"]),
            ("^(?i)ORDERS-D", &["orders-d"]),
            ("^.*", &["orders-7", "orders-7-eu", "orders-d", "old-orders-7"]),
        ] {
            let config = Config::builder().topics([pattern, "orders"]).dead_letters_topic("orders.pawl");
            let subscription = Subscription::of(&config.publish_to("dlt").0).unwrap();
            let matched: Vec<_> = topics.into_iter().filter(|name| subscription.matches(name)).collect();
            assert_eq!(matched, expected, "{pattern}");
        }
    }
}
