//! Dead letters as JSON, for an operator to read and to correct.

use serde_json::value::RawValue;

use super::frame::{Frame, Part};
use super::schema::Schema;
use super::{Problem, Registry};
use crate::dead_letters::repair::{Data, DeadLetter, Decoded};
use crate::model::decode_json;
use crate::{Error, ErrorKind, Failure, Record};

impl Registry {
    /// Gives those parts of a dead letter as JSON that the registry's serializers wrote.
    pub async fn decode_letter(&self, letter: &DeadLetter) -> Decoded {
        let (record, mut error) = (letter.original(), None);
        let mut json_of = async |bytes: Option<&[u8]>, part| {
            let bytes = bytes.filter(|bytes| Frame::of(bytes, &record, part).is_ok())?;
            match self.decode_bytes(bytes, &record, part, Schema::read_for_people).await {
                Ok(json) => Some(json),
                Err(failed) => {
                    error.get_or_insert_with(|| Failure::from(failed).to_string());
                    None
                }
            }
        };
        let corrected = letter.correction.as_ref().and_then(|correction| correction.value.as_ref());
        let value = json_of(record.value(), Part::Value).await;
        let correction = json_of(corrected.map(|data| &data.0[..]), Part::Value).await;
        let key = json_of(record.key(), Part::Key).await;
        Decoded { key, value, correction, error }
    }

    /// Writes JSON as a value for a dead letter, in the schema of its original.
    ///
    /// If that names none that the registry has, this takes the latest of the subject `<topic>-value`.
    pub async fn encode_correction(&self, letter: &DeadLetter, json: &str) -> Result<Data, Error> {
        let value: &RawValue = decode_json(json.as_bytes())
            .map_err(|error| Error::config(format!("the correction is {error}")))?;
        self.encode(&letter.original(), value).await.map(Data).map_err(|problem| match problem {
            Problem::Malformed(why) => {
                Error::config(format!("the correction does not fit its schema: {why}"))
            }
            Problem::NoSchema(why) => Error::new(ErrorKind::NotFound, why),
            Problem::Outage(why) => Error::new(ErrorKind::Unreachable, why),
        })
    }

    async fn encode(&self, original: &Record, value: &RawValue) -> Result<Vec<u8>, Problem> {
        let is_in_header = Part::Value.header(original).is_some();
        let write = async |bytes: &[u8]| {
            let frame = Frame::of(bytes, original, Part::Value)?;
            self.0.schema(frame.id).await?.write(&frame, value)
        };
        // A correction cannot change a header.
        if is_in_header || Self::is_value_framed(original) {
            match write(original.value().unwrap_or_default()).await {
                Err(Problem::NoSchema(_)) if !is_in_header => {}
                written => return written,
            }
        }
        let id = self.0.client()?.latest(&format!("{}-value", original.topic())).await?;
        // The last byte is the index of a Protobuf file's first message. To another format it is data, and is replaced.
        write(&[&[0][..], &id.to_be_bytes(), &[0]].concat()).await
    }
}
