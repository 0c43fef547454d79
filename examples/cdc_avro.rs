//! Change-data capture in Avro: Debezium's changes to a table go into SQLite, a batch in each transaction.
//!
//! Key order protects one row. It does not protect a second unique column: when an address passes from one customer to
//! another, the two changes have different keys, and either may come first. So that conflict is retried.

use std::sync::Mutex;
use std::time::Duration;

use pawl::config::Ordering;
use pawl::registry::Registry;
use pawl::testing::{AvroSchemas, Sandbox};
use pawl::{Batch, BatchHandler, Failure, Message, Record, ResultExt, Worker};
use rusqlite::Connection;
use serde::Deserialize;
use serde_json::json;

const KEY: &str = r#"{"type": "record", "name": "Key", "fields": [{"name": "id", "type": "int"}]}"#;
const CHANGE: &str = r#"{"type": "record", "name": "Envelope", "fields": [
    {"name": "op", "type": "string"},
    {"name": "after", "type": ["null", {"type": "record", "name": "Value", "fields": [
        {"name": "id", "type": "int"}, {"name": "email", "type": "string"}]}]}]}"#;

/// A deleted row stays, with no address, so that a repeat of an older change cannot bring it back.
const TABLE: &str =
    "CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT UNIQUE, kafka_offset INTEGER)";
const UPSERT: &str = "INSERT INTO customers VALUES (?1, ?2, ?3)
    ON CONFLICT (id) DO UPDATE SET email = ?2, kafka_offset = ?3 WHERE ?3 > kafka_offset";

/// These name only the fields that the sink needs, so the source may add others.
#[derive(Deserialize)]
struct Key {
    id: i64,
}

#[derive(Deserialize)]
struct Change {
    after: Option<Customer>,
}

#[derive(Deserialize)]
struct Customer {
    email: String,
}

struct Sink {
    registry: Registry,
    database: Mutex<Connection>,
}

#[pawl::async_trait]
impl BatchHandler for Sink {
    async fn handle(&self, batch: &Batch) -> Result<(), Failure> {
        let mut rows = Vec::new();
        for record in batch {
            match self.decode(record).await {
                Ok(row) => rows.push((record, row)),
                Err(failure) => batch.fail(record, failure),
            }
        }
        let mut database = self.database.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let transaction = database.transaction()?;
        let mut stopped = Vec::new();
        for (record, (id, email)) in rows {
            // The later changes of a row that has failed must wait for it, and Pawl calls them again.
            if !stopped.contains(&id)
                && let Err(conflict) = transaction.execute(UPSERT, (id, email, record.offset()))
            {
                batch.fail(record, conflict);
                stopped.push(id);
            }
        }
        Ok(transaction.commit()?)
    }
}

impl Sink {
    /// The row's id, and its address unless it was deleted.
    async fn decode(&self, record: &Record) -> Result<(i64, Option<String>), Failure> {
        let key: Key = self.registry.key(record).await?.ok_or("a change needs a key").permanent()?;
        let change: Option<Change> = self.registry.value(record).await?;
        Ok((key.id, change.and_then(|change| change.after).map(|customer| customer.email)))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // On a real cluster, the registry is `Registry::new(&config.registry)?`.
    let schemas = AvroSchemas::new([KEY, CHANGE]);
    let database = Connection::open_in_memory()?;
    database.execute(TABLE, ())?;
    let sink = std::sync::Arc::new(Sink { registry: schemas.registry(), database: Mutex::new(database) });

    let kafka = Sandbox::new(["customers"]).configure(|config| {
        config.ordering = Ordering::StrictKey;
        config.concurrency = 1; // SQLite has one writer
    });
    let change = |id: i32, email: &str| {
        let value = schemas.encode(2, json!({ "op": "u", "after": { "id": id, "email": email } }));
        Message::to("customers").key(schemas.encode(1, json!({ "id": id }))).value(value)
    };
    // The second customer takes the address before the first has given it up, as can happen across partitions.
    kafka
        .send_all([
            change(1, "shop@example.com"),
            change(2, "shop@example.com"),
            change(1, "ada@example.com"),
        ])
        .await;

    let handler = sink.clone();
    let worker = kafka
        .start_with(move |config| Worker::batched(config, handler.clone(), 500, Duration::from_millis(20)))
        .await;
    worker.settle().await;
    assert!(worker.dead_letters().await.is_empty());
    worker.stop().await;

    let database = sink.database.lock().expect("no handler has panicked");
    let owner: i64 =
        database
            .query_one("SELECT id FROM customers WHERE email = 'shop@example.com'", (), |row| row.get(0))?;
    assert_eq!(owner, 2);
    println!("shop@example.com has passed to the customer {owner}");
    Ok(())
}
