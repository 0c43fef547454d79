//! A serde deserializer over Avro's binary encoding.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::de::value::{MapAccessDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::mistake::Mistake;
use super::{Length, MAX_DEPTH, Schema, Shape, ShapeId, logical};

/// Nulls and empty records take no bytes, so a few bytes could stand for billions of them. Data may hold this many
/// values, and so many more for each of its bytes.
const FREE_VALUES: usize = 100_000;
const VALUES_FOR_A_BYTE: usize = 8;

type Read<T> = Result<T, Mistake>;

impl Schema {
    pub(in crate::registry) fn read<T: DeserializeOwned>(&self, data: &[u8]) -> Result<T, String> {
        let values_left = FREE_VALUES + VALUES_FOR_A_BYTE * data.len();
        let mut input = Input { shapes: &self.shapes, rest: data, values_left, depth: 0 };
        match input.value(self.root).and_then(T::deserialize) {
            Ok(value) if input.rest.is_empty() => Ok(value),
            Ok(_) => {
                Err("unexpected Avro: bytes follow its end, so another schema may have written it".into())
            }
            Err(mistake) => Err(format!("unexpected Avro: {mistake}")),
        }
    }
}

struct Input<'de> {
    shapes: &'de [Shape],
    rest: &'de [u8],
    values_left: usize,
    depth: usize,
}

/// The next value of the input. Of a union, it is the branch that was written.
struct Datum<'a, 'de> {
    input: &'a mut Input<'de>,
    shape: &'de Shape,
}

impl<'de> Input<'de> {
    fn value(&mut self, id: ShapeId) -> Read<Datum<'_, 'de>> {
        self.values_left = self
            .values_left
            .checked_sub(1)
            .ok_or_else(|| Mistake::new("there are too many values for its size"))?;
        let shapes = self.shapes;
        let shape = match &shapes[id] {
            Shape::Union(branches) => &shapes[*self.choice(branches)?],
            shape => shape,
        };
        Ok(Datum { input: self, shape })
    }

    fn choice<T>(&mut self, choices: &'de [T]) -> Read<&'de T> {
        let chosen = usize::try_from(self.long()?).ok().and_then(|index| choices.get(index));
        chosen.ok_or_else(|| Mistake::new("a union or an enum has no such choice"))
    }

    fn long(&mut self) -> Read<i64> {
        let zigzag = prost::encoding::decode_varint(&mut self.rest).map_err(|_| cut_short())?;
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    fn bytes(&mut self, length: Length) -> Read<&'de [u8]> {
        let length = match length {
            Length::Prefixed => self.long()?.try_into().map_err(|_| cut_short())?,
            Length::Fixed(length) => length,
            Length::Whole => self.rest.len(),
        };
        self.rest.split_off(..length).ok_or_else(cut_short)
    }

    fn array<const N: usize>(&mut self) -> Read<[u8; N]> {
        self.bytes(Length::Fixed(N))?.try_into().map_err(|_| cut_short())
    }

    fn text(&mut self, length: Length) -> Read<&'de str> {
        str::from_utf8(self.bytes(length)?).map_err(|_| Mistake::new("the text is not UTF-8"))
    }

    fn decimal(&mut self, length: Length, scale: i64) -> Read<String> {
        logical::decimal_as_text(self.bytes(length)?, scale)
            .ok_or_else(|| Mistake::new("the decimal is too long"))
    }

    /// Reads what is inside a record, an array or a map.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        if self.depth == MAX_DEPTH {
            return Err(Mistake::new(format!("it nests more than {MAX_DEPTH} levels deep")));
        }
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        value
    }

    fn items<T>(&mut self, item: ShapeId, read: impl FnOnce(&mut Items<'_, 'de>) -> Read<T>) -> Read<T> {
        self.nested(|input| {
            let mut items = Items { input, item, left_in_block: 0, has_ended: false };
            let value = read(&mut items)?;
            if items.has_next()? {
                Err(Mistake::new("there are more items than the Rust type takes"))
            } else {
                Ok(value)
            }
        })
    }
}

fn cut_short() -> Mistake {
    Mistake::new("the data is cut short, or a length is wrong")
}

