//! The copy as a topic that people can change: finding it, and finding out whether it is still the same one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::Compaction;
use super::setup::Unfit;
use super::sink::Sink;
use crate::admin::{Admin, Topic};
use crate::kafka::Scanner;
use crate::model::Throttle;
use crate::{Config, Error, ErrorKind, TopicPartition};

/// A request to a broker that has just died waits for long, where a new one is answered. So a look at the copy is
/// given this long at first, and twice as long each time after.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
const MAX_PATIENCE: Duration = Duration::from_secs(64);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const SETTINGS_INTERVAL: Duration = Duration::from_secs(5);
/// A review takes a request for each consumed topic. It also follows each change to the copy's settings.
const REVIEW_INTERVAL: Duration = Duration::from_mins(5);

/// Names a copy topic, and what it has kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CopyId {
    /// The cluster, the topic's name and its id.
    pub(crate) topic: String,
    pub(crate) offsets: CopyOffsets,
}

/// The first and the end offset of each partition that has been seen with a leader. Compaction moves neither.
/// Retention and people raise the first, and a broker that loses data lowers the end.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub(crate) struct CopyOffsets {
    #[prost(btree_map = "int32, int64", tag = 1)]
    pub(crate) firsts: BTreeMap<i32, i64>,
    #[prost(btree_map = "int32, int64", tag = 2)]
    pub(crate) ends: BTreeMap<i32, i64>,
}

impl CopyId {
    /// Whether every entry that the earlier copy had is in this one.
    pub(crate) fn has_all_of(&self, earlier: &Self) -> bool {
        let (now, then) = (&self.offsets, &earlier.offsets);
        self.topic == earlier.topic
            && now
                .firsts
                .iter()
                .all(|(partition, &first)| first <= then.firsts.get(partition).copied().unwrap_or(0))
            && now.ends.iter().all(|(partition, end)| Some(end) >= then.ends.get(partition))
    }

    /// Takes a later look at the same copy, which may lack some partitions.
    pub(crate) fn update(&mut self, later: CopyOffsets) {
        self.offsets.firsts.extend(later.firsts);
        self.offsets.ends.extend(later.ends);
    }
}

#[derive(Clone, Debug)]
pub(crate) struct CopyRules {
    pub(crate) id: CopyId,
    /// For how long an accepted commit allows writes to the copy.
    pub(crate) lease: Duration,
    /// The topic's `max.message.bytes`.
    pub(crate) max_message_bytes: u64,
    pub(crate) compaction: Compaction,
}

/// Whatever topic has the copy's name.
#[derive(Clone, Debug)]
pub(crate) struct CopyTopic {
    pub(super) name: String,
    pub(super) config: Config,
    pub(super) admin: Admin,
    pub(super) runtime: tokio::runtime::Handle,
    pub(super) lease: Duration,
    /// The names of the topics that the worker has consumed.
    sources: BTreeSet<String>,
}

/// The topic that has the name now, with clients for it.
#[derive(Debug)]
pub(crate) struct OpenCopy {
    pub(crate) topic: CopyTopic,
    pub(crate) rules: CopyRules,
    pub(super) sink: Sink,
    pub(super) scanner: Scanner,
}

#[derive(Debug)]
pub(super) enum Verdict {
    Same { missing: BTreeSet<TopicPartition>, offsets: CopyOffsets },
    New(Box<OpenCopy>),
}

impl CopyTopic {
    pub(crate) fn new(
        name: &str,
        config: &Config,
        admin: &Admin,
        sources: &[Topic],
        lease: Duration,
    ) -> Self {
        Self {
            name: name.into(),
            config: config.clone(),
            admin: admin.clone(),
            runtime: tokio::runtime::Handle::current(),
            lease,
            sources: sources.iter().map(|source| source.name.clone()).collect(),
        }
    }

    /// Creates the topic if it is missing, and refuses it if it is unfit.
    pub(crate) async fn open(&self) -> Result<OpenCopy, Error> {
        self.connect(Unfit::Refuse).await
    }

    pub(super) fn note_sources(&mut self, partitions: &BTreeSet<TopicPartition>) {
        self.sources.extend(partitions.iter().map(|partition| partition.topic().to_owned()));
    }

