//! Every few seconds the worker asks what librdkafka does not tell: whether the cluster and the topics are still the
//! same, what the patterns match, and whether every partition has an owner.

use std::time::{Duration, Instant};

use super::{Action, ConsumerFacts, Session, Surroundings};
use crate::config::Ordering;
use crate::engine::group::{Owners, TopicChange, Topics};
use crate::engine::{Members, Settings, Survey};
use crate::model::{Error, ErrorKind, check_same_cluster};

const INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct Surveys {
    pub(super) owners: Owners,
    pub(super) subscribing: Subscribing,
    topics: Topics,
    last_asked: Instant,
    /// `None` while a survey is under way.
    next: Option<Instant>,
    /// `None` if there is no pattern, or the topics are not to be listed again.
    next_listing: Option<Instant>,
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

impl Surveys {
    pub(super) fn new(settings: &Settings, now: Instant) -> Self {
        Self {
            owners: Owners::new(settings.drain_timeout, now),
            subscribing: if settings.has_patterns { Subscribing::AfterListing } else { Subscribing::Due },
            topics: Topics::new(&settings.topics),
            last_asked: now,
            next: Some(now),
            next_listing: settings.has_patterns.then_some(now),
        }
    }

    /// Whether the patterns match nothing, and no topic is named.
    pub(super) fn has_no_topic(&self) -> bool {
        self.subscribing == Subscribing::Done && self.topics.names().is_empty()
    }
}

impl Session {
    pub(super) fn survey_if_due(&mut self, now: Instant) {
        let surveys = &mut self.surveys;
        if surveys.next.is_none_or(|at| now < at) {
            return;
        }
        surveys.next = None;
        surveys.last_asked = now;
        self.looks.unanswered_since.get_or_insert(now);
        self.actions.push_back(Action::Survey {
            topics: surveys.topics.names(),
            list_patterns: surveys.next_listing.is_some_and(|at| at <= now),
            // Under the consumer protocol the broker computes the assignment, and follows the topics itself.
            list_members: !self.settings.new_protocol && surveys.owners.wants_a_look(now),
        });
    }

    pub(super) fn subscribe_if_due(&mut self, outside: &impl Surroundings) {
        let is_due = match self.surveys.subscribing {
            Subscribing::AfterListing | Subscribing::Done => false,
            Subscribing::AfterLeaving => outside.consumer().member_id().is_empty(),
            Subscribing::Due => true,
        };
        if is_due && self.can_join() {
            self.surveys.subscribing = Subscribing::Done;
            self.actions.push_back(Action::Subscribe(self.surveys.topics.names()));
        }
    }

    pub(super) fn take_survey(
        &mut self,
        now: Instant,
        survey: Result<Survey, Error>,
        outside: &impl Surroundings,
    ) -> Result<(), Error> {
        self.surveys.next = Some(now + INTERVAL);
        // A refused login is as good as no answer. Any other error is an answer.
        if !survey
            .as_ref()
            .is_err_and(|error| matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Denied))
        {
            self.looks.unanswered_since = None;
        }
        let survey = match survey {
            Ok(survey) => survey,
            // The next survey is as good as a retry.
            Err(error) => {
                tracing::debug!(%error, "the topics could not be checked");
                return Ok(());
            }
        };
        self.check_cluster(&survey.cluster_id)?;
        for (name, &shape) in &survey.topics {
            if let Some(change) = self.surveys.topics.observe(now, name, shape) {
                self.take_topic_change(now, name, change);
            }
        }
        if let Some(listing) = &survey.listing {
            self.take_listing(now, listing);
        }
        self.restart_recreated(&survey);
        if let Some(members) = &survey.members {
            self.check_owners(now, members, outside);
        }
        self.subscribe_if_due(outside);
        Ok(())
    }

    /// On another cluster nothing more may be committed, not even for a stop.
    pub(super) fn check_cluster(&mut self, found: &str) -> Result<(), Error> {
        let checked = check_same_cluster(&self.settings.cluster_id, found);
        if checked.is_err() {
            self.lose(&self.partitions.fetched());
        }
        checked
    }

    fn take_listing(&mut self, now: Instant, listing: &Result<(), Error>) {
        if let Err(error) = listing {
            if self.logs.listings.admit(now).is_some() {
                tracing::warn!(%error, "topics that match a pattern are not picked up until they can be listed");
            }
            return;
        }
        let surveys = &mut self.surveys;
        surveys.next_listing = self.settings.listing_interval.map(|interval| now + interval);
        surveys.next = surveys.next.into_iter().chain(surveys.next_listing).min();
        if surveys.subscribing == Subscribing::AfterListing {
            surveys.subscribing = Subscribing::Due;
        }
    }

    fn take_topic_change(&mut self, now: Instant, topic: &str, change: TopicChange) {
        log_change(topic, change, self.settings.ordering);
        let surveys = &mut self.surveys;
        match change {
            TopicChange::Returned | TopicChange::Recreated => surveys.owners.note_replaced_topic(now),
            TopicChange::Matched | TopicChange::Grown { .. } => surveys.owners.note_new_partitions(now),
            TopicChange::Missing | TopicChange::Dropped => {}
        }
        if matches!(change, TopicChange::Matched | TopicChange::Dropped)
            && surveys.subscribing == Subscribing::Done
        {
            surveys.subscribing = Subscribing::Due;
        }
    }

    /// librdkafka has no call that asks for a rebalance, so the worker leaves the group and joins it again.
    fn check_owners(&mut self, now: Instant, members: &Members, outside: &impl Surroundings) {
        if !self.can_join() || self.surveys.subscribing != Subscribing::Done {
            return;
        }
        let Surveys { owners, topics, .. } = &mut self.surveys;
        let Some(unowned) =
            owners.observe(now, members, &outside.consumer().member_id(), topics.partitions())
        else {
            return;
        };
        let (topic, partition) = unowned[0];
        tracing::warn!(
            count = unowned.len(),
            first = %format_args!("{topic}:{partition}"),
            "some partitions have no owner; rejoining, so that the group rebalances"
        );
        self.surveys.subscribing = Subscribing::AfterLeaving;
        self.actions.push_back(Action::Subscribe(Vec::new()));
    }

    fn restart_recreated(&mut self, survey: &Survey) {
        for id in self.partitions.ids() {
            let (name, partition) = (self.partitions.name(id), &self.partitions[id]);
            let Some(Some(shape)) = survey.topics.get(name.topic()) else { continue };
            // A partition that came after the survey began may know a newer topic than the survey does.
            let is_older =
                partition.fetching.as_ref().is_some_and(|it| it.assigned < self.surveys.last_asked);
            if is_older && partition.is_staying() && partition.tracker.log().differs_from(shape.log) {
                tracing::warn!(partition = %name, "the topic was re-created; reading it from the beginning");
                self.lose(&[id]);
                self.take_over_at(id, None, shape.log);
                self.actions.push_back(Action::ReadAnew(id));
            }
        }
    }
}

fn log_change(topic: &str, change: TopicChange, ordering: Ordering) {
    match change {
        TopicChange::Matched => tracing::info!(topic, "a pattern matches this topic"),
        TopicChange::Dropped => tracing::info!(topic, "a topic that a pattern matched is gone"),
        TopicChange::Missing => tracing::warn!(
            topic,
            "a topic in `topics` does not exist, or this user may no longer see it; it will be read once it is back"
        ),
        TopicChange::Returned => tracing::info!(topic, "the topic exists again"),
        // The owner of each partition says so.
        TopicChange::Recreated => {}
        TopicChange::Grown { from, to } if ordering == Ordering::None => {
            tracing::info!(topic, from, to, "the topic has grown");
        }
        TopicChange::Grown { from, to } => tracing::warn!(
            topic,
            from,
            to,
            "the topic has grown, so keys have moved to other partitions, where their later records may overtake \
             earlier and held ones"
        ),
    }
}
