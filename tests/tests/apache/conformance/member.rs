//! The requests of groups and of their members, with their answers as text.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DescribeGroupsRequest, FindCoordinatorRequest, HeartbeatRequest, JoinGroupRequest,
    LeaveGroupRequest, ListGroupsRequest, OffsetCommitRequest, OffsetFetchRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;
use pawl_tests::apache::text;
use pawl_tests::wait_for;

use super::peer::{OK, Peer, error, outcome, sorted};

/// Longer than any chapter takes.
const NEVER_MS: i32 = 600_000;

/// A client of a group, on a connection of its own, since joining and syncing block one.
pub struct Member {
    peer: Peer,
    /// What it joins with, and so also its group, member id and instance id.
    pub join: JoinGroupRequest,
    pub generation: i32,
}

impl Member {
    /// A member that has yet to join. Its name is its metadata, by which answers show it.
    pub fn new(kafka: &mut Peer, group: &str, name: &'static str) -> Self {
        kafka.wait_for_coordinator(group);
        let join = JoinGroupRequest::default()
            .with_group_id(text(group))
            .with_session_timeout_ms(NEVER_MS)
            .with_rebalance_timeout_ms(NEVER_MS)
            .with_protocol_type(text("consumer"));
        Self { peer: kafka.another(), join, generation: -1 }.offering(name, &["range"])
    }

    /// The same, once it is alone in a stable group.
    pub fn stable(kafka: &mut Peer, group: &str, name: &'static str) -> Self {
        let mut member = Self::new(kafka, group, name);
        assert!(member.enter().starts_with(OK) && member.sync(&[]).starts_with(OK));
        member
    }

