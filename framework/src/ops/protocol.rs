//! The requests, their answers, and who gives them.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use super::json::read_request;
use super::schemas;
use super::{
    Change, Count, Data, DeadLetter, Decoded, Discard, Entry, Filter, Found, GroupBy, MAX_PAGE, Page, Replay,
    Scrub, Scrubbing, Stats,
};
use crate::config::{check_concurrency, check_rate_limit};
use crate::dead_letters::Store;
use crate::model::check_topic_name;
use crate::{Error, ErrorKind, Handle, RecordId, Status, TopicPartition};

/// The longest request, as JSON.
pub const MAX_REQUEST_BYTES: usize = 64 << 20;
/// Below the minute for which callers wait, so that they learn why.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(50);

/// What an operator asks. In JSON, `op` names the variant, beside its fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Request {
    /// Answered with [`Response::Status`].
    Status,
    /// See [`Handle::pause`]. Answered with [`Response::Status`].
    Pause,
    /// See [`Handle::resume`]. Answered with [`Response::Status`].
    Resume,
    /// Answered with [`Response::Status`].
    Tune(Tune),
    /// See [`Handle::park`]. Answered with [`Response::Parked`].
    Park(Park),
    /// Answered with [`Response::Entries`].
    List(Query),
    /// Answered with [`Response::Letters`].
    Export(Query),
    /// Answered with [`Response::Found`].
    Find {
        /// The entries to look for.
        ids: Vec<RecordId>,
    },
    /// Answered with [`Response::Stats`].
    Stats {
        /// The entries to count.
        #[serde(default)]
        filter: Filter,
    },
    /// Answered with [`Response::Changes`].
    Replay(Replay),
    /// Answered with [`Response::Changes`].
    Discard(Discard),
    /// Answered with [`Response::Changes`].
    Import {
        /// Dead letters from an export, those of each key in [their order](DeadLetter::run_order).
        letters: Vec<DeadLetter>,
    },
    /// Answered with [`Response::Stats`].
    Count(Count),
    /// Answered with [`Response::Scrubbing`].
    Scrub(Scrub),
    /// See [`Handle::pause_tenant`]. Answered with [`Response::Status`].
    PauseTenant {
        /// Its name.
        tenant: String,
    },
    /// See [`Handle::resume_tenant`]. Answered with [`Response::Status`].
    ResumeTenant {
        /// Its name.
        tenant: String,
    },
    /// Has the worker's schema registry read a dead letter. Answered with [`Response::Decoded`].
    Decode {
        /// The dead letter.
        id: RecordId,
    },
    /// Has it write a value for a correction, and changes nothing. Answered with [`Response::Encoded`].
    Encode {
        /// The dead letter.
        id: RecordId,
        /// The value.
        json: String,
    },
}

impl Request {
    /// JSON would carry NaN or infinity as `null`, which means no limit. So the sender must check.
    pub(super) fn check_rate(&self) -> Result<(), Error> {
        match self {
            Self::Tune(tune) => check_rate_limit(tune.rate_limit.flatten()),
            Self::Replay(replay) => replay.check_rate(),
            _ => Ok(()),
        }
    }
}

/// Asks for a page of dead letters, by topic, partition and offset.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Query {
    /// Which.
    pub filter: Filter,
    /// The last page's `next`.
    pub cursor: Option<RecordId>,
    /// The most entries on the page, up to [`MAX_PAGE`], which is the default.
    pub limit: Option<usize>,
}

impl Query {
    /// Asks for the first page.
    pub fn new(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }
}

/// Changes settings until the worker ends. If one is refused, none changes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Tune {
    /// The tenant whose limits these are. Without one, they are the worker's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// A new `concurrency`.
    pub concurrency: Option<usize>,
    /// A new `rate_limit`. `Some(None)`, which is `null` in JSON, lifts it.
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<Option<f64>>,
}

/// Names an unfinished record.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Park {
    /// Its topic.
    pub topic: String,
    /// Its partition.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
}

impl Park {
    /// The record at this position.
    pub fn new(topic: impl Into<String>, partition: i32, offset: i64) -> Self {
        Self { topic: topic.into(), partition, offset }
    }
}

