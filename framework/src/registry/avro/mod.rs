//! Avro, read straight into serde's types.
//!
//! apache-avro parses the schemas. Its own readers do not suit a consumer: the quick one wants a type that matches the
//! writer's schema name for name, which rules out evolution, and the limits of both are set for the whole process. Here
//! the user's type is the reader's schema, and a value is held to limits that follow from its size.

mod logical;
mod mistake;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::collections::HashMap;

use apache_avro::Schema as Parsed;
use apache_avro::schema::{InnerDecimalSchema, UuidSchema};
use serde_json::{Value, json};

use self::logical::{Clock, Unit};

/// Deep enough for any real value, and shallow enough for any thread's stack.
const MAX_DEPTH: usize = 100;
const MAX_SCALE: usize = 1000;

/// Every type in a schema. They name each other by their places here, so a record can hold its own kind.
pub(super) struct Schema {
    shapes: Vec<Shape>,
    root: ShapeId,
}

type ShapeId = usize;

enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Bytes(Length),
    Uuid(Length),
    Decimal { length: Length, scale: i64 },
    Time(Clock, Unit),
    Array(ShapeId),
    Map(ShapeId),
    Union(Vec<ShapeId>),
    Enum { name: String, symbols: Vec<String> },
    Record { name: String, fields: Vec<(String, ShapeId)> },
}

#[derive(Clone, Copy)]
enum Length {
    Prefixed,
    Fixed(usize),
    /// All of the data. Confluent's serializers give no length to bytes that are the whole value.
    Whole,
}

impl Schema {
    /// Each file comes after those that it refers to, and the last is the schema itself.
    pub(super) fn parse(files: &[(String, String)]) -> Result<Self, String> {
        let unreadable = |error: &dyn std::error::Error| format!("cannot be read: {error}");
        // As the fields of one record, each file sees the names of those before it.
        let mut fields = Vec::new();
        for (index, (_, text)) in files.iter().enumerate() {
            let mut schema = serde_json::from_str(text).map_err(|error| unreadable(&error))?;
            drop_defaults(&mut schema);
            fields.push(json!({ "name": format!("file{index}"), "type": schema }));
        }
        let all = json!({ "type": "record", "name": "pawl_files", "fields": fields });
        let all = Parsed::parse(all).map_err(|error| unreadable(&error))?;

        let mut builder = Builder::default();
        let all = builder.add(&all)?;
        let Shape::Record { fields, .. } = &builder.shapes[all] else {
            unreachable!("it was made as a record")
        };
        let &(_, root) = fields.last().ok_or("is empty")?;
        if let Shape::Bytes(length) | Shape::Uuid(length) | Shape::Decimal { length, .. } =
            &mut builder.shapes[root]
            && matches!(length, Length::Prefixed)
        {
            *length = Length::Whole;
        }
        Ok(Self { shapes: builder.shapes, root })
    }
}

/// Only a reader's schema has a use for them. Java lets wrong ones pass, which apache-avro would refuse.
fn drop_defaults(schema: &mut Value) {
    match schema {
        Value::Object(object) => {
            object.remove("default");
            object.values_mut().for_each(drop_defaults);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_defaults),
        _ => {}
    }
}

#[derive(Default)]
struct Builder {
    shapes: Vec<Shape>,
    named: HashMap<String, ShapeId>,
}

impl Builder {
    fn add(&mut self, schema: &Parsed) -> Result<ShapeId, String> {
        if let Parsed::Ref { name } = schema {
            let name = name.fullname(None);
            return self.named.get(&name).copied().ok_or_else(|| format!("does not define {name}"));
        }
        // Its place comes first, since its fields may name it.
        let id = self.shapes.len();
        self.shapes.push(Shape::Null);
        self.named.extend(schema.name().map(|name| (name.fullname(None), id)));
        self.shapes[id] = self.shape_of(schema)?;
        Ok(id)
    }

