//! How a worker asks about its group.
//!
//! Left to find the coordinator itself, librdkafka 2.16 aborts the process if that broker comes back after the
//! request has timed out, or drops the connection as it is sent. A request to a named broker takes another path.
//! So a worker finds the coordinator by asking the brokers, of which only that one knows the group.

use std::time::Duration;

use futures_util::future::select_ok;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;
use tokio::time::timeout;

use super::call::Place;
use super::{Admin, Group, is_not_found, requests};
use crate::Error;
use crate::runtime::blocking;

/// How long the last coordinator has to answer before all brokers are asked, and how long they have.
const PATIENCE: Duration = Duration::from_secs(3);

impl Admin {
    /// `None` while no broker answers for the group: that one is down, or the cluster has never had a group.
    pub(crate) async fn find_coordinator(&self, group: &str) -> Option<i32> {
        let last = self.coordinator.lock().take();
        let found = match self.first_to_know(group, last).await {
            Some(broker) => broker,
            None => self.first_to_know(group, self.broker_ids().await.ok()?).await?,
        };
        *self.coordinator.lock() = Some(found);
        Some(found)
    }

    /// A group's state and members. Its `partitions` are left empty. Without a coordinator, librdkafka finds it.
    pub(crate) async fn group_members(&self, name: &str, coordinator: Option<i32>) -> Result<Group, Error> {
        self.ask(&format!("read the group {name}"), |client| {
            requests::describe_group(client, name, coordinator)
        })
        .await
    }

    /// Whether Kafka has neither members nor commits for the group.
    pub(crate) async fn is_blank_group(&self, name: &str, coordinator: Option<i32>) -> Result<bool, Error> {
        match self.group_members(name, coordinator).await {
            missing if is_not_found(&missing) => Ok(true),
            group => Ok(group?.members.is_empty() && self.group_commits(name, coordinator).await?.is_empty()),
        }
    }

    /// Only the partitions that have a commit.
    pub(super) async fn group_commits(
        &self,
        name: &str,
        coordinator: Option<i32>,
    ) -> Result<Vec<Place>, Error> {
        let places = self
            .ask(&format!("read the group {name}"), |client| requests::commits(client, name, coordinator))
            .await?;
        Ok(places.into_iter().filter(|place| place.offset >= 0).collect())
    }

    async fn first_to_know(&self, group: &str, brokers: impl IntoIterator<Item = i32>) -> Option<i32> {
        let ask = async |broker| match requests::describe_group(&self.client, group, Some(broker))?
            .answer()
            .await
        {
            Err(fault) if fault.code != Code::GroupIdNotFound => Err(fault),
            _ => Ok(broker),
        };
        let asking: Vec<_> = brokers.into_iter().map(|broker| Box::pin(ask(broker))).collect();
        if asking.is_empty() {
            return None;
        }
        let (broker, _) = timeout(PATIENCE, select_ok(asking)).await.ok()?.ok()?;
        Some(broker)
    }

    pub(super) async fn broker_ids(&self) -> Result<Vec<i32>, Error> {
        let client = self.client.clone();
        // The answer for any topic lists the brokers.
        blocking("pawl-brokers", move || {
            match client.client().fetch_metadata(Some("__consumer_offsets"), PATIENCE) {
                Ok(metadata) => Ok(metadata.brokers().iter().map(|broker| broker.id()).collect()),
                Err(error) => Err(client.context().explain("list the brokers", error)),
            }
        })
        .await
    }
}
