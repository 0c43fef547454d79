//! Protobuf with no generated types: the registry's files are compiled, and messages go to and from JSON.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use prost::Message as _;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{
    DynamicMessage, FileDescriptor, MessageDescriptor, ReflectMessage, SerializeOptions, Value as Field,
};
use protox::Compiler;
use protox::file::{File, FileResolver, GoogleFileResolver};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Problem;
use crate::model::describe_json;

/// The parser calls itself for each level.
const MAX_NESTING: usize = 64;
/// As prost allows.
const MAX_LEVELS: usize = 100;
const ANY: &str = "google.protobuf.Any";

/// Fields keep their names and numbers stay numbers, as serde's types expect.
const JSON: SerializeOptions = SerializeOptions::new()
    .use_proto_field_name(true)
    .stringify_64_bit_integers(false)
    .skip_default_fields(false);

/// Confluent's registry has these built in, so schemas import them with no reference.
const BUILT_IN: [(&str, &str); 6] = [
    (
        "confluent/meta.proto",
        r#"package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/date.proto",
        "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/latlng.proto",
        "package google.type; message LatLng { double latitude = 1; double longitude = 2; }",
    ),
    (
        "google/type/money.proto",
        "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

pub(super) struct Schema {
    file: FileDescriptor,
    /// A record's indexes count the messages as the registry has them. A `map<>` field has a message for its entries, which
    /// is there only in a compiled file, or in text that was made from one.
    counts_map_entries: bool,
}

impl Schema {
    /// The last file is the schema itself.
    pub(super) fn parse(files: Vec<(String, String)>) -> Result<Self, Problem> {
        let unreadable =
            |why: String| Problem::NoSchema(format!("its Protobuf schema cannot be read: {why:.400}"));
        let (root, text) = files.last().cloned().unwrap_or_default();
        let counts_map_entries = text.contains("option map_entry") || BASE64_STANDARD.decode(text).is_ok();
        let built_in = BUILT_IN.map(|(name, text)| (name.to_owned(), format!("syntax = \"proto3\"; {text}")));
        let mut compiler = Compiler::with_file_resolver(Files(built_in.into_iter().chain(files).collect()));
        compiler.open_file(&root).map_err(|error| unreadable(error.to_string()))?;
        compiler
            .descriptor_pool()
            .get_file_by_name(&root)
            .map(|file| Self { file, counts_map_entries })
            .ok_or_else(|| unreadable("it is empty".into()))
    }

    pub(super) fn read<T: DeserializeOwned>(&self, indexes: &[usize], data: &[u8]) -> Result<T, String> {
        let message =
            DynamicMessage::decode(self.message(indexes)?, data).map_err(|error| error.to_string())?;
        if self.file.parent_pool().get_message_by_name(ANY).is_some() && !fits(&message, MAX_LEVELS) {
            return Err(format!("it nests more than {MAX_LEVELS} levels deep"));
        }
        let json = message.serialize_with_options(serde_json::value::Serializer, &JSON);
        let json =
            json.map_err(|_| "it holds a time out of range, or an Any of a type that its schema lacks")?;
        serde_json::from_value(json).map_err(|error| describe_json(&error).replace(" at line 0 column 0", ""))
    }

    pub(super) fn write(&self, indexes: &[usize], value: &Value) -> Result<Vec<u8>, String> {
        let message =
            DynamicMessage::deserialize(self.message(indexes)?, value).map_err(|error| error.to_string())?;
        Ok(message.encode_to_vec())
    }

    fn message(&self, indexes: &[usize]) -> Result<MessageDescriptor, String> {
        let outermost = indexes.first().and_then(|&index| self.file.messages().nth(index));
        let inner = |outer: Option<MessageDescriptor>, &index: &usize| {
            outer?.child_messages().filter(|it| self.counts_map_entries || !it.is_map_entry()).nth(index)
        };
        indexes
            .iter()
            .skip(1)
            .fold(outermost, inner)
            .ok_or_else(|| "its schema has no message at its indexes".into())
    }
}

/// To prost an `Any` is only bytes, so its limit misses what is packed there. Making JSON unpacks that with no limit.
fn fits(message: &DynamicMessage, levels: usize) -> bool {
    let Some(levels) = levels.checked_sub(1) else { return false };
    let value_fits = |value: &Field| value.as_message().is_none_or(|inner| fits(inner, levels));
    let mut values =
        message.fields().map(|(_, value)| value).chain(message.extensions().map(|(_, value)| value));
    unpack(message).is_none_or(|packed| fits(&packed, levels))
        && values.all(|value| match value {
            Field::List(items) => items.iter().all(value_fits),
            Field::Map(items) => items.values().all(value_fits),
            value => value_fits(value),
        })
}

fn unpack(message: &DynamicMessage) -> Option<DynamicMessage> {
    let descriptor = Some(message.descriptor()).filter(|descriptor| descriptor.full_name() == ANY)?;
    let (url, value) = (message.get_field_by_number(1)?, message.get_field_by_number(2)?);
    let packed = descriptor.parent_pool().get_message_by_name(url.as_str()?.rsplit('/').next()?)?;
    DynamicMessage::decode(packed, value.as_bytes()?.clone()).ok()
}

struct Files(HashMap<String, String>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let Some(text) = self.0.get(name) else { return GoogleFileResolver::new().open_file(name) };
        // Serializers register a compiled file in Base64, and some registries give it back as that.
        if let Ok(compiled) = BASE64_STANDARD.decode(text) {
            let file = FileDescriptorProto::decode(&*compiled).map_err(protox::Error::new)?;
            return Ok(FileDescriptorProto { name: Some(name.into()), ..file }.into());
        }
        let mut depths = text.bytes().scan(0_usize, |depth, byte| {
            *depth = (*depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
            Some(*depth)
        });
        if depths.any(|depth| depth > MAX_NESTING) {
            return Err(protox::Error::new(format!("it nests more than {MAX_NESTING} levels deep")));
        }
        File::from_source(name, text)
    }
}

#[cfg(test)]
mod tests {
    use prost_reflect::prost_types::Any;

    use super::*;

    #[test]
    fn an_index_counts_a_maps_entry_only_if_the_schema_spells_it_out() {
        let spelt_out = "repeated TagsEntry tags = 1;
            message TagsEntry { option map_entry = true; string key = 1; string value = 2; }";
        for (map, index) in [("map<string, string> tags = 1;", 1), (spelt_out, 2)] {
            let inner = "message A { int32 a = 1; } message B { int32 b = 1; }";
            let text = format!("syntax = 'proto3'; message Outer {{ {map} {inner} }}");
            let parse = |text| Schema::parse(vec![("schema.proto".into(), text)]).unwrap();
            let b = Ok(serde_json::json!({"b": 5}));
            assert_eq!(parse(text.clone()).read(&[0, index], &[8, 5]), b);
            let compiled = File::from_source("schema.proto", &text).unwrap();
            let compiled = BASE64_STANDARD.encode(compiled.file_descriptor_proto().encode_to_vec());
            assert_eq!(parse(compiled).read(&[0, 2], &[8, 5]), b);
        }
    }

    #[test]
    fn an_any_within_an_any_counts_towards_the_limit_on_nesting() {
        let text = r#"syntax = "proto3"; import "google/protobuf/any.proto"; message Parcel { google.protobuf.Any inner = 1; }"#;
        let Ok(schema) = Schema::parse(vec![("schema.proto".into(), text.into())]) else {
            panic!("the schema parses")
        };
        let read = |levels| {
            let wrap = |value, _| {
                let mut parcel = vec![0x0a];
                Any { type_url: "type.googleapis.com/Parcel".into(), value }
                    .encode_length_delimited(&mut parcel)
                    .unwrap();
                parcel
            };
            schema.read::<Value>(&[0], &(0..levels).fold(Vec::new(), wrap))
        };
        assert_eq!(read(2).unwrap()["inner"]["inner"]["@type"], "type.googleapis.com/Parcel");
        assert_eq!(read(5000).unwrap_err(), "it nests more than 100 levels deep");
    }
}
