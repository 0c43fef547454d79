use std::collections::BTreeMap;

use apache_avro::types::Value as Avro;
use apache_avro::writer::datum::GenericDatumWriter;
use proptest::prelude::*;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::*;

const EVERYTHING: &str = r#"{"type": "record", "name": "All", "namespace": "shop", "fields": [
    {"name": "flag", "type": "boolean"}, {"name": "small", "type": "int"}, {"name": "large", "type": "long"},
    {"name": "ratio", "type": "float"}, {"name": "text", "type": ["null", "string"], "default": 7},
    {"name": "blob", "type": "bytes"}, {"name": "tags", "type": {"type": "map", "values": {"type": "array", "items": "double"}}},
    {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}},
    {"name": "debt", "type": {"type": "fixed", "name": "Debt", "size": 4, "logicalType": "decimal", "precision": 6, "scale": 1}},
    {"name": "day", "type": {"type": "int", "logicalType": "date"}},
    {"name": "time", "type": {"type": "int", "logicalType": "time-millis"}},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    {"name": "id", "type": {"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"}},
    {"name": "next", "type": ["null", "All"]}]}"#;

fn schema(text: &str) -> Schema {
    Schema::parse(&[(String::new(), text.into())]).unwrap()
}

fn everything() -> Value {
    json!({
        "flag": true, "small": -3, "large": i64::MIN, "ratio": 0.1, "text": "é", "blob": "/wA=", "tags": {"a": [1.5], "b": []},
        "state": "PAID", "price": "12.50", "debt": "-0.1", "day": "1969-12-31", "time": "00:00:01.5",
        "at": "9999-12-31T23:59:59.999999Z", "id": "00000000-0000-0000-0000-000000000007", "next": null,
    })
}

fn convert<T: DeserializeOwned>(text: &str, value: Value) -> Result<T, String> {
    let schema = schema(text);
    schema.read(&schema.write(&value)?)
}