/// A time is its count to a type that wants a number.
macro_rules! whole_numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            match self.shape {
                Shape::Int | Shape::Long | Shape::Time(..) => visitor.visit_i64(self.input.long()?),
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Datum<'_, 'de> {
    type Error = Mistake;

    /// Gives each value as JSON would have it.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        let Self { input, shape } = self;
        match *shape {
            Shape::Null => visitor.visit_unit(),
            Shape::Boolean => match input.array()? {
                [byte @ (0 | 1)] => visitor.visit_bool(byte == 1),
                _ => Err(Mistake::new("a boolean is neither true nor false")),
            },
            Shape::Int | Shape::Long => visitor.visit_i64(input.long()?),
            // By way of text, or 0.1 would show as 0.10000000149011612.
            Shape::Float => {
                visitor.visit_f64(f32::from_le_bytes(input.array()?).to_string().parse().unwrap_or(f64::NAN))
            }
            Shape::Double => visitor.visit_f64(f64::from_le_bytes(input.array()?)),
            Shape::String => visitor.visit_borrowed_str(input.text(Length::Prefixed)?),
            Shape::Bytes(length) => visitor.visit_string(BASE64_STANDARD.encode(input.bytes(length)?)),
            Shape::Uuid(length) => {
                let uuid = logical::uuid_as_text(input.bytes(length)?);
                visitor.visit_string(uuid.ok_or_else(|| Mistake::new("a UUID does not have 16 bytes"))?)
            }
            Shape::Decimal { length, scale } => visitor.visit_string(input.decimal(length, scale)?),
            Shape::Time(clock, unit) => {
                let count = input.long()?;
                match logical::time_as_text(clock, unit, count) {
                    Some(text) => visitor.visit_string(text),
                    None => visitor.visit_i64(count),
                }
            }
            Shape::Enum { ref symbols, .. } => visitor.visit_borrowed_str(input.choice(symbols)?),
            Shape::Array(item) => input.items(item, |items| visitor.visit_seq(items)),
            Shape::Map(item) => input.items(item, |items| visitor.visit_map(items)),
            Shape::Record { ref fields, .. } => {
                input.nested(|input| visitor.visit_map(Fields { input, rest: fields }))
            }
            Shape::Union(_) => Err(Mistake::new("a union holds a union")),
        }
    }

    /// A field that the type lacks must not fail for its contents.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match *self.shape {
            Shape::String => _ = self.input.bytes(Length::Prefixed)?,
            Shape::Bytes(length) | Shape::Uuid(length) | Shape::Decimal { length, .. } => {
                _ = self.input.bytes(length)?
            }
            Shape::Time(..) => _ = self.input.long()?,
            Shape::Float => _ = self.input.array::<4>()?,
            _ => return self.deserialize_any(visitor),
        }
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        if matches!(self.shape, Shape::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Read<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match *self.shape {
            Shape::Float => visitor.visit_f32(f32::from_le_bytes(self.input.array()?)),
            Shape::Decimal { length, scale } => {
                visitor.visit_f64(self.input.decimal(length, scale)?.parse().unwrap_or(f64::NAN))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    /// Avro lets a field change from a string to bytes, and back.
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match *self.shape {
            Shape::Bytes(length) => visitor.visit_borrowed_str(self.input.text(length)?),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.length() {
            Some(length) => visitor.visit_borrowed_bytes(self.input.bytes(length)?),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        self.deserialize_bytes(visitor)
    }

    /// `Vec<u8>` and `[u8; N]` ask for a sequence.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.length() {
            Some(length) => {
                SeqDeserializer::new(self.input.bytes(length)?.iter().copied()).deserialize_any(visitor)
            }
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Read<V::Value> {
        self.deserialize_seq(visitor)
    }

    /// A symbol or a string names a variant. So does the type of a union's branch, which is then what the variant holds.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Read<V::Value> {
        let names_its_type = variants.contains(&self.shape.name());
        match self.shape {
            Shape::Enum { name, symbols } if !names_its_type || symbols.contains(name) => {
                visitor.visit_enum(StrDeserializer::new(self.input.choice(symbols)?))
            }
            Shape::String if !names_its_type => {
                visitor.visit_enum(StrDeserializer::new(self.input.text(Length::Prefixed)?))
            }
            _ => visitor.visit_enum(MapAccessDeserializer::new(Branch(Some(self)))),
        }
    }

    whole_numbers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128);
    whole_numbers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128);
    forward_to_deserialize_any!(bool char unit unit_struct tuple_struct map struct identifier);
}

impl Datum<'_, '_> {
    /// For a value that is written as bytes.
    fn length(&self) -> Option<Length> {
        match *self.shape {
            Shape::String => Some(Length::Prefixed),
            Shape::Bytes(length) | Shape::Uuid(length) | Shape::Decimal { length, .. } => Some(length),
            _ => None,
        }
    }
}

struct Fields<'a, 'de> {
    input: &'a mut Input<'de>,
    rest: &'de [(String, ShapeId)],
}

impl<'de> MapAccess<'de> for Fields<'_, 'de> {
    type Error = Mistake;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Read<Option<K::Value>> {
        self.rest.first().map(|(name, _)| seed.deserialize(StrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Read<V::Value> {
        let (name, id) = self.rest.split_off_first().ok_or_else(cut_short)?;
        self.input
            .value(*id)
            .and_then(|value| seed.deserialize(value))
            .map_err(|mistake| mistake.in_field(name))
    }
}

/// Those of an array or a map. They come in blocks, each with its count, until an empty one.
struct Items<'a, 'de> {
    input: &'a mut Input<'de>,
    item: ShapeId,
    left_in_block: u64,
    has_ended: bool,
}

impl Items<'_, '_> {
    fn has_next(&mut self) -> Read<bool> {
        if self.left_in_block == 0 && !self.has_ended {
            let count = self.input.long()?;
            // A negative count says that the block's size follows.
            if count < 0 {
                self.input.long()?;
            }
            self.left_in_block = count.unsigned_abs();
            self.has_ended = count == 0;
        }
        Ok(!self.has_ended)
    }
}

impl<'de> SeqAccess<'de> for Items<'_, 'de> {
    type Error = Mistake;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Read<Option<T::Value>> {
        if self.has_next()? { self.next_value_seed(seed).map(Some) } else { Ok(None) }
    }
}

impl<'de> MapAccess<'de> for Items<'_, 'de> {
    type Error = Mistake;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Read<Option<K::Value>> {
        if !self.has_next()? {
            return Ok(None);
        }
        seed.deserialize(Datum { input: self.input, shape: &Shape::String }).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Read<V::Value> {
        self.left_in_block = self.left_in_block.saturating_sub(1);
        seed.deserialize(self.input.value(self.item)?)
    }
}

/// A union's branch as a map of one entry, from its type's name to its value.
struct Branch<'a, 'de>(Option<Datum<'a, 'de>>);

impl<'de> MapAccess<'de> for Branch<'_, 'de> {
    type Error = Mistake;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Read<Option<K::Value>> {
        self.0.as_ref().map(|datum| seed.deserialize(StrDeserializer::new(datum.shape.name()))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Read<V::Value> {
        seed.deserialize(self.0.take().ok_or_else(cut_short)?)
    }
}
