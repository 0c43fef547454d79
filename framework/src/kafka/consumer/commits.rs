//! The group's commits: sending them, hearing the answer, and reading them back.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use rdkafka::bindings as sys;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::{BLOCKING_TIMEOUT, Client, Consumer, offsets};
use crate::engine::Committed;
use crate::model::{Commit, CommitOutcome};
use crate::{Error, TopicPartition};

/// Looks up the group's commits from another thread.
#[derive(Clone)]
pub(crate) struct Commits(Arc<Client>);

impl Consumer {
    /// Sends a commit, whose answer comes to [`poll_commit`](Self::poll_commit).
    pub(crate) fn commit(&mut self, commits: &[(TopicPartition, Commit)]) -> Result<(), Error> {
        let list = offsets::list_at(commits.iter().map(|(partition, commit)| (partition, Some(commit))));
        let (native, queue) = (self.client.client().native_ptr(), self.commits.raw());
        // SAFETY: the list is copied, and the queue is of this client.
        let code =
            unsafe { sys::rd_kafka_commit_queue(native, list.ptr(), queue, None, ptr::null_mut()) }.into();
        if code != Code::NoError {
            return Err(self.explain("commit for", KafkaError::ConsumerCommit(code)));
        }
        self.is_committing = true;
        Ok(())
    }

    pub(crate) fn poll_commit(&mut self) -> Option<Committed> {
        // SAFETY: the queue is valid.
        let event = self.commits.serve(|| unsafe { sys::rd_kafka_queue_poll(self.commits.raw(), 0) })?;
        if event.is_null() {
            return None;
        }
        // SAFETY: the event is ours, and its list is copied before it is destroyed.
        let (overall, listed) = unsafe {
            let overall: Code = sys::rd_kafka_event_error(event).into();
            let listed = offsets::read(sys::rd_kafka_event_topic_partition_list(event));
            sys::rd_kafka_event_destroy(event);
            (overall, listed)
        };
        self.is_committing = false;
        if self.starts_are_deferred {
            // This returns once librdkafka's main thread has finished starting them.
            let _ = self.client.assignment();
            self.starts_are_deferred = false;
        }
        // A request that failed as a whole leaves its partitions without errors of their own.
        let codes =
            listed.iter().map(|listed| if listed.error == Code::NoError { overall } else { listed.error });
        let failure = codes.clone().chain([overall]).find(|&code| code != Code::NoError);
        let outcomes = codes.map(|code| match code {
            Code::NoError => CommitOutcome::Accepted,
            Code::OffsetMetadataTooLarge | Code::InvalidCommitOffsetSize => CommitOutcome::MetadataRefused,
            Code::ThrottlingQuotaExceeded | Code::PolicyViolation => CommitOutcome::Throttled,
            _ => CommitOutcome::Failed,
        });
        Some(Committed {
            outcomes: listed.iter().map(|listed| listed.partition.clone()).zip(outcomes).collect(),
            error: failure.map(|code| self.explain("commit for", KafkaError::ConsumerCommit(code))),
            rebalancing: matches!(
                failure,
                Some(Code::RebalanceInProgress | Code::IllegalGeneration | Code::StaleMemberEpoch)
            ),
            hopeless: matches!(
                failure,
                Some(Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed)
            ),
        })
    }

    pub(crate) fn commits(&self) -> Commits {
        Commits(self.client.clone())
    }
}

impl Commits {
    /// Blocks until the coordinator answers, for a few seconds at most.
    pub(crate) fn fetch(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<Vec<(TopicPartition, Option<Commit>)>, Error> {
        let explain = |error| self.0.context().explain("read the group's commits", error);
        let list = self.0.committed_offsets(offsets::list(partitions), BLOCKING_TIMEOUT).map_err(explain)?;
        // SAFETY: the list is alive.
        let commits = unsafe { offsets::read(list.ptr()) }.into_iter().map(|listed| match listed.error {
            Code::NoError => Ok((listed.partition, listed.commit)),
            // The topic has just been deleted, and a revocation will follow.
            Code::UnknownTopicOrPartition | Code::UnknownTopicId => Ok((listed.partition, None)),
            code => Err(explain(KafkaError::OffsetFetch(code))),
        });
        commits.collect()
    }
}
