//! Every few seconds the worker asks what librdkafka does not tell: whether the cluster and the topics are still the
//! same, what the patterns match, and whether every partition has an owner.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Driver;
use super::group::GroupEvent;
use super::owners::Owners;
use super::topics::{Change, Shape, Topics};
use crate::admin::{self, Admin};
use crate::config::Ordering;
use crate::config::Subscription;
use crate::engine::Phase;
use crate::kafka::CONSUMER_DEFAULTS;
use crate::runtime::Throttle;
use crate::{Config, Error};

const INTERVAL: Duration = Duration::from_secs(3);
const REFRESH_PROPERTY: &str = "topic.metadata.refresh.interval.ms";

pub(super) struct Surveys {
    subscription: Arc<Subscription>,
    topics: Topics,
    pub(super) owners: Owners,
    pub(super) subscribing: Subscribing,
    /// `None` while a survey is under way.
    next: Option<Instant>,
    /// `None` if there is no pattern, or the topics are not to be listed again.
    next_listing: Option<Instant>,
    listing_interval: Option<Duration>,
    failures: Throttle,
}

/// Whether the consumer has been told the topics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subscribing {
    AfterListing,
    /// The consumer is leaving the group to force a rebalance. A subscription now would call that off.
    AfterLeaving,
    Due,
    Done,
}

/// The cluster as it was some time after `asked`.
#[derive(Debug)]
pub(crate) struct Survey {
    asked: Instant,
    /// `None` for a topic that does not exist. One that the broker gave no clear answer on is left out.
    topics: BTreeMap<String, Option<Shape>>,
    /// How the listing for the patterns went, if one was due.
    listing: Option<Result<(), Error>>,
    group: Option<admin::Group>,
    cluster_id: String,
}

impl Surveys {
    pub(super) fn new(config: &Config, subscription: Subscription, now: Instant) -> Self {
        let has_patterns = subscription.has_patterns();
        Self {
            topics: Topics::new(subscription.names()),
            subscription: Arc::new(subscription),
            owners: Owners::new(config.drain_timeout, now),
            subscribing: if has_patterns { Subscribing::AfterListing } else { Subscribing::Due },
            next: Some(now),
            next_listing: has_patterns.then_some(now),
            listing_interval: listing_interval(config),
            failures: Throttle::new(1),
        }
    }

    /// Whether the patterns match nothing, and no topic is named.
    pub(super) fn has_no_topic(&self) -> bool {
        self.subscribing == Subscribing::Done && self.topics.names().is_empty()
    }
}

impl Driver {
    pub(super) fn survey_if_due(&mut self, now: Instant) {
        let surveys = &mut self.surveys;
        if surveys.next.take_if(|&mut at| at <= now).is_none() {
            return;
        }
        let to_list = surveys.next_listing.is_some_and(|at| at <= now).then(|| surveys.subscription.clone());
        // Under the consumer protocol the broker computes the assignment, and follows the topics itself.
        let checks_owners =
            !self.config.kafka.asks_for_new_group_protocol() && surveys.owners.wants_a_look(now);
        let group = checks_owners.then(|| self.config.group.clone());
        let survey = survey(self.group.admin.clone(), now, surveys.topics.names(), to_list, group);
        self.group.spawn(async { Ok(GroupEvent::Surveyed(survey.await)) });
    }

    pub(super) fn subscribe_if_due(&mut self) -> Result<(), Error> {
        let is_due = match self.surveys.subscribing {
            Subscribing::AfterListing | Subscribing::Done => false,
            Subscribing::AfterLeaving => self.consumer.member_id().is_empty(),
            Subscribing::Due => true,
        };
        if is_due && self.can_join() {
            self.surveys.subscribing = Subscribing::Done;
            self.consumer.subscribe(&self.surveys.topics.names())?;
        }
        Ok(())
    }

    pub(super) fn take_survey(&mut self, now: Instant, survey: Result<Survey, Error>) -> Result<(), Error> {
        self.surveys.next = Some(now + INTERVAL);
        let survey = match survey {
            Ok(survey) => survey,
            // The next survey is as good as a retry, and the consumer reports a cluster that is away.
            Err(error) => {
                tracing::debug!(%error, "the topics could not be checked");
                return Ok(());
            }
        };
        self.check_cluster(&survey.cluster_id)?;
        for (name, &shape) in &survey.topics {
            if let Some(change) = self.surveys.topics.observe(now, name, shape) {
                self.take_change(now, name, change);
            }
        }
        if let Some(listing) = &survey.listing {
            self.take_listing(now, listing);
        }
        self.restart_recreated(now, &survey);
        if let Some(group) = &survey.group {
            self.check_owners(now, group)?;
        }
        self.subscribe_if_due()
    }

    /// On another cluster nothing more may be committed, not even for a stop.
    pub(super) fn check_cluster(&mut self, found: &str) -> Result<(), Error> {
        let checked = self.group.admin.check_cluster(found);
        if checked.is_err() {
            self.engine.handle_lost(&self.sources.fed_ids());
        }
        checked
    }