    pub fn offering(mut self, metadata: &'static str, protocols: &[&str]) -> Self {
        let protocol = |name: &&str| {
            JoinGroupRequestProtocol::default().with_name(text(name)).with_metadata(metadata.into())
        };
        self.join.protocols = protocols.iter().map(protocol).collect();
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// A copy on a new connection, for one request with something changed.
    pub fn but(&self, change: impl FnOnce(&mut Self)) -> Self {
        Self { peer: self.peer.another(), join: self.join.clone(), generation: self.generation }.with(change)
    }

    pub fn id(&self) -> StrBytes {
        self.join.member_id.clone()
    }

    /// Joins, and joins again if the first answer only hands out an id.
    pub fn enter(&mut self) -> String {
        let answer = self.join();
        if answer == error(ResponseError::MemberIdRequired.code()) { self.join() } else { answer }
    }

    /// Gets an id and starts the rebalance of a group that has other members.
    pub fn knock(&mut self, kafka: &mut Peer) {
        if self.join.group_instance_id.is_none() && self.id().is_empty() {
            self.join();
        }
        self.begin_join();
        kafka.wait_for_state(&self.join.group_id, "PreparingRebalance");
    }

    pub fn join(&mut self) -> String {
        self.begin_join();
        self.finish_join()
    }

    pub fn begin_join(&mut self) {
        self.peer.send(&self.join);
    }

    pub fn finish_join(&mut self) -> String {
        let answer = self.peer.receive::<JoinGroupRequest>().unwrap();
        if answer.error_code == 0 || answer.error_code == ResponseError::MemberIdRequired.code() {
            self.join.member_id = answer.member_id.clone();
            self.generation = answer.generation_id;
        }
        let members = answer
            .members
            .iter()
            .map(|member| format!("{:?} as {:?}", member.metadata, member.group_instance_id.as_deref()));
        let details = format!(
            "generation {}, {:?} {:?}, leads {}, members {}",
            answer.generation_id,
            answer.protocol_type.as_deref(),
            answer.protocol_name.as_deref(),
            answer.leader == answer.member_id,
            sorted(members),
        );
        outcome(answer.error_code, details)
    }

    pub fn sync(&mut self, assignments: &[(StrBytes, &'static str)]) -> String {
        self.begin_sync(assignments);
        self.finish_sync()
    }

    pub fn begin_sync(&mut self, assignments: &[(StrBytes, &'static str)]) {
        let assignments = assignments.iter().map(|(member, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.clone())
                .with_assignment(Bytes::from(*share))
        });
        let request = SyncGroupRequest::default()
            .with_group_id(self.join.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.join.group_instance_id.clone())
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.join.protocol_type.clone()))
            .with_protocol_name(Some(self.join.protocols[0].name.clone()))
            .with_assignments(assignments.collect());
        self.peer.send(&request);
    }

    pub fn finish_sync(&mut self) -> String {
        let answer = self.peer.receive::<SyncGroupRequest>().unwrap();
        let protocol = (answer.protocol_type.as_deref(), answer.protocol_name.as_deref());
        outcome(answer.error_code, format!("{protocol:?}, {:?}", answer.assignment))
    }

    pub fn heartbeat(&mut self) -> String {
        let request = HeartbeatRequest::default()
            .with_group_id(self.join.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.join.group_instance_id.clone())
            .with_generation_id(self.generation);
        self.peer.ask(&request, |answer| error(answer.error_code))
    }

    pub fn leave(&mut self) -> String {
        let request = LeaveGroupRequest::default().with_group_id(self.join.group_id.clone());
        let identity = MemberIdentity::default().with_group_instance_id(self.join.group_instance_id.clone());
        let request = match self.peer.version::<LeaveGroupRequest>() {
            ..3 => request.with_member_id(self.id()),
            3.. => request.with_members(vec![identity.with_member_id(self.id())]),
        };
        self.peer.ask(&request, |answer| {
            outcome(answer.error_code, sorted(answer.members.iter().map(|member| error(member.error_code))))
        })
    }

    /// Commits partition 0.
    pub fn commit(&mut self, topic: &str, offset: i64) -> String {
        self.commit_all(topic, vec![position(0, offset)])
    }

    pub fn commit_all(&mut self, topic: &str, partitions: Vec<OffsetCommitRequestPartition>) -> String {
        let request = OffsetCommitRequest::default()
            .with_group_id(self.join.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.join.group_instance_id.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![
                OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(partitions),
            ]);
        self.peer.ask(&request, |response| {
            let answers = response.topics.iter().flat_map(|topic| &topic.partitions);
            sorted(answers.map(|answer| format!("{}: {}", answer.partition_index, error(answer.error_code))))
        })
    }
}

impl Peer {
    /// Apache Kafka sets its coordinators up when it is first asked for one.
    pub fn wait_for_coordinator(&mut self, group: &str) {
        wait_for("a coordinator", || {
            let found = self.call(&FindCoordinatorRequest::default().with_key(text(group))).error_code == 0;
            (found
                && self.call(&ListGroupsRequest::default()).error_code == 0
                && self.group(group).error_code == 0)
                .then_some(())
        });
    }

    pub fn wait_for_state(&mut self, group: &str, state: &str) {
        wait_for(state, || (self.group(group).group_state.as_str() == state).then_some(()));
    }

    pub fn describe_group(&mut self, group: &str) -> String {
        let group = self.group(group);
        let members = group.members.iter().map(|member| {
            let (metadata, instance) = (&member.member_metadata, member.group_instance_id.as_deref());
            let (client, host) = (&member.client_id, &member.client_host);
            format!("{metadata:?} as {instance:?} has {:?}, {client} at {host}", member.member_assignment)
        });
        let protocol = (group.protocol_type.as_str(), group.protocol_data.as_str());
        outcome(group.error_code, format!("{}, {protocol:?}, {}", group.group_state, sorted(members)))
    }

    /// Lists the groups whose names have this beginning.
    pub fn list_groups(&mut self, prefix: &str, request: &ListGroupsRequest) -> String {
        self.ask(request, |response| {
            let groups =
                response.groups.iter().filter(|group| group.group_id.starts_with(prefix)).map(|group| {
                    let kind = (group.group_type.as_str(), group.protocol_type.as_str());
                    format!("{} {} {kind:?}", group.group_id.as_str(), group.group_state)
                });
            outcome(response.error_code, sorted(groups))
        })
    }

    pub fn delete_group(&mut self, group: &str) -> String {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![text(group)]);
        self.ask(&request, |response| error(response.results[0].error_code))
    }

    /// The commits of some partitions of a topic, or all of the group's.
    pub fn committed(&mut self, group: &str, wanted: Option<(&str, &[i32])>) -> String {
        let topics = wanted.map(|(topic, partitions)| {
            vec![
                OffsetFetchRequestTopic::default()
                    .with_name(text(topic))
                    .with_partition_indexes(partitions.into()),
            ]
        });
        self.ask(&OffsetFetchRequest::default().with_group_id(text(group)).with_topics(topics), |response| {
            let commits = response.topics.iter().flat_map(|topic| &topic.partitions).map(|commit| {
                let metadata =
                    commit.metadata.as_deref().map(|text| format!("{text:.8} of {} bytes", text.len()));
                let details = format!(
                    "{} in epoch {}, {metadata:?}",
                    commit.committed_offset, commit.committed_leader_epoch
                );
                format!("{}: {}", commit.partition_index, outcome(commit.error_code, details))
            });
            outcome(response.error_code, sorted(commits))
        })
    }

    fn group(&mut self, group: &str) -> DescribedGroup {
        self.call(&DescribeGroupsRequest::default().with_groups(vec![text(group)])).groups.remove(0)
    }
}

pub fn position(partition: i32, offset: i64) -> OffsetCommitRequestPartition {
    OffsetCommitRequestPartition::default().with_partition_index(partition).with_committed_offset(offset)
}
