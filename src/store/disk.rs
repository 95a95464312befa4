//! What the store needs of a file system, so that a simulation can stand in for the real one.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use allocator_api2::alloc::{Allocator, Global};
use bytes::Bytes;

use crate::base::limits::KIB;

/// A read of up to this much may be a copy. When such reads are scattered, mapping pages costs many times more.
pub const COPIED_BYTES_MAX: usize = 32 * KIB;

/// Memory for a table that grows with a backlog. The kernel may page it out, and a restart loses it.
pub type Scratch = &'static (dyn Allocator + Sync);

/// Nothing is durable until it is synced: a file for its bytes, a directory for its names.
pub trait Disk: Send {
    /// The names in a directory, with the length of each file.
    fn list(&mut self, directory: &Path) -> io::Result<Vec<(String, u64)>>;
    fn create_directory(&mut self, path: &Path) -> io::Result<()>;
    /// Makes an empty file, in place of any that is there.
    fn create(&mut self, path: &Path) -> io::Result<()>;
    /// Lengthens a file with real blocks, so that writing within it cannot run out of space.
    fn allocate(&mut self, path: &Path, range: Range<u64>) -> io::Result<()>;
    fn truncate(&mut self, path: &Path, len: u64) -> io::Result<()>;
    fn write(&mut self, path: &Path, offset: u64, parts: [&[u8]; 2]) -> io::Result<()>;
    /// A view of as much of the range as the file has. It waits for the device.
    fn read(&mut self, path: &Path, range: Range<u64>) -> io::Result<Bytes>;
    /// The same, unless it would have to wait.
    fn try_read(&mut self, path: &Path, range: Range<u64>) -> io::Result<Option<Bytes>>;
    fn link(&mut self, from: &Path, to: &Path) -> io::Result<()>;
    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a directory with all that is in it.
    fn remove(&mut self, path: &Path) -> io::Result<()>;
    /// Lets go of whatever is held open for a file, or for all files that have not been used lately.
    fn release(&mut self, path: Option<&Path>);
    /// Whether a view of the file is still held, here or on another core.
    fn is_viewed(&mut self, path: &Path) -> bool;
    fn sync(&mut self, path: &Path) -> io::Result<()>;
    /// Memory that takes its room from the file system of this directory. It is asked for once.
    fn scratch(&self, _directory: &Path) -> Scratch {
        &Global
    }
}

/// Slow work that a running store hands to its host.
#[derive(Debug)]
pub enum Job {
    /// Sync each, then call [`Store::synced`](super::Store::synced).
    Sync(Vec<PathBuf>),
    /// Bring the range into memory, then call [`Store::warmed`](super::Store::warmed) with the same.
    Warm(PathBuf, Range<u64>),
    Remove(PathBuf),
}

/// Why the store cannot go on. Nothing that depends on a failed step is ever confirmed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "{} is damaged at offset {offset}; `leveret check --repair` sets the damage aside and keeps the rest",
        path.display()
    )]
    Damaged { path: PathBuf, offset: u64 },
    #[error(
        "{} has format version {found}, and this leveret reads up to {}; use a newer leveret",
        path.display(),
        super::layout::FORMAT_VERSION
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("the stored definitions hold something that this leveret does not know; use a newer leveret")]
    Definitions,
}

/// Names the step and the file in an I/O error.
pub trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Failure>;
}

impl<T> During<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Failure> {
        self.map_err(|cause| Failure::Io { action, path: path.to_owned(), cause })
    }
}

pub(super) fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Reads a file, taking one that is missing for an empty one.
pub(super) fn read_or_empty(disk: &mut dyn Disk, path: &Path, range: Range<u64>) -> Result<Bytes, Failure> {
    match disk.read(path, range) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Bytes::new()),
        other => other.during("read", path),
    }
}