    fn take_listing(&mut self, now: Instant, listing: &Result<(), Error>) {
        let surveys = &mut self.surveys;
        if let Err(error) = listing {
            if surveys.failures.admit().is_some() {
                tracing::warn!(%error, "topics that match a pattern are not picked up until they can be listed");
            }
            return;
        }
        surveys.next_listing = surveys.listing_interval.map(|interval| now + interval);
        surveys.next = surveys.next.into_iter().chain(surveys.next_listing).min();
        if surveys.subscribing == Subscribing::AfterListing {
            surveys.subscribing = Subscribing::Due;
        }
    }

    fn take_change(&mut self, now: Instant, topic: &str, change: Change) {
        log_change(topic, change, self.config.ordering);
        let surveys = &mut self.surveys;
        match change {
            Change::Returned | Change::Recreated => surveys.owners.note_replaced_topic(now),
            Change::Matched | Change::Grown { .. } => surveys.owners.note_new_partitions(now),
            Change::Missing | Change::Dropped => {}
        }
        if matches!(change, Change::Matched | Change::Dropped) && surveys.subscribing == Subscribing::Done {
            surveys.subscribing = Subscribing::Due;
        }
    }

    /// librdkafka has no call that asks for a rebalance, so the worker leaves the group and joins it again.
    fn check_owners(&mut self, now: Instant, group: &admin::Group) -> Result<(), Error> {
        if !self.can_join() || self.surveys.subscribing != Subscribing::Done {
            return Ok(());
        }
        let Surveys { owners, topics, .. } = &mut self.surveys;
        let Some(unowned) = owners.observe(now, group, &self.consumer.member_id(), topics.partitions())
        else {
            return Ok(());
        };
        let (topic, partition) = unowned[0];
        tracing::warn!(
            count = unowned.len(),
            first = %format_args!("{topic}:{partition}"),
            "some partitions have no owner; rejoining, so that the group rebalances"
        );
        self.surveys.subscribing = Subscribing::AfterLeaving;
        self.consumer.subscribe(&[])
    }

    fn restart_recreated(&mut self, now: Instant, survey: &Survey) {
        for id in self.sources.fed_ids() {
            let source = &self.sources[id];
            let Some(&Some(Shape { log, .. })) = survey.topics.get(source.name.topic()) else { continue };
            let is_current = source.feed.as_ref().is_some_and(|feed| feed.assigned < survey.asked)
                && matches!(self.engine.phase(id), Phase::Restoring | Phase::Active);
            if is_current && self.engine.log(id).differs_from(log) && self.consumer.seek(&source.name, None) {
                tracing::warn!(partition = %source.name, "the topic was re-created; reading it from the beginning");
                self.engine.handle_lost(&[id]);
                self.act(now);
                self.open(id, None, log);
                if let Some(feed) = &mut self.sources[id].feed {
                    feed.start = None;
                    feed.from_beginning = true;
                }
            }
        }
    }
}

/// Asks about `names`, and if they are given, about what the patterns match and about the group.
async fn survey(
    admin: Admin,
    asked: Instant,
    names: Vec<String>,
    to_list: Option<Arc<Subscription>>,
    group: Option<String>,
) -> Result<Survey, Error> {
    let known = admin.topics_or_missing(&names).await?;
    let mut topics: BTreeMap<_, _> =
        known.into_iter().map(|(name, topic)| (name, topic.as_ref().map(Shape::of))).collect();
    // A listing only ever adds, so one that fails or lacks a topic drops nothing.
    let listing = match to_list {
        Some(subscription) => Some(admin.matching_topics(&subscription).await.map(|matches| {
            topics.extend(matches.iter().map(|topic| (topic.name.clone(), Some(Shape::of(topic)))));
        })),
        None => None,
    };
    let group = match group {
        Some(name) if let Some(broker) = admin.find_coordinator(&name).await => {
            admin.group_members(&name, Some(broker)).await.ok()
        }
        _ => None,
    };
    // After the topics, so that another cluster's topics cannot pass for re-created ones.
    let cluster_id = admin.last_cluster_id();
    Ok(Survey { asked, topics, listing, group, cluster_id })
}

fn log_change(topic: &str, change: Change, ordering: Ordering) {
    match change {
        Change::Matched => tracing::info!(topic, "a pattern matches this topic"),
        Change::Dropped => tracing::info!(topic, "a topic that a pattern matched is gone"),
        Change::Missing => tracing::warn!(
            topic,
            "a topic in `topics` does not exist, or this user may no longer see it; it will be read once it is back"
        ),
        Change::Returned => tracing::info!(topic, "the topic exists again"),
        // The owner of each partition says so.
        Change::Recreated => {}
        Change::Grown { from, to } if ordering == Ordering::None => {
            tracing::info!(topic, from, to, "the topic has grown");
        }
        Change::Grown { from, to } => tracing::warn!(
            topic,
            from,
            to,
            "the topic has grown, so keys have moved to other partitions, where their later records may overtake \
             earlier and held ones"
        ),
    }
}

/// As in librdkafka, 0 and -1 turn the refresh off.
fn listing_interval(config: &Config) -> Option<Duration> {
    let default =
        CONSUMER_DEFAULTS.iter().find(|(name, _)| *name == REFRESH_PROPERTY).map(|(_, value)| *value);
    let millis = config.kafka.get(REFRESH_PROPERTY).or(default)?.trim().parse().ok()?;
    (millis > 0).then(|| Duration::from_millis(millis))
}
