//! Tries what a worker would need at its start, with no change to the cluster.

use std::time::Duration;

use serde::Serialize;

use crate::admin::{Admin, NewTopic, Right, Topic};
use crate::config::Subscription;
use crate::dead_letters::copy::CopyTopic;
use crate::{Config, Error, ErrorKind};

/// What [`check`] has found out about one thing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// `settings`, `login`, `topic`, `group`, `copy`, `publish_to` or `registry`.
    pub subject: &'static str,
    /// Whether a worker could run.
    pub verdict: Verdict,
    /// What was found, with the mend if it is wrong.
    pub message: String,
}

/// How good a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// All is well.
    Ok,
    /// A worker would run, but somebody should look.
    Warning,
    /// A worker would not start, or could not do its work.
    Failed,
}

/// Tries the settings, the login, the topics, the rights, the topic copy and the registry. It joins no group, and
/// writes nothing.
pub async fn check(config: &Config) -> Vec<Finding> {
    let mut checker = Checker { config, findings: Vec::new() };
    let settings = config.validate().and_then(|()| Subscription::of(config));
    if let Some(subscription) = checker.note("settings", settings, |_| "they are valid".into()) {
        let connected = Admin::connect(&config.connection()).await;
        let welcome =
            |admin: &Admin| format!("{} answers, as the cluster {}", config.brokers, admin.cluster_id());
        if let Some(admin) = checker.note("login", connected, welcome) {
            let topics = checker.check_topics(&admin, &subscription).await;
            checker.check_group(&admin, &topics).await;
            checker.check_copy(&admin, &topics).await;
            checker.check_publishing(&admin).await;
        }
        #[cfg(feature = "registry")]
        checker.check_registry().await;
    }
    checker.findings
}

struct Checker<'a> {
    config: &'a Config,
    findings: Vec<Finding>,
}

impl Checker<'_> {
    /// Returns those that can be consumed.
    async fn check_topics(&mut self, admin: &Admin, subscription: &Subscription) -> Vec<Topic> {
        let mut names = subscription.names().to_vec();
        match admin.matching_topics(subscription).await {
            Ok(matching) if matching.is_empty() && subscription.has_patterns() => self.add(
                "topic",
                Verdict::Warning,
                "no topic that this user may see matches a pattern in `topics`".into(),
            ),
            Ok(matching) => names.extend(matching.into_iter().map(|topic| topic.name)),
            Err(error) => self.add("topic", Verdict::Failed, error.to_string()),
        }
        let has_copy = self.config.dead_letters.topic.is_some();
        let rights: &[_] = if has_copy { &[Right::Read, Right::DescribeConfigs] } else { &[Right::Read] };
        let mut topics = Vec::new();
        for name in names {
            let found = self.usable_topic("topic", admin, &name, rights).await;
            topics.extend(self.note("topic", found, |topic| match topic.partitions.len() {
                1 => format!("{name} has 1 partition"),
                partitions => format!("{name} has {partitions} partitions"),
            }));
        }
        topics
    }

    async fn check_group(&mut self, admin: &Admin, readable: &[Topic]) {
        let group = &self.config.group;
        match readable.first() {
            Some(topic) => {
                _ = self.note("group", admin.check_may_commit(group, topic).await, |()| {
                    format!("this user may join {group}")
                })
            }
            None => self.add(
                "group",
                Verdict::Warning,
                format!("{group} cannot be tried until a topic can be read"),
            ),
        }
    }

    async fn check_copy(&mut self, admin: &Admin, sources: &[Topic]) {
        let Some(name) = &self.config.dead_letters.topic else { return };
        let inspected = match self
            .usable_topic("copy", admin, name, &[Right::Read, Right::Write, Right::DescribeConfigs])
            .await
        {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let created =
                    admin.check_new_topic(&NewTopic::new(name, 1).config("cleanup.policy", "compact")).await;
                self.note("copy", created, |()| {
                    format!("{name} does not exist yet, and a worker may create it")
                });
                return;
            }
            Err(error) => Err(error),
            Ok(_) => CopyTopic::new(name, self.config, admin, sources, Duration::ZERO).inspect().await,
        };
        for weakness in self.note("copy", inspected, |_| format!("{name} can be used")).into_iter().flatten()
        {
            self.add("copy", Verdict::Warning, weakness);
        }
    }

    async fn check_publishing(&mut self, admin: &Admin) {
        let Some(name) = &self.config.dead_letters.publish_to else { return };
        let found = self.usable_topic("publish_to", admin, name, &[Right::Write]).await;
        self.note("publish_to", found, |_| format!("{name} can be used"));
        // A worker needs no right to read its settings.
        let settings = admin.topic_configs(name).await.unwrap_or_default();
        if settings.get("cleanup.policy").is_some_and(|policy| policy.value.contains("compact")) {
            let why = "is compacted, so it keeps one record of each key, and refuses those with none; set cleanup.policy=delete";
            self.add("publish_to", Verdict::Warning, format!("{name} {why}"));
        }
    }

    #[cfg(feature = "registry")]
    async fn check_registry(&mut self) {
        if self.config.registry.url.is_some() {
            let answer = async {
                crate::registry::Registry::new(&self.config.registry)?.check().await.map_err(Error::config)
            };
            self.note("registry", answer.await, |()| "it answers, and takes the login".into());
        }
    }

    async fn usable_topic(
        &mut self,
        subject: &'static str,
        admin: &Admin,
        name: &str,
        rights: &[Right],
    ) -> Result<Topic, Error> {
        let topic = admin.topic(name).await.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::new(
                error.kind(),
                format!("{error}; check its name, or create it with `pawl topic create`"),
            ),
            _ => error,
        })?;
        match admin.missing_rights(name, rights).await? {
            Some(missing) if !missing.is_empty() => {
                let missing = Vec::from_iter(missing.iter().map(|right| format!("{right:?}"))).join(" and ");
                return Err(Error::new(
                    ErrorKind::Denied,
                    format!("this user lacks {missing} on the topic {name}; grant that ACL"),
                ));
            }
            Some(_) => {}
            None => self.add(
                subject,
                Verdict::Warning,
                format!("the cluster does not tell this user's rights on {name}"),
            ),
        }
        Ok(topic)
    }

    fn note<T>(
        &mut self,
        subject: &'static str,
        outcome: Result<T, Error>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        match &outcome {
            Ok(found) => self.add(subject, Verdict::Ok, describe(found)),
            Err(error) => self.add(subject, Verdict::Failed, error.to_string()),
        }
        outcome.ok()
    }

    fn add(&mut self, subject: &'static str, verdict: Verdict, message: String) {
        self.findings.push(Finding { subject, verdict, message });
    }
}
