//! Field tables and arrays. They are checked once, when they are read, and then walked in place.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::codec::{Field, LongStr, Malformed, Reader, Writer};
use crate::base::limits::TABLE_DEPTH_MAX;

/// A value in a table or an array, with RabbitMQ's type letters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    Decimal { scale: u8, value: u32 },
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Timestamp(u64),
    Array(Array<'a>),
    Table(Table<'a>),
    Void,
}

impl<'a> Value<'a> {
    /// Reads one value without looking inside a nested table or array.
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(match reader.read::<u8>()? {
            b't' => Self::Bool(reader.read::<u8>()? != 0),
            b'b' => Self::I8(reader.read()?),
            b'B' => Self::U8(reader.read()?),
            b's' => Self::I16(reader.read()?),
            b'u' => Self::U16(reader.read()?),
            b'I' => Self::I32(reader.read()?),
            b'i' => Self::U32(reader.read()?),
            b'l' | b'L' => Self::I64(reader.read()?),
            b'f' => Self::F32(reader.read()?),
            b'd' => Self::F64(reader.read()?),
            b'D' => Self::Decimal { scale: reader.read()?, value: reader.read()? },
            b'S' => Self::Text(reader.read::<LongStr>()?.0),
            b'x' => Self::Bytes(reader.read::<LongStr>()?.0),
            b'T' => Self::Timestamp(reader.read()?),
            b'A' => Self::Array(Array(reader.read::<LongStr>()?.0)),
            b'F' => Self::Table(Table(reader.read::<LongStr>()?.0)),
            b'V' => Self::Void,
            other => return Err(Malformed::UnknownType(other)),
        })
    }

    fn write(self, writer: &mut Writer<'_>) {
        fn tagged<'a>(writer: &mut Writer<'_>, letter: u8, field: impl Field<'a>) {
            letter.write(writer);
            field.write(writer);
        }
        match self {
            Self::Bool(value) => tagged(writer, b't', u8::from(value)),
            Self::I8(value) => tagged(writer, b'b', value),
            Self::U8(value) => tagged(writer, b'B', value),
            Self::I16(value) => tagged(writer, b's', value),
            Self::U16(value) => tagged(writer, b'u', value),
            Self::I32(value) => tagged(writer, b'I', value),
            Self::U32(value) => tagged(writer, b'i', value),
            Self::I64(value) => tagged(writer, b'l', value),
            Self::F32(value) => tagged(writer, b'f', value),
            Self::F64(value) => tagged(writer, b'd', value),
            Self::Decimal { scale, value } => {
                tagged(writer, b'D', scale);
                value.write(writer);
            }
            Self::Text(bytes) => tagged(writer, b'S', LongStr(bytes)),
            Self::Bytes(bytes) => tagged(writer, b'x', LongStr(bytes)),
            Self::Timestamp(value) => tagged(writer, b'T', value),
            Self::Array(array) => tagged(writer, b'A', LongStr(array.0)),
            Self::Table(table) => tagged(writer, b'F', table),
            Self::Void => b'V'.write(writer),
        }
    }

    /// The value of an integer of any width.
    pub fn integer(self) -> Option<i64> {
        match self {
            Self::I8(value) => Some(value.into()),
            Self::U8(value) => Some(value.into()),
            Self::I16(value) => Some(value.into()),
            Self::U16(value) => Some(value.into()),
            Self::I32(value) => Some(value.into()),
            Self::U32(value) => Some(value.into()),
            Self::I64(value) => Some(value),
            _ => None,
        }
    }

    pub fn text(self) -> Option<&'a [u8]> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The same value in the widest type of its kind, so that equal values compare equal.
    #[must_use]
    pub fn widened(self) -> Self {
        match self {
            Self::F32(value) => Self::F64(value.into()),
            Self::Bytes(bytes) => Self::Text(bytes),
            _ => self.integer().map_or(self, Self::I64),
        }
    }

    /// Bytes that are the same for equal values, for use as a key.
    pub fn identity(self) -> Cow<'a, [u8]> {
        match self.widened() {
            Self::Text(text) => text.into(),
            other => {
                let mut bytes = vec![0xFF];
                other.encode(&mut bytes);
                bytes.into()
            }
        }
    }

    /// Appends the value's type letter and encoding.
    pub fn encode(self, out: &mut Vec<u8>) {
        self.write(&mut Writer::new(out));
    }

    /// What RabbitMQ calls this type in its reply texts.
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Bool(_) => "bool",
            Self::I8(_) => "byte",
            Self::U8(_) => "unsignedbyte",
            Self::I16(_) => "short",
            Self::U16(_) => "unsignedshort",
            Self::I32(_) => "signedint",
            Self::U32(_) => "unsignedint",
            Self::I64(_) => "long",
            Self::F32(_) => "float",
            Self::F64(_) => "double",
            Self::Decimal { .. } => "decimal",
            Self::Text(_) => "longstr",
            Self::Bytes(_) => "binary",
            Self::Timestamp(_) => "timestamp",
            Self::Array(_) => "array",
            Self::Table(_) => "table",
            Self::Void => "void",
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.widened() {
            Self::Bool(value) => value.fmt(f),
            Self::I64(value) => value.fmt(f),
            Self::F64(value) => value.fmt(f),
            Self::Timestamp(value) => value.fmt(f),
            Self::Text(text) => String::from_utf8_lossy(text).fmt(f),
            other => other.type_name().fmt(f),
        }
    }
}