/// The answer to a [`Request`]. In JSON it is an object with one field, named after the variant.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", try_from = "super::json::Answer")]
#[non_exhaustive]
pub enum Response {
    /// The worker, after the request.
    Status(Box<Status>),
    /// The new dead letter.
    Parked(Box<Entry>),
    /// Dead letters in brief.
    Entries(Page<Entry>),
    /// Dead letters in full.
    Letters(Page<DeadLetter>),
    /// What has become of some entries.
    Found(Found),
    /// Counts of dead letters.
    Stats(Stats),
    /// What was done to each entry, all of which is durable.
    Changes(Page<Change>),
    /// The request failed.
    Error {
        /// What sort of error it is.
        kind: ErrorKind,
        /// Its cause and its mend.
        message: String,
    },
    /// How far a scrub has got.
    Scrubbing(Scrubbing),
    /// A dead letter as JSON. It is empty if the worker has no registry.
    Decoded(Decoded),
    /// A value as the registry's serializers would write it.
    Encoded(Data),
}

impl From<Error> for Response {
    fn from(error: Error) -> Self {
        Self::Error { kind: error.kind(), message: error.to_string() }
    }
}

/// Answers a request that has come as JSON.
pub(super) async fn answer_json(worker: &Handle, json: &[u8]) -> Response {
    let answer = async {
        worker.check_started()?;
        let request = read_request(json)?;
        tokio::time::timeout(ANSWER_TIMEOUT, ask_worker(worker, request)).await.map_err(|_| too_slow())?
    };
    answer.await.unwrap_or_else(Response::from)
}

fn too_slow() -> Error {
    let message = format!(
        "the worker has not answered in {ANSWER_TIMEOUT:?}, and a change may yet take effect; its log says if it is \
         stuck, or cannot write to the topic copy"
    );
    Error::new(ErrorKind::Unreachable, message)
}

pub(super) fn too_large() -> Error {
    Error::config(format!("the request is longer than {} MiB; send less at once", MAX_REQUEST_BYTES >> 20))
}

pub(super) async fn ask_worker(worker: &Handle, request: Request) -> Result<Response, Error> {
    match request {
        Request::Status => return Ok(Response::Status(Box::new(worker.fresh_status().await?))),
        Request::Park(Park { topic, partition, offset }) => {
            check_topic_name(&topic)?;
            let entry = worker.park(TopicPartition::new(&topic, partition), offset).await?;
            return Ok(Response::Parked(Box::new(entry)));
        }
        Request::Decode { id } => return schemas::decode(worker, id).await.map(Response::Decoded),
        Request::Encode { id, json } => {
            return schemas::encode(worker, id, &json).await.map(Response::Encoded);
        }
        Request::Pause => worker.pause().await?,
        Request::Resume => worker.resume().await?,
        Request::PauseTenant { tenant } => worker.pause_tenant(&tenant).await?,
        Request::ResumeTenant { tenant } => worker.resume_tenant(&tenant).await?,
        Request::Tune(tune) => apply_tune(worker, tune).await?,
        request => return ask_store(&worker.store().await?, request).await,
    }
    Ok(Response::Status(Box::new(worker.status().await?)))
}

async fn apply_tune(worker: &Handle, Tune { tenant, concurrency, rate_limit }: Tune) -> Result<(), Error> {
    concurrency.map(check_concurrency).transpose()?;
    check_rate_limit(rate_limit.flatten())?;
    match (concurrency, &tenant) {
        (Some(calls), Some(tenant)) => worker.set_tenant_concurrency(tenant, calls).await?,
        (Some(calls), None) => worker.set_concurrency(calls).await?,
        (None, _) => {}
    }
    match (rate_limit, &tenant) {
        (Some(limit), Some(tenant)) => worker.set_tenant_rate_limit(tenant, limit).await,
        (Some(limit), None) => worker.set_rate_limit(limit).await,
        (None, _) => Ok(()),
    }
}

pub(super) async fn ask_store(store: &Store, request: Request) -> Result<Response, Error> {
    Ok(match request {
        Request::List(Query { filter, cursor, limit }) => {
            Response::Entries(store.list(filter, cursor, limit.unwrap_or(MAX_PAGE)).await?)
        }
        Request::Export(Query { filter, cursor, limit }) => {
            Response::Letters(store.export(filter, cursor, limit.unwrap_or(MAX_PAGE)).await?)
        }
        Request::Find { ids } => Response::Found(store.find(ids).await?),
        Request::Stats { filter } => Response::Stats(store.count(Count::new(filter, GroupBy::Error)).await?),
        Request::Count(count) => Response::Stats(store.count(count).await?),
        Request::Scrub(scrub) => Response::Scrubbing(store.scrub(scrub).await?),
        Request::Replay(replay) => Response::Changes(store.replay(replay).await?),
        Request::Discard(discard) => Response::Changes(store.discard(discard).await?),
        Request::Import { letters } => Response::Changes(store.import(letters).await?),
        Request::Decode { .. } => Response::Decoded(Decoded::default()),
        Request::Encode { .. } => return Err(schemas::no_registry()),
        _ => return Err(super::socket::no_worker(store.path())),
    })
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
