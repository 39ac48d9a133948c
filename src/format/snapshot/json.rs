//! A snapshot that was saved as JSON.

use std::fmt;
use std::io::{BufReader, Read};

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::values::{Value, Values};
use crate::format::ReadError;

/// Long lists are handed over in batches, as a pickle does it.
const BATCH: usize = 1000;

pub fn looks_like_json(head: &[u8]) -> bool {
    let mut bytes = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (bytes.next(), bytes.next()),
        (Some(b'{'), Some(b'"' | b'}') | None) | (Some(b'['), Some(b'{' | b']') | None)
    )
}

pub fn read(source: impl Read, values: &mut Values) -> Result<Value, ReadError> {
    let mut json = serde_json::Deserializer::from_reader(BufReader::with_capacity(1 << 16, source));
    Collect(values).deserialize(&mut json).map_err(|error| match error.classify() {
        serde_json::error::Category::Io => std::io::Error::from(error).into(),
        serde_json::error::Category::Eof => {
            ReadError::new(format!("the file is truncated: its JSON ends at line {}", error.line()))
        }
        _ => ReadError::new(format!("the JSON is not valid: {error}")),
    })
}

struct Collect<'a>(&'a mut Values);

impl<'de> DeserializeSeed<'de> for Collect<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Collect<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::OPAQUE)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Integer(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Integer(value as u64))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Integer(value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        // Some exporters put 64-bit integers in quotes.
        Ok(value.parse().map_or_else(|_| Value::Shared(self.0.text(value)), Value::Integer))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = None;
        loop {
            let mut batch = Vec::new();
            while batch.len() < BATCH
                && let Some(item) = items.next_element_seed(Collect(self.0))?
            {
                batch.push(item);
            }
            let handle = match list {
                Some(handle) => {
                    self.0.append(handle, &batch);
                    handle
                }
                None => self.0.list(&batch),
            };
            if batch.len() < BATCH {
                return Ok(Value::Shared(handle));
            }
            list = Some(handle);
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut pairs = Vec::with_capacity(16);
        while let Some(key) = entries.next_key_seed(Collect(self.0))? {
            pairs.extend([key, entries.next_value_seed(Collect(self.0))?]);
        }
        if self.0.is_full() {
            return Err(serde::de::Error::custom("it holds over 250 million values"));
        }
        Ok(Value::Shared(self.0.dict(&pairs)))
    }
}
