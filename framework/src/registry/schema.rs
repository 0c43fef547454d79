//! A schema of any format.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Problem;
use super::client::Source;
use super::frame::Frame;
use crate::model::decode_json;

pub(super) enum Schema {
    /// Values are not checked against it: the reader's type does that.
    Json,
    #[cfg(feature = "avro")]
    Avro(super::avro::Schema),
    /// prost's types can be read even if the files cannot.
    Protobuf(#[cfg(feature = "protobuf")] Result<super::protobuf::Schema, Problem>),
}

impl Schema {
    /// The error follows "the schema".
    pub(super) fn parse(Source { format, files }: Source) -> Result<Self, String> {
        match (format.as_str(), files) {
            ("JSON", _) => Ok(Self::Json),
            #[cfg(feature = "avro")]
            ("AVRO", files) => super::avro::Schema::parse(&files).map(Self::Avro),
            #[cfg(not(feature = "avro"))]
            ("AVRO", _) => Err("is Avro; turn on the `avro` feature of pawl-kafka".into()),
            #[cfg(feature = "protobuf")]
            ("PROTOBUF", files) => Ok(Self::Protobuf(super::protobuf::Schema::parse(files))),
            #[cfg(not(feature = "protobuf"))]
            ("PROTOBUF", _) => Ok(Self::Protobuf()),
            _ => Err(format!("has the format {format}, and Pawl knows AVRO, PROTOBUF and JSON")),
        }
    }

    pub(super) fn read<T: DeserializeOwned>(&self, frame: &Frame) -> Result<T, Problem> {
        match self {
            Self::Json => parse(frame.data()),
            #[cfg(feature = "avro")]
            Self::Avro(schema) => schema.read(frame.data()).map_err(Problem::Malformed),
            #[cfg(feature = "protobuf")]
            Self::Protobuf(schema) => {
                let (indexes, data) = frame.indexes_and_data()?;
                schema.as_ref().map_err(Clone::clone)?.read(&indexes, data).map_err(Problem::Malformed)
            }
            #[cfg(not(feature = "protobuf"))]
            Self::Protobuf() => Err(lacks_protobuf()),
        }
    }

    pub(super) fn read_json(&self, frame: &Frame) -> Result<String, Problem> {
        match self {
            // A `Value` would round long numbers.
            Self::Json => Ok(self.read::<Box<RawValue>>(frame)?.to_string()),
            _ => Ok(self.read::<Value>(frame)?.to_string()),
        }
    }

    /// Indented, unless it was written as JSON.
    pub(super) fn read_for_people(&self, frame: &Frame) -> Result<String, Problem> {
        match self {
            Self::Json => self.read_json(frame),
            _ => Ok(format!("{:#}", self.read::<Value>(frame)?)),
        }
    }

    pub(super) fn read_message<T: prost::Message + Default>(&self, frame: &Frame) -> Result<T, Problem> {
        if !matches!(self, Self::Protobuf(..)) {
            return Err(Problem::Malformed(format!("its schema, {}, is not Protobuf", frame.id)));
        }
        T::decode(frame.indexes_and_data()?.1).map_err(|error| Problem::Malformed(error.to_string()))
    }

    /// What the frame would be with this value.
    pub(super) fn write(&self, frame: &Frame, json: &RawValue) -> Result<Vec<u8>, Problem> {
        match self {
            Self::Json => Ok(frame.replace(frame.data(), json.get().as_bytes())),
            #[cfg(feature = "avro")]
            Self::Avro(schema) => Ok(frame.replace(
                frame.data(),
                &schema.write(&parse(json.get().as_bytes())?).map_err(Problem::Malformed)?,
            )),
            #[cfg(feature = "protobuf")]
            Self::Protobuf(schema) => {
                let (indexes, data) = frame.indexes_and_data()?;
                let new = schema
                    .as_ref()
                    .map_err(Clone::clone)?
                    .write(&indexes, &parse(json.get().as_bytes())?)
                    .map_err(Problem::Malformed)?;
                Ok(frame.replace(data, &new))
            }
            #[cfg(not(feature = "protobuf"))]
            Self::Protobuf() => Err(lacks_protobuf()),
        }
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Problem> {
    decode_json(json).map_err(|error| Problem::Malformed(error.to_string()))
}

#[cfg(not(feature = "protobuf"))]
fn lacks_protobuf() -> Problem {
    Problem::NoSchema(
        "it is Protobuf; use `Registry::protobuf`, or turn on the `protobuf` feature of pawl-kafka".into(),
    )
}
