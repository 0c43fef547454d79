//! Topics and consumer groups on any Kafka cluster.

mod call;
mod coordinator;
mod groups;
mod reading;
mod requests;
mod reset;
mod rights;
mod speed;
mod survey;
#[cfg(test)]
mod tests;
mod topics;
mod types;

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer as _;
use tokio::time::{Instant, sleep};

use self::call::{Call, Fault};
pub use self::reading::{Reading, Records};
pub use self::reset::{Move, Position, Reset, ResetPlan};
pub(crate) use self::rights::Right;
pub use self::types::{
    Group, GroupPartition, GroupState, GroupSummary, Member, NewTopic, Partition, Topic, TopicConfig,
    TopicDetails, TopicId,
};
use super::client::{self, Context};
use super::polled::{self, PolledClient};
use super::role::Role;
use crate::{Connection, Error, ErrorKind};

/// How long a broker that refuses connections is given to start.
const STARTUP_GRACE: Duration = Duration::from_secs(6);
const CONTROLLER_PATIENCE: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// A client for topics and groups. Clones are cheap and share its connections.
///
/// ```no_run
/// # async fn example() -> Result<(), pawl::Error> {
/// use pawl::admin::{Admin, NewTopic};
///
/// let admin = Admin::connect(&pawl::Connection::new("127.0.0.1:9092")).await?;
/// admin.create_topic(&NewTopic::new("orders", 12).config("retention.ms", "86400000")).await?;
/// println!("lag: {}", admin.describe_group("billing").await?.lag());
/// # Ok(()) }
/// ```
///
/// Each request waits up to 15 seconds for its answer, and is repeated while leaders or coordinators are moving.
/// A missing topic or group is an error of the kind [`ErrorKind::NotFound`].
#[derive(Clone)]
pub struct Admin {
    client: PolledClient,
    cluster_id: Arc<str>,
    /// The broker that last answered for a group.
    coordinator: Arc<Mutex<Option<i32>>>,
}

impl Admin {
    /// Connects and logs in.
    ///
    /// A refused login or certificate fails at once. A broker that refuses connections gets 6 seconds to start.
    pub async fn connect(connection: &Connection) -> Result<Self, Error> {
        connection.validate_for_use()?;
        let defaults = [("reconnect.backoff.max.ms", "1000")];
        let mut config = client::settings(connection, Role::Admin, &defaults);
        // Asking about a topic must never create it.
        config.set("allow.auto.create.topics", "false");
        let client = polled::open(&config, Context::quiet(connection))?;
        let mut admin = Self { client, cluster_id: Arc::default(), coordinator: Arc::default() };
        tokio::select! {
            biased;
            answer = admin.first_answer() => answer?,
            error = admin.hopeless() => return Err(error),
        }
        admin.client.context().forget_trouble();
        admin.cluster_id = admin.last_cluster_id().into();
        Ok(admin)
    }

    /// The id that the cluster gave when this client connected. It is empty if the cluster gave none.
    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    /// The id in the latest answer about brokers or topics. librdkafka's request for it crashes if it is null.
    pub(crate) fn last_cluster_id(&self) -> String {
        super::ids::cluster_id(self.client.client())
    }

    async fn first_answer(&self) -> Result<(), Error> {
        let deadline = Instant::now() + call::TIMEOUT;
        loop {
            let client = self.client.clone();
            let timeout = deadline.saturating_duration_since(Instant::now());
            let refresh = move || Ok(requests::first_metadata(&client, timeout));
            match crate::runtime::blocking("pawl-metadata", refresh).await? {
                Err(fault) if may_ask_again(fault.code) && Instant::now() + RETRY_PAUSE < deadline => {}
                answer => return answer.map_err(|fault| self.explain("connect", &fault)),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Resolves when there is no use in waiting longer for the first answer.
    async fn hopeless(&self) -> Error {
        let context = self.client.context();
        let started = Instant::now();
        loop {
            sleep(RETRY_PAUSE).await;
            if context
                .trouble()
                .is_some_and(|trouble| trouble.is_final() || started.elapsed() > STARTUP_GRACE)
            {
                return context.explain_code("connect", Code::AllBrokersDown, "");
            }
        }
    }

    /// Makes a request that changes nothing. `doing` follows "cannot" in the error's message.
    async fn ask<'a, T>(&'a self, doing: &str, start: impl Start<'a, T>) -> Result<T, Error> {
        self.request(doing, start, may_ask_again).await
    }

    /// Makes a request that may have taken effect if its connection broke, and so is not repeated then.
    async fn change<'a>(&'a self, doing: &str, start: impl Start<'a, ()>) -> Result<(), Error> {
        self.request(doing, start, is_passing).await
    }

    async fn request<'a, T>(
        &'a self,
        doing: &str,
        start: impl Start<'a, T>,
        repeats: fn(Code) -> bool,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + call::TIMEOUT;
        loop {
            let answer = match start(&self.client) {
                Ok(call) => tokio::select! {
                    answer = call.answer() => answer,
                    never = self.follow_the_controller() => match never {},
                },
                Err(fault) => Err(fault),
            };
            match answer {
                Err(fault) if repeats(fault.code) && Instant::now() < deadline => {}
                answer => return answer.map_err(|fault| self.explain(doing, &fault)),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// librdkafka sends most requests to the node that was last named as the controller. If that one is down, it
    /// waits for it, and asks for another only with its next refresh of the metadata, minutes later.
    async fn follow_the_controller(&self) -> Infallible {
        loop {
            sleep(CONTROLLER_PATIENCE).await;
            // The answer for any topic names the controller, and librdkafka reads it even if nobody waits.
            let _ = self.client.client().fetch_metadata(Some("__consumer_offsets"), Duration::ZERO);
        }
    }

    fn explain(&self, doing: &str, fault: &Fault) -> Error {
        let detail = match fault.code {
            Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::GroupIdNotFound => "it does not exist",
            Code::TopicAlreadyExists => "it exists already",
            Code::NonEmptyGroup | Code::UnknownMemberId => "it has members; stop its workers first",
            Code::OffsetOutOfRange => "that offset is past the end of the partition",
            _ => &fault.detail,
        };
        self.client.context().explain_code(doing, fault.code, detail)
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("cluster_id", &self.cluster_id).finish_non_exhaustive()
    }
}

/// Sends one of the [`requests`].
trait Start<'a, T>: Fn(&'a PolledClient) -> Result<Call<'a, T>, Fault> {}

impl<'a, T, F: Fn(&'a PolledClient) -> Result<Call<'a, T>, Fault>> Start<'a, T> for F {}

/// A connection that has broken or fallen silent is replaced.
fn may_ask_again(code: Code) -> bool {
    is_passing(code) || matches!(code, Code::BrokerTransportFailure | Code::OperationTimedOut)
}

/// These mean that the request reached the wrong broker, or came too early, and changed nothing.
fn is_passing(code: Code) -> bool {
    matches!(
        code,
        Code::NotController
            | Code::NotCoordinator
            | Code::CoordinatorNotAvailable
            | Code::CoordinatorLoadInProgress
            | Code::LeaderNotAvailable
            | Code::NotLeaderForPartition
            | Code::OffsetNotAvailable
    )
}

fn is_not_found<T>(result: &Result<T, Error>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}
