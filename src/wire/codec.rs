//! The primitive field types, and the cursor that reads and writes them.

/// Why some bytes are not what the protocol allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("bytes follow its last field")]
    Trailing,
    #[error("there is no such method")]
    UnknownMethod,
    #[error("there is no such property")]
    UnknownProperty,
    #[error("there is no field type {0:#04x}")]
    UnknownType(u8),
    #[error("tables are nested more than {} deep", crate::base::limits::TABLE_DEPTH_MAX)]
    TooDeep,
}

pub(super) struct Reader<'a> {
    pub rest: &'a [u8],
    /// The unread bits of the current octet of flags, under a sentinel bit.
    bits: u16,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, bits: 0 }
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.bits = 0;
        self.rest.split_off(..len).ok_or(Malformed::Truncated)
    }

    #[inline]
    pub fn read<T: Field<'a>>(&mut self) -> Result<T, Malformed> {
        T::read(self)
    }

    #[inline]
    pub fn finish(self) -> Result<(), Malformed> {
        if self.rest.is_empty() { Ok(()) } else { Err(Malformed::Trailing) }
    }
}

pub(super) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// The next free bit of the last octet, if that holds flags.
    bit: u8,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, bit: 0 }
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        self.bit = 0;
        self.out.extend_from_slice(bytes);
    }
}

pub(super) trait Field<'a>: Sized {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed>;
    fn write(&self, writer: &mut Writer<'_>);
}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl Field<'_> for $number {
            #[inline]
            fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                let bytes = reader.take(size_of::<Self>())?.first_chunk().ok_or(Malformed::Truncated)?;
                Ok(Self::from_be_bytes(*bytes))
            }

            #[inline]
            fn write(&self, writer: &mut Writer<'_>) {
                writer.put(&self.to_be_bytes());
            }
        }
    )*};
}
numbers!(u8 u16 u32 u64 i8 i16 i32 i64 f32 f64);

/// Neighbouring flags share an octet.
impl Field<'_> for bool {
    #[inline]
    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        if reader.bits <= 1 {
            reader.bits = 0x100 | u16::from(reader.read::<u8>()?);
        }
        let set = reader.bits & 1 == 1;
        reader.bits >>= 1;
        Ok(set)
    }

    #[inline]
    fn write(&self, writer: &mut Writer<'_>) {
        match writer.out.last_mut() {
            Some(flags) if writer.bit != 0 => *flags |= writer.bit * u8::from(*self),
            _ => {
                writer.out.push(u8::from(*self));
                writer.bit = 1;
            }
        }
        writer.bit <<= 1;
    }
}

/// A short string. One that is too long is cut at 255 bytes.
impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let len = reader.read::<u8>()?;
        reader.take(len.into())
    }

    #[inline]
    fn write(&self, writer: &mut Writer<'_>) {
        let len = u8::try_from(self.len()).unwrap_or(u8::MAX);
        len.write(writer);
        writer.put(&self[..len.into()]);
    }
}

/// A string with a 32-bit length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LongStr<'a>(pub &'a [u8]);

impl<'a> Field<'a> for LongStr<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let len = reader.read::<u32>()?;
        reader.take(len as usize).map(Self)
    }

    #[inline]
    fn write(&self, writer: &mut Writer<'_>) {
        (self.0.len() as u32).write(writer);
        writer.put(self.0);
    }
}
