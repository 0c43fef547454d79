//! `pawl topic`

use anyhow::Result;
use pawl::ErrorKind;
use pawl::admin::{Admin, NewTopic, Topic, TopicDetails};
use serde_json::json;

use crate::cluster::Cluster;
use crate::output::{self, count, or_dash};

const KEYS_MOVE: &str = "Most keys move to another partition, so a key's later records may overtake its earlier \
    ones, even those that are parked or held under strict-key.";

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Create a topic
    Create(Create),
    /// List the topics
    List {
        /// Include Kafka's internal topics
        #[arg(long)]
        all: bool,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Show a topic's partitions, offsets and settings
    Describe {
        name: String,
        /// Print one JSON object, with the inherited settings too
        #[arg(long)]
        json: bool,
    },
    /// Add partitions to a topic, which moves most keys to another partition
    Grow {
        name: String,
        /// How many it should have in all
        #[arg(long, value_name = "N")]
        partitions: u32,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// Delete a topic and all its records
    Delete {
        name: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Debug, clap::Args)]
struct Create {
    name: String,
    /// How many partitions; `pawl plan` helps to choose
    #[arg(long, value_name = "N")]
    partitions: u32,
    /// How many brokers keep a copy [default: the cluster's]
    #[arg(long, value_name = "N")]
    replication: Option<u16>,
    /// One of Kafka's topic settings, such as cleanup.policy=compact; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = parse_setting)]
    settings: Vec<(String, String)>,
    /// Succeed, and change nothing, if the topic exists
    #[arg(long)]
    if_missing: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let admin = args.cluster.admin().await?;
    match args.command {
        Command::Create(new) => create(&admin, new).await,
        Command::List { all, json } => list(&admin, all, json).await,
        Command::Describe { name, json: true } => {
            output::json(&details_as_json(&admin.describe_topic(&name).await?))
        }
        Command::Describe { name, json: false } => print_details(&admin.describe_topic(&name).await?),
        Command::Grow { name, partitions, yes } => {
            admin.topic(&name).await?;
            output::confirm(&format!("Add partitions to {name}? {KEYS_MOVE}"), yes)?;
            admin.add_partitions(&name, partitions).await?;
            if yes {
                output::note(format_args!("warning: {KEYS_MOVE}"));
            }
            output::line(format_args!("The topic {name} now has {partitions} partitions."))
        }
        Command::Delete { name, yes } => {
            if !yes {
                admin.topic(&name).await?;
            }
            output::confirm(&format!("Delete the topic {name} and all its records?"), yes)?;
            admin.delete_topic(&name).await?;
            output::line(format_args!("Deleted the topic {name}."))
        }
    }
}

async fn create(admin: &Admin, args: Create) -> Result<()> {
    let Create { name, partitions, replication, settings, if_missing } = args;
    let mut topic = NewTopic::new(&name, partitions);
    if let Some(copies) = replication {
        topic = topic.replication(copies);
    }
    for (key, value) in settings {
        topic = topic.config(key, value);
    }
    match admin.create_topic(&topic).await {
        Ok(()) => {
            output::line(format_args!("Created the topic {name} with {}.", count(partitions, "partition")))
        }
        Err(error) if if_missing && error.kind() == ErrorKind::AlreadyExists => {
            output::line(format_args!("The topic {name} exists already."))
        }
        Err(error) => Err(error.into()),
    }
}

async fn list(admin: &Admin, all: bool, json: bool) -> Result<()> {
    let mut topics = admin.list_topics().await?.into_iter().filter(|topic| all || !topic.internal);
    if json {
        return topics.try_for_each(|topic| {
            output::json(&json!({
                "name": topic.name,
                "id": topic.id.map(|id| id.to_string()),
                "partitions": topic.partitions.len(),
                "replication": replication(&topic),
                "internal": topic.internal,
            }))
        });
    }
    let row = |topic: Topic| {
        [topic.name.clone(), topic.partitions.len().to_string(), replication(&topic).to_string()]
    };
    output::table(["TOPIC", "PARTITIONS", "REPLICATION"], topics.map(row))
}

fn print_details(TopicDetails { topic, offsets, configs, .. }: &TopicDetails) -> Result<()> {
    let partitions = count(topic.partitions.len(), "partition");
    output::line(format_args!(
        "Topic {}, id {}, {partitions}\n",
        output::escape(&topic.name),
        or_dash(topic.id)
    ))?;
    let brokers = |ids: &[i32]| ids.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
    let rows = topic.partitions.iter().map(|partition| {
        let range = offsets.get(&partition.id);
        [
            partition.id.to_string(),
            or_dash(partition.leader),
            brokers(&partition.replicas),
            brokers(&partition.in_sync),
            or_dash(range.map(|range| range.start)),
            or_dash(range.map(|range| range.end)),
        ]
    });
    output::table(["PARTITION", "LEADER", "REPLICAS", "IN SYNC", "FIRST", "END"], rows)?;

    let own = configs.iter().filter(|(_, config)| !config.inherited);
    let own: Vec<_> = own.map(|(name, config)| [name.clone(), config.value.clone()]).collect();
    if own.is_empty() {
        return Ok(());
    }
    output::line("")?;
    output::table(["SETTING", "VALUE"], own)
}

fn details_as_json(TopicDetails { topic, offsets, configs, .. }: &TopicDetails) -> serde_json::Value {
    let partitions = topic.partitions.iter().map(|partition| {
        let range = offsets.get(&partition.id);
        json!({
            "partition": partition.id,
            "leader": partition.leader,
            "replicas": partition.replicas,
            "in_sync": partition.in_sync,
            "first": range.map(|range| range.start),
            "end": range.map(|range| range.end),
        })
    });
    let settings = configs.iter().map(|(name, config)| (name.clone(), json!(config.value)));
    json!({
        "name": topic.name,
        "id": topic.id.map(|id| id.to_string()),
        "internal": topic.internal,
        "partitions": Vec::from_iter(partitions),
        "settings": serde_json::Map::from_iter(settings),
    })
}

fn replication(topic: &Topic) -> usize {
    topic.partitions.first().map_or(0, |partition| partition.replicas.len())
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as retention.ms=86400000")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}
