//! The AMQP 0-9-1 codec. Decoding borrows from the input, and tables stay as the bytes that came in.

mod codec;
mod error;
pub mod frame;
mod method;
mod properties;
mod table;

pub use codec::{LongStr, Malformed};
pub use error::{Code, Error};
pub use method::{Method, MethodId};
pub use properties::Properties;
pub use table::{Array, ArrayBuf, Table, TableBuf, Value};
