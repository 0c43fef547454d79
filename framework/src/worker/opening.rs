//! Connects to Kafka and opens the store, before a worker joins its group.

use futures_util::future::OptionFuture;
use tokio::time::timeout;

use super::bounds::{Bounds, Goal};
use super::startup::STORE_CLOSE_TIMEOUT;
use super::{group_start, publisher};
use crate::admin::Admin;
use crate::config::Subscription;
use crate::dead_letters::copy::CopyTopic;
use crate::dead_letters::keeper::Rules;
use crate::dead_letters::{Directory, Owner, Store};
use crate::driver::Mailbox;
use crate::engine::{Event, Settings};
use crate::runtime::blocking;
use crate::{Config, Error};

pub(super) struct Opened {
    pub(super) admin: Admin,
    pub(super) store: Store,
    /// How many its topics have in all.
    pub(super) partitions: usize,
    pub(super) goal: Option<Goal>,
}

/// Everything that can be refused is refused here, before the group is joined.
pub(super) async fn open(
    config: &Config,
    settings: &Settings,
    bounds: Option<Bounds>,
    mailbox: &Mailbox,
) -> Result<Opened, Error> {
    let consuming = !config.dead_letters.drain_only;
    let admin = Admin::connect(&config.connection()).await?;
    let (path, adopt) = (config.dead_letters.path.clone(), config.dead_letters.adopt);
    let topics =
        if consuming { admin.subscribed_topics(&Subscription::of(config)?).await? } else { Vec::new() };
    if consuming && topics.is_empty() {
        tracing::warn!(topics = ?config.topics, "no topic matches yet");
    }
    publisher::check_topic(config, &admin).await?;
    let owner = Owner {
        cluster: admin.cluster_id().into(),
        group: config.group.clone(),
        strict: settings.is_strict(),
        max_bytes: config.dead_letters.max_bytes,
    };
    let directory = blocking("pawl-open", move || Directory::claim(&path, &owner, adopt)).await?;

    let copy_topic = config.dead_letters.topic.as_ref().zip(settings.lease);
    let copy_topic = copy_topic.map(|(name, lease)| CopyTopic::new(name, config, &admin, &topics, lease));
    let copy = match &copy_topic {
        Some(topic) => Some(topic.open().await?),
        None => None,
    };
    let rules = Rules {
        group: config.group.clone(),
        strict: settings.is_strict(),
        max_bytes: config.dead_letters.max_bytes,
        max_replay_bytes: config.max_buffered_bytes.div_ceil(4),
        // What can have started before the first commit of a run.
        suspects: config.commit.every.min(10_000) + 2 * config.concurrency as u64,
        webhook: config.notify.url.is_some(),
        consuming,
        copy: copy.as_ref().map(|copy| copy.rules.clone()),
    };
    let mailbox = mailbox.clone();
    let store = blocking("pawl-open", move || {
        Store::open(directory, rules, copy, move |event| mailbox.tell(Event::Store(event)))
    })
    .await?;

    let prepared = async {
        let goal = bounds.map(|bounds| bounds.begin(&admin, &config.group, &topics, &store));
        let goal = OptionFuture::from(goal).await.transpose()?;
        match &copy_topic {
            Some(copy) if !consuming => adopt_orphans(&store, copy).await?,
            copy => group_start::prepare(config, &admin, &topics, &store, copy.as_ref()).await?,
        }
        Ok(goal)
    };
    let goal = match prepared.await {
        Ok(goal) => goal,
        Err(error) => {
            // The directory must be free again when the caller hears of this.
            let _ = timeout(STORE_CLOSE_TIMEOUT, store.close()).await;
            return Err(error);
        }
    };

    let (path, entries) = (store.path().display(), store.counts().total());
    match &config.dead_letters.topic {
        Some(topic) => {
            tracing::info!(group = config.group, topic, index = %path, "starting; dead letters are kept in Kafka")
        }
        None => {
            tracing::info!(group = config.group, store = %path, entries, "starting; dead letters are kept only on this disk")
        }
    }
    Ok(Opened { admin, store, partitions: topics.iter().map(|topic| topic.partitions.len()).sum(), goal })
}

/// No member of the group is ever given a partition that does not exist, so its entries are the drainer's.
async fn adopt_orphans(store: &Store, copy: &CopyTopic) -> Result<(), Error> {
    let orphans = copy.missing(&copy.summarize().await?.with_entries).await?;
    store.adopt_orphans(orphans).await
}