/// Checks the entries of a table (`named`) or an array, and everything inside them.
fn check(bytes: &[u8], named: bool, depth: usize) -> Result<(), Malformed> {
    if depth > TABLE_DEPTH_MAX {
        return Err(Malformed::TooDeep);
    }
    let mut reader = Reader::new(bytes);
    while !reader.rest.is_empty() {
        if named {
            reader.read::<&[u8]>()?;
        }
        match Value::read(&mut reader)? {
            Value::Table(table) => check(table.0, true, depth + 1)?,
            Value::Array(array) => check(array.0, false, depth + 1)?,
            _ => {}
        }
    }
    Ok(())
}

/// A well-formed table, without its length.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Table<'a>(&'a [u8]);

impl<'a> Table<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        check(bytes, true, 1).map(|()| Self(bytes))
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Some((reader.read().ok()?, Value::read(&mut reader).ok()?)))
    }

    pub fn get(self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.iter().find(|(key, _)| *key == name.as_ref()).map(|(_, value)| value)
    }

    /// A copy in the order of its keys, so that two tables with the same entries have the same bytes.
    pub fn sorted(self) -> TableBuf {
        let mut entries: Vec<_> = self.iter().collect();
        entries.sort_by_key(|(name, _)| *name);
        entries.into_iter().collect()
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(name, value)| (String::from_utf8_lossy(name), value))).finish()
    }
}

impl<'a> Field<'a> for Table<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Self::parse(reader.read::<LongStr>()?.0)
    }

    fn write(&self, writer: &mut Writer<'_>) {
        LongStr(self.0).write(writer);
    }
}

/// A well-formed array, without its length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Array<'a>(&'a [u8]);

impl<'a> Array<'a> {
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Value::read(&mut reader).ok())
    }
}

/// A table that owns its bytes.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableBuf(Vec<u8>);

impl TableBuf {
    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }

    pub fn copy_from(&mut self, table: Table<'_>) {
        table.0.clone_into(&mut self.0);
    }

    pub fn push(&mut self, name: impl AsRef<[u8]>, value: Value<'_>) {
        let mut writer = Writer::new(&mut self.0);
        name.as_ref().write(&mut writer);
        value.write(&mut writer);
    }
}

impl<'a, N: AsRef<[u8]>> FromIterator<(N, Value<'a>)> for TableBuf {
    fn from_iter<I: IntoIterator<Item = (N, Value<'a>)>>(entries: I) -> Self {
        let mut table = Self::default();
        entries.into_iter().for_each(|(name, value)| table.push(name, value));
        table
    }
}

impl fmt::Debug for TableBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_table().fmt(f)
    }
}

/// An array that owns its bytes.
#[derive(Clone, Debug, Default)]
pub struct ArrayBuf(Vec<u8>);

impl ArrayBuf {
    pub fn as_array(&self) -> Array<'_> {
        Array(&self.0)
    }
}

impl<'a> FromIterator<Value<'a>> for ArrayBuf {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut bytes = Vec::new();
        values.into_iter().for_each(|value| value.encode(&mut bytes));
        Self(bytes)
    }
}
