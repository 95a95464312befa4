//! Reading the fields of a JSON object. Errors name the field and never repeat its value, which may be a secret.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::convert;
use crate::base::Name;
use crate::wire::TableBuf;

#[derive(Clone, Default)]
pub struct Fields(Map<String, Value>);

/// The text of a file, which may start with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let line = 1 + text.split('\u{FFFD}').next().unwrap_or_default().matches('\n').count();
        return Err(format!("line {line} is not valid {}; save the file as UTF-8", encoding.name()));
    }
    Ok(text)
}

impl Fields {
    pub fn from_body(body: &[u8]) -> Result<Self, String> {
        if body.is_empty() { Ok(Self::default()) } else { Self::parse(&decode(body)?) }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        Self::of(serde_json::from_str(text).map_err(|error| format!("not valid JSON: {error}"))?)
    }

    /// Erlang writes an empty object as an empty list.
    pub fn of(value: Value) -> Result<Self, String> {
        match value {
            Value::Object(fields) => Ok(Self(fields)),
            Value::Array(list) if list.is_empty() => Ok(Self::default()),
            _ => Err("expected a JSON object".to_owned()),
        }
    }

    pub fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.0.insert(field.to_owned(), value.into());
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn get(&self, field: &str) -> Option<&Value> {
        self.0.get(field).filter(|value| !value.is_null())
    }

    fn read<'a, T>(
        &'a self,
        field: &str,
        due: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, String> {
        self.get(field).map(|value| read(value).ok_or_else(|| format!("'{field}' must be {due}"))).transpose()
    }

    pub fn optional_text(&self, field: &str) -> Result<Option<&str>, String> {
        self.read(field, "a string", Value::as_str)
    }

    pub fn text(&self, field: &str) -> Result<&str, String> {
        required(field, self.optional_text(field)?)
    }

    /// A text that fits a short string of AMQP.
    pub fn optional_key(&self, field: &str) -> Result<Option<&[u8]>, String> {
        let fits = |text: &&[u8]| text.len() <= usize::from(u8::MAX);
        self.read(field, "a string of at most 255 bytes", |value| value.as_str().map(str::as_bytes).filter(fits))
    }

    pub fn key(&self, field: &str) -> Result<Name, String> {
        required(field, self.optional_key(field)?).map(Name::from)
    }

    pub fn name(&self, field: &str) -> Result<Name, String> {
        Some(self.key(field)?).filter(|name| !name.is_empty()).ok_or_else(|| format!("'{field}' is empty"))
    }

    /// Tools write flags as strings too.
    pub fn flag(&self, field: &str, default: bool) -> Result<bool, String> {
        let flag = |value: &Value| value.as_bool().or_else(|| value.as_str()?.parse().ok());
        Ok(self.read(field, "true or false", flag)?.unwrap_or(default))
    }

    pub fn integer(&self, field: &str) -> Result<Option<i64>, String> {
        self.read(field, "a whole number", |value| value.as_i64().or_else(|| value.as_str()?.parse().ok()))
    }

    /// A list of strings, or one string with commas.
    pub fn words(&self, field: &str) -> Result<Option<Vec<String>>, String> {
        self.read(field, "a string or a list of strings", |value| {
            let words: Vec<_> = match value {
                Value::Array(list) => list.iter().map(Value::as_str).collect::<Option<_>>()?,
                other => other.as_str()?.split(',').map(str::trim).collect(),
            };
            Some(words.into_iter().filter(|word| !word.is_empty()).map(str::to_owned).collect())
        })
    }

    /// A missing object is an empty one.
    pub fn object(&self, field: &str) -> Result<Self, String> {
        Ok(self.read(field, "an object", |value| Self::of(value.clone()).ok())?.unwrap_or_default())
    }

    pub fn table(&self, field: &str) -> Result<TableBuf, String> {
        convert::table_from(&self.object(field)?.0).map_err(|reason| format!("'{field}': {reason}"))
    }

    /// A field that names a variant of an enum.
    pub fn choice<T: serde::de::DeserializeOwned>(&self, field: &str) -> Result<Option<T>, String> {
        let given = self.optional_text(field)?.filter(|text| !matches!(*text, "" | "undefined"));
        given.map(|text| T::deserialize(Value::from(text)).map_err(|error| format!("'{field}': {error}"))).transpose()
    }
}

pub fn required<T>(field: &str, value: Option<T>) -> Result<T, String> {
    value.ok_or_else(|| format!("'{field}' is missing"))
}
