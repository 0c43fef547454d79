//! Avro records for a handler's tests, with no registry to run.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::Registry;
use super::cache::Cache;
use super::frame::SchemaId;
use super::schema::Schema;

/// Stands in for a Schema Registry that has some Avro schemas. Their ids count from 1.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let schemas = pawl::testing::AvroSchemas::new([r#"{"type": "array", "items": "long"}"#]);
/// let record = pawl::Record::builder("orders").value(schemas.encode(1, [250, 99])).build();
/// assert_eq!(schemas.registry().value(&record).await.unwrap(), Some(vec![250, 99]));
/// # }
/// ```
pub struct AvroSchemas(Vec<Arc<Schema>>);

impl AvroSchemas {
    /// # Panics
    ///
    /// If a schema is wrong.
    pub fn new(schemas: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let parse = |text: String| match super::avro::Schema::parse(&[(String::new(), text)]) {
            Ok(schema) => Arc::new(Schema::Avro(schema)),
            Err(why) => panic!("the schema {why}"),
        };
        Self(schemas.into_iter().map(|text| parse(text.into())).collect())
    }

    /// A decoder for what [`encode`](Self::encode) writes.
    pub fn registry(&self) -> Registry {
        let cache = Cache::new(None);
        for (id, schema) in (1..).zip(&self.0) {
            cache.insert(SchemaId::Number(id), schema.clone());
        }
        Registry(Arc::new(cache))
    }

    /// A key or a value as the registry's serializers write it.
    ///
    /// # Panics
    ///
    /// If there is no such schema, or the value's JSON does not fit it.
    pub fn encode(&self, id: u32, value: impl Serialize) -> Vec<u8> {
        let schema = id.checked_sub(1).and_then(|index| self.0.get(index as usize));
        let Some(Schema::Avro(schema)) = schema.map(Arc::as_ref) else { panic!("there is no schema {id}") };
        let json = serde_json::to_value(value).expect("the value has a form in JSON");
        let data =
            schema.write(&json).unwrap_or_else(|why| panic!("the value does not fit the schema {id}: {why}"));
        [&[0][..], &id.to_be_bytes(), &data].concat()
    }
}

impl fmt::Debug for AvroSchemas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AvroSchemas").field("count", &self.0.len()).finish()
    }
}
