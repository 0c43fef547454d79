//! `pawl produce`

mod json;
mod lines;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use pawl::admin::Admin;
use pawl::{Connection, Delivery, Message, Producer};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

pub use self::lines::Lines;
use crate::cluster::Cluster;
use crate::exit::usage;
use crate::output::{self, count};

/// The most records on their way at once. The producer also bounds their bytes.
const WINDOW: usize = 50_000;

#[derive(Debug, clap::Args)]
pub struct Args {
    topic: String,
    /// The file to read [default: standard input]
    file: Option<PathBuf>,
    /// Read JSON Lines such as {"key": "k", "value": {"n": 1}, "headers": {"name": "text"}}, or a dump by `pawl consume`, kcat or rpk
    #[arg(long)]
    json: bool,
    /// Let the keys choose the partitions, whatever the JSON says
    #[arg(long, requires = "json")]
    repartition: bool,
    /// Take what comes before this text on each line as the key; \t is a tab
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["json", "key"], value_parser = parse_separator)]
    key_separator: Option<String>,
    /// The key of every record
    #[arg(long, conflicts_with = "json")]
    key: Option<String>,
    /// A header for every record; may be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// The partition of every record that names none [default: chosen by the key]
    #[arg(long, value_name = "N")]
    partition: Option<u32>,

    #[command(flatten)]
    cluster: Cluster,
}

pub async fn run(args: Args) -> Result<()> {
    let file = args.file.as_deref().filter(|&path| path != Path::new("-")).map(open).transpose()?;
    let connection = args.cluster.connection()?;
    let admin = Admin::connect(&connection).await?;
    let partitions = admin.topic(&args.topic).await?.partitions.len();
    let producer = Producer::new(&fitted_to_topic(connection, &admin, &args.topic).await)?;
    let topic = args.topic.clone();
    let parser = Parser::new(args, partitions)?;

    let (deliveries, mut pending) = mpsc::channel(WINDOW);
    let reading = tokio::task::spawn_blocking(move || parser.send_all(file, &producer, &deliveries));
    let mut sent = 0_u64;
    let mut first_failure = None;
    let mut last_line = 0;
    while let Some((line, delivery)) = pending.recv().await {
        last_line = line;
        match delivery.await {
            Ok(_) => sent += 1,
            Err(error) => {
                // What is already on its way is still counted.
                pending.close();
                first_failure.get_or_insert((line, error));
            }
        }
    }

    let records = count(sent, "record");
    if let Some((line, error)) = first_failure {
        // The reader is not awaited: it may be waiting for input that never comes.
        bail!(
            "line {line}: {error} (Kafka acknowledged {records} from lines 1 to {last_line}; no later line was sent)"
        );
    }
    match reading.await? {
        Ok(()) => output::line(format_args!("Sent {records} to {topic}.")),
        Err(error) if sent == 0 => bail!("{error:#} (nothing was sent)"),
        Err(error) => bail!("{error:#} (the {records} before it went to Kafka)"),
    }
}

/// Turns lines into messages.
struct Parser {
    /// What every message starts from.
    template: Message,
    format: Format,
}

enum Format {
    Value,
    KeyAndValue {
        separator: String,
    },
    /// With the topic's number of partitions, unless those in the lines are passed over.
    Json {
        partitions: Option<usize>,
    },
}

impl Parser {
    fn new(args: Args, partitions: usize) -> Result<Self> {
        let mut template = Message::to(args.topic);
        if let Some(key) = args.key {
            template = template.key(key);
        }
        if let Some(partition) = args.partition {
            template = template.partition(existing_partition(partition, partitions)?);
        }
        for (name, value) in args.headers {
            template = template.header(name, value);
        }
        let format = match args.key_separator {
            Some(separator) => Format::KeyAndValue { separator },
            None if args.json => Format::Json { partitions: (!args.repartition).then_some(partitions) },
            None => Format::Value,
        };
        Ok(Self { template, format })
    }

    /// Blocks until the input ends, a line is bad, or `deliveries` is closed.
    fn send_all(
        &self,
        file: Option<File>,
        producer: &Producer,
        deliveries: &mpsc::Sender<(u64, Delivery)>,
    ) -> Result<()> {
        let input: Box<dyn BufRead> = match file {
            Some(file) => Box::new(BufReader::new(self.checked(file)?)),
            None => Box::new(io::stdin().lock()),
        };
        let runtime = Handle::current();
        self.for_each_message(input, |line, message| {
            runtime.block_on(async {
                let place = deliveries.reserve().await?;
                place.send((line, producer.enqueue(message).await?));
                Ok(())
            })
        })
    }

    /// A file can be read twice, so a bad line stops it before anything is sent, and it can simply be run again.
    fn checked(&self, mut file: File) -> Result<File> {
        if file.metadata()?.is_file() {
            self.for_each_message(BufReader::new(&file), |_, _| Ok(()))?;
            file.rewind()?;
        }
        Ok(file)
    }

    fn for_each_message(
        &self,
        input: impl BufRead,
        mut take: impl FnMut(u64, Message) -> Result<()>,
    ) -> Result<()> {
        let mut lines = Lines::new(input);
        while let Some((number, line)) = lines.next()? {
            // rpk spreads each record over lines, unless it is told not to.
            let is_spread = matches!(self.format, Format::Json { .. }) && line.trim_ascii_end() == b"{";
            let message = if is_spread {
                lines.rest_of_object().and_then(|all| self.parse(&all))
            } else {
                self.parse(line)
            };
            message.and_then(|message| take(number, message)).with_context(|| format!("line {number}"))?;
        }
        Ok(())
    }

    fn parse(&self, line: &[u8]) -> Result<Message> {
        let message = self.template.clone();
        match &self.format {
            Format::Value => Ok(message.value(line)),
            Format::KeyAndValue { separator } => {
                let at = line.windows(separator.len()).position(|window| window == separator.as_bytes());
                let at = at.ok_or_else(|| anyhow!("it lacks the key separator {separator:?}"))?;
                Ok(message.key(&line[..at]).value(&line[at + separator.len()..]))
            }
            Format::Json { partitions } => json::fill(message, line, *partitions),
        }
    }
}

/// Makes batches and records as large as the topic admits and no larger, if this user may read its settings.
async fn fitted_to_topic(connection: Connection, admin: &Admin, topic: &str) -> Connection {
    let configs = admin.topic_configs(topic).await.unwrap_or_default();
    match configs.get("max.message.bytes").and_then(|limit| limit.value.parse::<u32>().ok()) {
        Some(limit) if connection.kafka().get("message.max.bytes").is_none() => {
            // The range that librdkafka takes.
            connection.with("message.max.bytes", limit.clamp(1000, 1_000_000_000).to_string())
        }
        _ => connection,
    }
}

fn existing_partition(partition: u32, partitions: usize) -> Result<i32> {
    if partition as usize >= partitions {
        bail!("the topic has partitions 0 to {}, not {partition}", partitions.saturating_sub(1));
    }
    Ok(partition.try_into()?)
}

fn open(path: &Path) -> Result<File> {
    let opened = if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { File::open(path) };
    opened.map_err(|error| usage(format!("cannot read {}: {error}", path.display())))
}

fn parse_separator(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("it must not be empty"),
        _ => Ok(text.replace("\\t", "\t")),
    }
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE, such as source=backfill")?;
    Ok((name.to_owned(), value.to_owned()))
}
