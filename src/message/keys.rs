//! The keys that a message is routed by: its own, and those in its `CC` and `BCC` headers.

use smallvec::SmallVec;

use crate::wire::{Table, Value};

pub const CC: &[u8] = b"CC";
/// No consumer may see it, so a publish moves it from the headers to the annex.
pub const BCC: &[u8] = b"BCC";
/// The header whose value a queue with deduplication knows a message by.
pub const DEDUPLICATION: &[u8] = b"x-deduplication-header";

pub type Keys<'a> = SmallVec<&'a [u8], 4>;

/// `key`, and the keys that `tables` list.
pub fn routing_keys<'a>(key: &'a [u8], tables: impl IntoIterator<Item = Table<'a>>) -> Keys<'a> {
    let mut keys = Keys::from([key]);
    for entry in tables.into_iter().flat_map(Table::iter) {
        if let (CC | BCC, Value::Array(listed)) = entry {
            keys.extend(listed.iter().filter_map(Value::text));
        }
    }
    keys
}