    /// Waits for Kafka for any time. An error is one that only an operator can mend.
    pub(super) async fn check(
        &self,
        known: &CopyId,
        partitions: &BTreeSet<TopicPartition>,
    ) -> Result<Verdict, Error> {
        let (mut patience, mut warnings) = (FIRST_PATIENCE, Throttle::new(1));
        loop {
            let reopened = match timeout(patience, self.look(known, partitions)).await {
                Ok(Ok(Some(same))) => return Ok(same),
                Ok(Ok(None)) => self.connect(Unfit::Accept).await,
                Ok(Err(error)) => Err(error),
                Err(_) => {
                    patience = (patience * 2).min(MAX_PATIENCE);
                    continue;
                }
            };
            match reopened {
                // It is the known copy after all: a broker that has just started may not have known it yet.
                Ok(copy) if copy.rules.id.has_all_of(known) => {}
                Ok(copy) => return Ok(Verdict::New(Box::new(copy))),
                Err(error) if matches!(error.kind(), ErrorKind::Config | ErrorKind::Denied) => {
                    return Err(error);
                }
                Err(error) if warnings.admit(Instant::now().into_std()).is_some() => {
                    tracing::warn!(%error, "new partitions wait until the topic copy can be checked");
                }
                Err(_) => {}
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// The partitions that do not exist. One that this user may not see is not among them.
    pub(crate) async fn missing(
        &self,
        partitions: &BTreeSet<TopicPartition>,
    ) -> Result<BTreeSet<TopicPartition>, Error> {
        let names: BTreeSet<_> = partitions.iter().map(|partition| partition.topic().to_owned()).collect();
        let found = self.admin.existing_topics(&Vec::from_iter(names.clone())).await?;
        let mut counts: BTreeMap<_, _> =
            found.into_iter().map(|topic| (topic.name, topic.partitions.len())).collect();
        for name in names {
            if !counts.contains_key(&name)
                && self.admin.topic(&name).await.is_err_and(|error| is_missing(&error))
            {
                counts.insert(name, 0);
            }
        }
        let is_beyond_count = |partition: &&TopicPartition| {
            counts.get(partition.topic()).is_some_and(|&count| partition.partition() as usize >= count)
        };
        Ok(partitions.iter().filter(is_beyond_count).cloned().collect())
    }

    /// Logs what is wrong with the copy's settings, now and whenever they change.
    pub(super) async fn review_for_ever(self) {
        let (mut reviewed, mut next_review) = (None, Instant::now());
        loop {
            if let Ok(settings) = self.admin.topic_configs(&self.name).await
                && (reviewed.as_ref() != Some(&settings) || Instant::now() >= next_review)
                && let Ok(found) = self.weaknesses().await
            {
                found.iter().for_each(|weakness| tracing::warn!("{weakness}"));
                reviewed = Some(settings);
                next_review = Instant::now() + REVIEW_INTERVAL;
            }
            sleep(SETTINGS_INTERVAL).await;
        }
    }

    /// `None` if the copy is not the known one.
    async fn look(
        &self,
        known: &CopyId,
        partitions: &BTreeSet<TopicPartition>,
    ) -> Result<Option<Verdict>, Error> {
        let missing = self.missing(partitions).await?;
        let id = self.identify().await;
        // No copy is to be created there, and no partition to be judged by what that cluster lacks.
        crate::model::check_same_cluster(self.admin.cluster_id(), &self.admin.last_cluster_id())?;
        match id {
            Ok(id) => Ok(id.has_all_of(known).then_some(Verdict::Same { missing, offsets: id.offsets })),
            Err(error) if is_missing(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn identify(&self) -> Result<CopyId, Error> {
        let topic = self.admin.topic(&self.name).await?;
        let id = topic.log().0;
        let offsets = self.admin.offset_ranges(&[topic]).await?;
        Ok(CopyId {
            topic: format!("{}/{}/{id:x}", self.admin.cluster_id(), self.name),
            offsets: CopyOffsets {
                firsts: offsets.iter().map(|((_, partition), range)| (*partition, range.start)).collect(),
                ends: offsets.iter().map(|((_, partition), range)| (*partition, range.end)).collect(),
            },
        })
    }

    pub(super) async fn sources(&self) -> Result<Vec<Topic>, Error> {
        self.admin.existing_topics(&Vec::from_iter(self.sources.iter().cloned())).await
    }
}

fn is_missing(error: &Error) -> bool {
    error.kind() == ErrorKind::NotFound
}