    fn shape_of(&mut self, schema: &Parsed) -> Result<Shape, String> {
        Ok(match schema {
            Parsed::Null | Parsed::Ref { .. } => Shape::Null,
            Parsed::Boolean => Shape::Boolean,
            Parsed::Int => Shape::Int,
            Parsed::Long => Shape::Long,
            Parsed::Float => Shape::Float,
            Parsed::Double => Shape::Double,
            Parsed::String | Parsed::Uuid(UuidSchema::String) => Shape::String,
            Parsed::Bytes | Parsed::BigDecimal => Shape::Bytes(Length::Prefixed),
            Parsed::Fixed(fixed) | Parsed::Duration(fixed) => Shape::Bytes(Length::Fixed(fixed.size)),
            Parsed::Uuid(UuidSchema::Bytes) => Shape::Uuid(Length::Prefixed),
            Parsed::Uuid(UuidSchema::Fixed(fixed)) => Shape::Uuid(Length::Fixed(fixed.size)),
            Parsed::Decimal(decimal) if decimal.scale > MAX_SCALE => {
                return Err(format!("has a scale over {MAX_SCALE}"));
            }
            Parsed::Decimal(decimal) => {
                let length = match &decimal.inner {
                    InnerDecimalSchema::Bytes => Length::Prefixed,
                    InnerDecimalSchema::Fixed(fixed) => Length::Fixed(fixed.size),
                };
                Shape::Decimal { length, scale: decimal.scale as i64 }
            }
            Parsed::Date => Shape::Time(Clock::Date, Unit::Days),
            Parsed::TimeMillis => Shape::Time(Clock::OfDay, Unit::Millis),
            Parsed::TimeMicros => Shape::Time(Clock::OfDay, Unit::Micros),
            Parsed::TimestampMillis => Shape::Time(Clock::Utc, Unit::Millis),
            Parsed::TimestampMicros => Shape::Time(Clock::Utc, Unit::Micros),
            Parsed::TimestampNanos => Shape::Time(Clock::Utc, Unit::Nanos),
            Parsed::LocalTimestampMillis => Shape::Time(Clock::Local, Unit::Millis),
            Parsed::LocalTimestampMicros => Shape::Time(Clock::Local, Unit::Micros),
            Parsed::LocalTimestampNanos => Shape::Time(Clock::Local, Unit::Nanos),
            Parsed::Array(array) => Shape::Array(self.add(&array.items)?),
            Parsed::Map(map) => Shape::Map(self.add(&map.types)?),
            Parsed::Union(union) => Shape::Union(
                union.variants().iter().map(|branch| self.add(branch)).collect::<Result<_, _>>()?,
            ),
            Parsed::Enum(choice) => {
                Shape::Enum { name: choice.name.name().into(), symbols: choice.symbols.clone() }
            }
            Parsed::Record(record) => {
                let fields =
                    record.fields.iter().map(|field| Ok((field.name.clone(), self.add(&field.schema)?)));
                Shape::Record {
                    name: record.name.name().into(),
                    fields: fields.collect::<Result<_, String>>()?,
                }
            }
        })
    }
}

impl Shape {
    /// What messages call it, and what a Rust enum's variant for it is called in a union.
    fn name(&self) -> &str {
        match self {
            Self::Null => "Null",
            Self::Boolean => "Boolean",
            Self::Int => "Int",
            Self::Long => "Long",
            Self::Float => "Float",
            Self::Double => "Double",
            Self::String => "String",
            Self::Bytes(_) => "Bytes",
            Self::Uuid(_) => "Uuid",
            Self::Decimal { .. } => "Decimal",
            Self::Time(Clock::Date, _) => "Date",
            Self::Time(Clock::OfDay, _) => "Time",
            Self::Time(Clock::Utc | Clock::Local, _) => "Timestamp",
            Self::Array(_) => "Array",
            Self::Map(_) => "Map",
            Self::Union(_) => "Union",
            Self::Enum { name, .. } | Self::Record { name, .. } => name,
        }
    }
}
