//! Writes JSON as Avro, taking each value in the form in which [`read`](super::read) shows it.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Map, Value};

use super::logical::{self, Unit};
use super::mistake::Mistake;
use super::{Length, Schema, Shape, ShapeId};

/// Each branch of a union is tried in turn, which takes long where unions nest.
const MAX_STEPS: usize = 10_000_000;

impl Schema {
    pub(in crate::registry) fn write(&self, value: &Value) -> Result<Vec<u8>, String> {
        let mut output = Output { shapes: &self.shapes, bytes: Vec::new(), steps_left: MAX_STEPS };
        output.value(self.root, value).map_err(|mistake| mistake.to_string())?;
        Ok(output.bytes)
    }
}

struct Output<'a> {
    shapes: &'a [Shape],
    bytes: Vec<u8>,
    steps_left: usize,
}

impl Output<'_> {
    fn value(&mut self, id: ShapeId, value: &Value) -> Result<(), Mistake> {
        self.steps_left = self.steps_left.checked_sub(1).ok_or_else(|| Mistake::new("it is too large"))?;
        let shapes = self.shapes;
        match (&shapes[id], value) {
            (Shape::Union(branches), _) => self.union(branches, value),
            (Shape::Record { fields, .. }, Value::Object(object)) => self.record(fields, object),
            (&Shape::Array(item), Value::Array(items)) => {
                self.items(item, items.iter().map(|item| (None, item)))
            }
            (&Shape::Map(item), Value::Object(items)) => {
                self.items(item, items.iter().map(|(key, item)| (Some(key), item)))
            }
            (Shape::Decimal { .. }, _) if value.is_f64() => {
                Err(Mistake::new("a decimal goes in quotes, as in \"12.50\", so that it is not rounded"))
            }
            (shape, _) => self
                .leaf(shape, value)
                .ok_or_else(|| Mistake::new(format!("the value is no {}", shape.name()))),
        }
    }

    fn leaf(&mut self, shape: &Shape, value: &Value) -> Option<()> {
        match *shape {
            Shape::Null => value.as_null()?,
            Shape::Boolean => self.bytes.push(value.as_bool()?.into()),
            Shape::Int => self.long(i32::try_from(value.as_i64()?).ok()?.into()),
            Shape::Long => self.long(value.as_i64()?),
            Shape::Float => self
                .bytes
                .extend(Some(value.as_f64()? as f32).filter(|float| float.is_finite())?.to_le_bytes()),
            Shape::Double => self.bytes.extend(value.as_f64()?.to_le_bytes()),
            Shape::String => self.sized(Length::Prefixed, value.as_str()?.as_bytes())?,
            Shape::Bytes(length) => self.sized(length, &BASE64_STANDARD.decode(value.as_str()?).ok()?)?,
            Shape::Uuid(length) => self.sized(length, &logical::uuid_from_text(value.as_str()?)?)?,
            Shape::Decimal { length, scale } => self.decimal(length, scale, value)?,
            Shape::Time(clock, unit) => {
                let count =
                    value.as_i64().or_else(|| logical::time_from_text(clock, unit, value.as_str()?))?;
                let is_an_int =
                    matches!((clock, unit), (_, Unit::Days) | (logical::Clock::OfDay, Unit::Millis));
                self.long(Some(count).filter(|&count| !is_an_int || i32::try_from(count).is_ok())?)
            }
            Shape::Enum { ref symbols, .. } => {
                self.long(symbols.iter().position(|symbol| value == symbol)? as i64)
            }
            Shape::Array(_) | Shape::Map(_) | Shape::Union(_) | Shape::Record { .. } => return None,
        }
        Some(())
    }

    /// Takes the first branch that fits.
    fn union(&mut self, branches: &[ShapeId], value: &Value) -> Result<(), Mistake> {
        let (start, mut mistakes) = (self.bytes.len(), Vec::new());
        for (index, &branch) in branches.iter().enumerate() {
            self.long(index as i64);
            match self.value(branch, value) {
                Ok(()) => return Ok(()),
                Err(_) if matches!(self.shapes[branch], Shape::Null) => {}
                Err(mistake) => mistakes.push(mistake),
            }
            self.bytes.truncate(start);
        }
        let only = mistakes.pop().filter(|_| mistakes.is_empty());
        Err(only.unwrap_or_else(|| Mistake::new("the value fits no branch of its union")))
    }

    fn record(&mut self, fields: &[(String, ShapeId)], object: &Map<String, Value>) -> Result<(), Mistake> {
        if let Some(stray) = object.keys().find(|&key| fields.iter().all(|(name, _)| name != key)) {
            return Err(Mistake::new(format!("there is no field `{stray:.100}`")));
        }
        fields.iter().try_for_each(|(name, id)| {
            let value =
                object.get(name).ok_or_else(|| Mistake::new(format!("the field `{name}` is missing")))?;
            self.value(*id, value).map_err(|mistake| mistake.in_field(name))
        })
    }

    /// Those of a map have keys.
    fn items<'a>(
        &mut self,
        shape: ShapeId,
        items: impl ExactSizeIterator<Item = (Option<&'a String>, &'a Value)>,
    ) -> Result<(), Mistake> {
        if items.len() > 0 {
            self.long(items.len() as i64);
        }
        for (key, item) in items {
            if let Some(key) = key {
                self.sized(Length::Prefixed, key.as_bytes());
            }
            self.value(shape, item)?;
        }
        self.long(0);
        Ok(())
    }

    fn decimal(&mut self, length: Length, scale: i64, value: &Value) -> Option<()> {
        let text = value.as_str().map(String::from).or_else(|| Some(value.as_number()?.to_string()))?;
        let mut bytes = logical::decimal_from_text(&text, scale)?;
        if let Length::Fixed(length @ ..=4096) = length {
            let sign = if bytes.first() >= Some(&0x80) { 0xff } else { 0 };
            bytes.splice(..0, vec![sign; length.checked_sub(bytes.len())?]);
        }
        self.sized(length, &bytes)
    }

    fn sized(&mut self, length: Length, bytes: &[u8]) -> Option<()> {
        match length {
            Length::Prefixed => self.long(bytes.len() as i64),
            Length::Fixed(length) if length != bytes.len() => return None,
            Length::Fixed(_) | Length::Whole => {}
        }
        self.bytes.extend_from_slice(bytes);
        Some(())
    }

    fn long(&mut self, number: i64) {
        prost::encoding::encode_varint(((number << 1) ^ (number >> 63)).cast_unsigned(), &mut self.bytes);
    }
}