#[test]
fn every_type_is_read_and_written_as_apache_avro_writes_it() {
    let tags = [("a".to_owned(), Avro::Array(vec![Avro::Double(1.5)]))];
    let fields = [
        ("flag", Avro::Boolean(true)),
        ("small", Avro::Int(-3)),
        ("large", Avro::Long(i64::MIN)),
        ("ratio", Avro::Float(0.1)),
        ("text", Avro::Union(1, Box::new("é".into()))),
        ("blob", Avro::Bytes(vec![255, 0])),
        ("tags", Avro::Map(tags.into())),
        ("state", Avro::Enum(1, "PAID".into())),
        ("price", Avro::Decimal(apache_avro::Decimal::new([4, 226]).unwrap())),
        ("debt", Avro::Decimal(apache_avro::Decimal::new([255; 4]).unwrap())),
        ("day", Avro::Date(-1)),
        ("time", Avro::TimeMillis(1500)),
        ("at", Avro::TimestampMicros(253_402_300_799_999_999)),
        ("id", Avro::Uuid(apache_avro::Uuid::from_u128(7))),
        ("next", Avro::Union(0, Box::new(Avro::Null))),
    ];
    let theirs = Parsed::parse_str(&EVERYTHING.replace(r#", "default": 7"#, "")).unwrap();
    let record = Avro::Record(fields.map(|(name, value)| (name.into(), value)).into());
    let bytes = GenericDatumWriter::builder(&theirs).build().unwrap().write_value_to_vec(record).unwrap();

    let mut json = everything();
    json["tags"] = json!({"a": [1.5]});
    assert_eq!(schema(EVERYTHING).read::<Value>(&bytes).unwrap(), json);
    assert_eq!(schema(EVERYTHING).write(&json).unwrap(), bytes);
}

#[test]
fn a_type_need_not_match_the_writers_schema() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Later {
        small: i64,
        flag: Option<bool>,
        #[serde(alias = "text")]
        note: String,
        added: Option<u8>,
        #[serde(default)]
        also_added: u8,
        state: State,
        blob: Vec<u8>,
        tags: BTreeMap<String, Vec<f32>>,
        price: f64,
        day: jiff::civil::Date,
        at: i64,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(rename_all = "UPPERCASE")]
    enum State {
        New,
        #[serde(other)]
        Other,
    }
    let expected = Later {
        small: -3,
        flag: Some(true),
        note: "é".into(),
        added: None,
        also_added: 0,
        state: State::Other,
        blob: vec![255, 0],
        tags: [("a".into(), vec![1.5]), ("b".into(), vec![])].into(),
        price: 12.5,
        day: jiff::civil::date(1969, 12, 31),
        at: 253_402_300_799_999_999,
    };
    assert_eq!(convert(EVERYTHING, everything()), Ok(expected));
}

#[test]
fn a_union_fills_an_enum_by_the_names_of_its_branches() {
    #[derive(Debug, PartialEq, Deserialize)]
    enum Event {
        Paid { cents: u32 },
        String(String),
        Null,
    }
    let events = r#"{"type": "array", "items": ["null", "string", {"type": "record", "name": "Paid", "fields": [{"name": "cents", "type": "int"}]}]}"#;
    let expected = vec![Event::Paid { cents: 5 }, Event::String("Paid".into()), Event::Null];
    assert_eq!(convert(events, json!([{"cents": 5}, "Paid", null])), Ok(expected));
}

#[test]
fn a_reference_may_name_a_type_inside_another() {
    let outer = r#"{"type": "record", "name": "a.Outer", "fields": [{"name": "x", "type": {"type": "enum", "name": "Inner", "symbols": ["X"]}}]}"#;
    let files = [outer, r#"["null", "a.Inner"]"#].map(|text| (String::new(), text.to_owned()));
    assert_eq!(Schema::parse(&files).unwrap().read::<Value>(&[2, 0]), Ok(json!("X")));
}

#[test]
fn bytes_that_are_the_whole_value_have_no_length() {
    let decimal = r#"{"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}"#;
    for (text, data, json) in [(r#""bytes""#, &[2, 7], json!("Agc=")), (decimal, &[4, 226], json!("12.50"))] {
        assert_eq!(schema(text).read::<Value>(data).unwrap(), json);
        assert_eq!(schema(text).write(&json).unwrap(), data);
    }
}

#[test]
fn a_decimal_is_not_taken_from_a_number_that_may_have_been_rounded() {
    let decimal = r#"{"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 18}"#;
    let rounded = serde_json::from_str("1.000000000000000001").unwrap();
    assert!(convert::<String>(decimal, rounded).unwrap_err().contains("in quotes"));
    assert_eq!(convert::<f64>(decimal, json!(7)), Ok(7.0));
}

#[test]
fn hostile_lengths_and_depths_are_refused() {
    let huge = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    let list =
        r#"{"type": "record", "name": "List", "fields": [{"name": "next", "type": ["null", "List"]}]}"#;
    let endless = r#"{"type": "record", "name": "Loop", "fields": [{"name": "next", "type": "Loop"}]}"#;
    let decimal = r#"{"type": "bytes", "logicalType": "decimal", "precision": 9}"#;
    for (text, data, expected) in [
        (r#""string""#, &huge[..], "a length is wrong"),
        (r#"["bytes"]"#, &[0, 1], "a length is wrong"),
        (r#"{"type": "array", "items": "null"}"#, &huge, "too many values"),
        (r#"{"type": "map", "values": "null"}"#, &huge, "cut short"),
        (list, &[2; 100_000], "levels deep"),
        (endless, &[], "levels deep"),
        (decimal, &[1; 1024], "too long"),
        (r#""int""#, &[0, 0], "bytes follow"),
    ] {
        let error = schema(text).read::<Value>(data).unwrap_err();
        assert!(error.contains(expected), "{text}: {error}");
    }
    let deep = format!("{}\"int\"{}", r#"{"type": "array", "items": "#.repeat(10_000), "}".repeat(10_000));
    assert!(Schema::parse(&[(String::new(), deep)]).is_err());
}

#[test]
fn a_mistake_names_its_field_and_quotes_no_data() {
    #[derive(Debug, Deserialize)]
    struct Wrong<T> {
        #[serde(rename = "text")]
        _text: T,
    }
    let mut json = everything();
    json["text"] = json!("4111");
    let errors = [
        convert::<Wrong<u8>>(EVERYTHING, json.clone()).unwrap_err(),
        convert::<Wrong<jiff::Timestamp>>(EVERYTHING, json).unwrap_err(),
    ];
    assert_eq!(errors[0], "unexpected Avro: in `text`, there is text, and the Rust type expects u8");
    assert!(errors.iter().all(|error| !error.contains("4111")), "{errors:?}");
}

#[test]
fn a_correction_is_never_rounded_or_trimmed() {
    for (field, value) in [
        ("price", json!("12.505")),
        ("price", json!("1e999999999")),
        ("debt", json!("999999999999")),
        ("small", json!(1_i64 << 31)),
        ("time", json!("00:00:00.0001")),
        ("state", json!("LOST")),
        ("stray", json!(1)),
    ] {
        let mut json = everything();
        json[field] = value;
        let error = schema(EVERYTHING).write(&json).unwrap_err();
        assert!(error.contains(&format!("`{field}`")), "{error}");
    }
}

proptest! {
    #[test]
    fn damaged_data_never_panics(place: prop::sample::Index, byte: u8, cut: prop::sample::Index) {
        let schema = schema(EVERYTHING);
        let mut data = schema.write(&everything()).unwrap();
        *place.get_mut(&mut data) = byte;
        // Skipping checks less than reading does.
        prop_assert!(schema.read::<Value>(&data).is_err() || schema.read::<IgnoredAny>(&data).is_ok());
        let whole = schema.write(&everything()).unwrap();
        prop_assert!(schema.read::<Value>(&whole[..cut.index(whole.len())]).is_err());
    }
}
