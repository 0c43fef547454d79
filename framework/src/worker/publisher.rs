//! Sends exhausted records to `dead_letters.publish_to`. An entry counts as published only once Kafka has it.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::admin::Admin;
use crate::config::PublishHeaders;
use crate::dead_letters::{Store, dialect};
use crate::{Config, Error, ErrorKind, Exhausted, Producer, Record, RecordId, SendError};

/// Entries also come by restores and imports, of which there is no news.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const LONGEST_RETRY_DELAY: Duration = Duration::from_mins(1);

const SETTINGS: &[(&str, &str)] = &[
    // Only the topic's own limit is to refuse a record.
    ("message.max.bytes", "1000000000"),
    // Below any such limit, so that a large record is alone in its batch.
    ("batch.size", "16384"),
];

pub(super) struct Publisher {
    producer: Producer,
    topic: String,
    group: String,
    dialect: PublishHeaders,
    removes: bool,
    last_round: watch::Sender<Round>,
}

/// A try at all that was unpublished when it began.
#[derive(Debug, Default)]
pub(super) struct Round {
    began: Option<Instant>,
    failure: Option<Error>,
}

/// Waits until all that is exhausted by now has had a try. A bounded run may have no next start that would send it.
pub(super) async fn all_published(mut rounds: watch::Receiver<Round>) -> Result<(), Error> {
    let now = Instant::now();
    let round = rounds.wait_for(|round| round.began >= Some(now)).await;
    let round = round.map_err(|_| Error::new(ErrorKind::Internal, "the publisher's task has ended"))?;
    round.failure.clone().map_or(Ok(()), Err)
}

/// The topic is the platform's, with its own retention and rights, so Pawl does not create it.
pub(super) async fn check_topic(config: &Config, admin: &Admin) -> Result<(), Error> {
    let Some(topic) = &config.dead_letters.publish_to else { return Ok(()) };
    admin.topic(topic).await.map(drop).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::new(
            error.kind(),
            format!("{error}; check dead_letters.publish_to, or create it with `pawl topic create`"),
        ),
        _ => error,
    })
}

impl Publisher {
    pub(super) fn of(config: &Config) -> Result<Option<Self>, Error> {
        let Some(topic) = config.dead_letters.publish_to.clone() else { return Ok(None) };
        Ok(Some(Self {
            producer: Producer::for_dead_letters(&config.connection(), SETTINGS)?,
            topic,
            group: config.live.as_ref().map_or(&config.group, |live| &live.group).clone(),
            dialect: config.dead_letters.publish_headers,
            removes: config.dead_letters.publish_removes,
            last_round: watch::Sender::default(),
        }))
    }

    pub(super) fn rounds(&self) -> watch::Receiver<Round> {
        self.last_round.subscribe()
    }

    /// Runs until the driver has ended. Whatever is unpublished then waits for the next start, or the next owner.
    pub(super) async fn run(self, store: Store, mut news: watch::Receiver<()>) -> Result<(), Error> {
        let (mut retry_at, mut delay) = (Some(Instant::now()), FIRST_RETRY_DELAY);
        loop {
            let is_last = news.has_changed().is_err();
            let began = Instant::now();
            let is_retry = retry_at.take_if(|at| *at <= began).is_some();
            let failure = self.publish_all(&store, is_retry).await?;
            // While a retry is to come, a round leaves out what has failed before.
            if retry_at.is_none() {
                let failure = failure.as_ref().map(|(record, error)| {
                    let message = format!("{record} was not published: {error}; it stays in the store, so mend that and run again, or discard it");
                    Error::new(error.kind(), message)
                });
                self.last_round.send_replace(Round { began: Some(began), failure });
            }
            match failure {
                Some((failed, error)) if retry_at.is_none() => {
                    tracing::warn!(record = %failed, %error, retry_in = ?delay, "an exhausted record was not published; it stays in the store");
                    retry_at = Some(Instant::now() + delay);
                    delay = (delay * 2).min(LONGEST_RETRY_DELAY);
                }
                None if is_retry => delay = FIRST_RETRY_DELAY,
                Some(_) | None => {}
            }
            if is_last {
                return Ok(());
            }
            _ = tokio::time::timeout(LOOK_INTERVAL, news.changed()).await;
        }
    }

    /// Gives the first record that was not sent, if any. One that the topic refuses does not hold up the others.
    async fn publish_all(
        &self,
        store: &Store,
        mut anew: bool,
    ) -> Result<Option<(RecordId, SendError)>, Error> {
        let mut first_failure = None;
        loop {
            let page = store.unpublished(std::mem::take(&mut anew)).await?;
            let (outcomes, mut published) = (self.send(&page.entries).await, Vec::new());
            for ((_, Exhausted { id, attempts, .. }), outcome) in page.entries.into_iter().zip(outcomes) {
                match outcome {
                    Ok(()) => published.push((id, attempts)),
                    Err(error) => _ = first_failure.get_or_insert((id, error)),
                }
            }
            if !published.is_empty() {
                metrics::counter!("pawl_dead_letters_published_total", "group" => self.group.clone())
                    .increment(published.len() as u64);
                store.note_published(published, self.removes).await?;
            }
            if !page.has_more {
                return Ok(first_failure);
            }
        }
    }

    async fn send(&self, entries: &[(Record, Exhausted)]) -> Vec<Result<(), SendError>> {
        let message = |(record, failure): &(Record, Exhausted)| {
            dialect::write(&self.topic, self.dialect, &self.group, record, failure)
        };
        let mut outcomes =
            futures_util::future::join_all(entries.iter().map(|entry| self.producer.send(message(entry))))
                .await;
        // Kafka refuses a whole batch for one record, so each of those gets a try alone.
        for (outcome, entry) in outcomes.iter_mut().zip(entries) {
            if outcome.as_ref().is_err_and(|error| {
                error.refused().is_some() && error.is_retriable() && error.kind() == ErrorKind::Kafka
            }) {
                *outcome = self.producer.send(message(entry)).await;
            }
        }
        outcomes.into_iter().map(|outcome| outcome.map(drop)).collect()
    }
}
