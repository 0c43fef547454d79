//! Decodes one Avro record again and again: by the registry's decoder with a warm cache, and by apache-avro alone.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use pawl::Record;
use pawl::handler::Decoder;
use pawl::testing::AvroSchemas;
use serde::{Deserialize, Serialize};

use crate::compare::report::Report;
use crate::compare::report::Target::AtMost;

const ROUNDS: usize = 11;
const DECODINGS: u32 = 200_000;
/// The magic byte and the schema's id.
const FRAME_BYTES: usize = 5;

const SCHEMA: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "id", "type": "long"}, {"name": "customer", "type": "string"}, {"name": "note", "type": ["null", "string"]},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}}, {"name": "paid", "type": "boolean"},
    {"name": "lines", "type": {"type": "array", "items": {"type": "record", "name": "Line", "fields": [
        {"name": "sku", "type": "string"}, {"name": "count", "type": "int"}, {"name": "price", "type": "double"}]}}}]}"#;

/// It matches the schema name for name, which apache-avro's quickest reader needs.
#[derive(PartialEq, Serialize, Deserialize)]
struct Order {
    id: i64,
    customer: String,
    note: Option<String>,
    at: i64,
    paid: bool,
    lines: Vec<Line>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Line {
    sku: String,
    count: i32,
    price: f64,
}

pub async fn run() -> Result<()> {
    let line = |count| Line { sku: format!("SKU-0000-000{count}"), count, price: 12.5 };
    let (customer, note) = ("customer-0001234567".into(), Some("Leave it with a neighbour.".into()));
    let order = Order {
        id: 1 << 40,
        customer,
        note,
        at: 1_800_000_000_000,
        paid: true,
        lines: (1..5).map(line).collect(),
    };
    let schemas = AvroSchemas::new([SCHEMA]);
    let (registry, value, record) =
        (schemas.registry(), schemas.encode(1, &order), Record::builder("orders").build());
    let schema = Schema::parse_str(SCHEMA)?;
    let reader = GenericDatumReader::builder(&schema).build()?;

    let by_pawl = async || anyhow::Ok::<Order>(registry.decode(black_box(&value), &record).await?);
    let alone = async || anyhow::Ok::<Order>(reader.read_deser(&mut black_box(&value[FRAME_BYTES..]))?);
    ensure!(by_pawl().await? == order && alone().await? == order, "a decoder gave another order");
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(nanos_for_each(&by_pawl).await?);
        theirs.push(nanos_for_each(&alone).await?);
    }

    let [ours, theirs] =
        [ours, theirs].map(|mut rounds| *rounds.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
    let mut report = Report::new();
    report.figure(&format!("Pawl, ns for {} bytes", value.len()), ours);
    report.figure("apache-avro's read_deser, ns", theirs);
    report.target("Pawl / apache-avro", ours / theirs, AtMost(1.2));
    report.print()
}

async fn nanos_for_each(decode: &impl AsyncFn() -> Result<Order>) -> Result<f64> {
    let start = Instant::now();
    for _ in 0..DECODINGS {
        black_box(decode().await?);
    }
    Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(DECODINGS))
}
