use super::topics::ByPartition;
use super::{Admin, Group, GroupPartition, GroupSummary, requests};
use crate::Error;

impl Admin {
    /// Every consumer group that this user may see, by name.
    pub async fn list_groups(&self) -> Result<Vec<GroupSummary>, Error> {
        let mut groups = self.ask("list the groups", requests::list_groups).await?;
        groups.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(groups)
    }

    /// A group's members, and its progress on every topic that it has committed on or been assigned.
    pub async fn describe_group(&self, name: &str) -> Result<Group, Error> {
        check_group_name(name)?;
        let mut group = self.group_members(name, None).await?;
        let commits = self.group_commits(name, None).await?;

        let mut partitions = ByPartition::new();
        for commit in commits {
            let partition = entry(&mut partitions, &commit.topic, commit.partition);
            partition.committed = Some(commit.offset);
            partition.metadata = commit.metadata;
        }
        group.members.sort_by(|a, b| a.id.cmp(&b.id));
        for member in &mut group.members {
            member.assignment.sort();
            for (topic, partition) in &member.assignment {
                entry(&mut partitions, topic, *partition).member = Some(member.id.clone());
            }
        }
        // The ends are read after the commits, so that no commit seems to be past its end.
        let names: Vec<_> = partitions.keys().map(|(topic, _)| topic.clone()).collect();
        let topics = self.existing_topics(&names).await?;
        for ((topic, partition), offsets) in self.offset_ranges(&topics).await? {
            entry(&mut partitions, &topic, partition).offsets = Some(offsets);
        }
        group.partitions = partitions.into_values().collect();
        Ok(group)
    }

    /// Deletes a group with its commits. Kafka refuses while the group has members.
    pub async fn delete_group(&self, name: &str) -> Result<(), Error> {
        check_group_name(name)?;
        self.change(&format!("delete the group {name}"), |client| requests::delete_group(client, name)).await
    }
}

/// The protocol gives a name's length in 15 bits.
fn check_group_name(name: &str) -> Result<(), Error> {
    match name.len() {
        1..=32_767 => Ok(()),
        _ => Err(Error::config("a group's name has from 1 to 32,767 bytes")),
    }
}

fn entry<'a>(
    all: &'a mut ByPartition<GroupPartition>,
    topic: &str,
    partition: i32,
) -> &'a mut GroupPartition {
    all.entry((topic.to_owned(), partition)).or_insert_with(|| GroupPartition {
        topic: topic.to_owned(),
        partition,
        committed: None,
        metadata: Vec::new(),
        offsets: None,
        member: None,
    })
}
