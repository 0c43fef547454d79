//! The small types that every other module shares. This one imports none of them.

mod commit;
mod error;
mod failure;
mod record;
mod signal;
mod tenant;
mod throttle;
mod topic_name;

pub(crate) use self::commit::{ClusterId, Commit, CommitOutcome, LogId, check_same_cluster};
pub(crate) use self::error::one_line;
pub use self::error::{Error, ErrorKind};
#[cfg(feature = "registry")]
pub(crate) use self::failure::Unavailable;
pub(crate) use self::failure::{BoxError, Failed, Next, decode_json, describe_json};
pub use self::failure::{Failure, Permanent, ResultExt};
pub(crate) use self::record::Position;
pub use self::record::{
    Header, Headers, ParseRecordIdError, Record, RecordBuilder, RecordId, TopicPartition,
};
pub(crate) use self::signal::Signal;
pub(crate) use self::tenant::{Tenant, tenant_name};
pub(crate) use self::throttle::Throttle;
pub(crate) use self::topic_name::check_topic_name;
