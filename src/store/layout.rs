//! The files of a data directory, and the small sealed blocks that describe them. See `docs/storage.md`.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::disk::{Disk, During, Failure, read_or_empty};
use crate::base::CoreId;

pub const FORMAT_VERSION: u32 = 1;
const MAGIC: &[u8; 8] = b"leveret\0";
/// Well within a sector, so that overwriting a block is atomic.
pub const BLOCK_BYTES: usize = 128;

/// A segment's name. It is unique within a data directory for good, and grows along a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SegmentId(pub u64);

impl SegmentId {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// A point in a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    pub segment: SegmentId,
    pub offset: u32,
}

impl Position {
    /// Where a segment's first record is.
    pub fn start_of(segment: SegmentId) -> Self {
        Self { segment, offset: BLOCK_BYTES as u32 }
    }
}

/// Where a record is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    pub at: Position,
    pub len: u32,
}

impl Place {
    pub fn range(self) -> Range<u64> {
        u64::from(self.at.offset)..u64::from(self.at.offset) + u64::from(self.len)
    }

    pub fn end(self) -> Position {
        Position { offset: self.at.offset + self.len, ..self.at }
    }
}

/// Says which logs are current. Replacing it is what makes a change of the core count happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub generation: u32,
    pub cores: u16,
    /// Part of every record's CRC, so that no message body can pass for a record.
    pub secret: u32,
}

impl Manifest {
    pub fn path(root: &Path) -> PathBuf {
        root.join("manifest")
    }

    pub fn logs(self, root: &Path) -> impl Iterator<Item = LogDir> {
        CoreId::all(self.cores.into()).map(move |core| LogDir {
            path: root.join(format!("log-{}-{}", self.generation, core.0)),
            first: SegmentId(u64::from(self.generation) << 44 | u64::from(core.0) << 36),
            secret: self.secret,
        })
    }

    /// The generation and the core in the name of a log's directory.
    pub fn parse_log_name(name: &str) -> Option<(u32, u16)> {
        let (generation, core) = name.strip_prefix("log-")?.split_once('-')?;
        Some((generation.parse().ok()?, core.parse().ok()?))
    }

    pub fn write(self, disk: &mut dyn Disk, root: &Path) -> Result<(), Failure> {
        let (draft, path) = (root.join("manifest.new"), Self::path(root));
        disk.create(&draft).during("create", &draft)?;
        disk.write(&draft, 0, [&seal(&self), &[]]).during("write", &draft)?;
        disk.sync(&draft).during("sync", &draft)?;
        disk.rename(&draft, &path).during("replace", &path)?;
        disk.sync(root).during("sync", root)
    }
}

/// What is known to be on the device. It is rewritten after every sync, so it may lag but never overstates.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Control {
    pub checkpoint: Place,
    /// A bad record before this point is damage; one after it is a torn tail.
    pub synced: Position,
    /// The broker stopped in good order, so the checkpoint knows exactly what was delivered.
    pub clean: bool,
    /// A record that failed its CRC while the broker ran.
    pub suspect: Option<Place>,
}

/// The first block of a segment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SegmentHeader {
    pub id: SegmentId,
    pub secret: u32,
}

/// One core's directory.
#[derive(Clone, Debug)]
pub struct LogDir {
    pub path: PathBuf,
    /// The lowest identifier of its own segments. Lower ones are links to those of earlier generations.
    pub first: SegmentId,
    pub secret: u32,
}

impl LogDir {
    pub fn control(&self) -> PathBuf {
        self.path.join("control")
    }

    pub fn segment(&self, id: SegmentId) -> PathBuf {
        self.path.join(format!("{:016x}.seg", id.0))
    }

    pub fn damaged(&self, at: Position) -> Failure {
        Failure::Damaged { path: self.segment(at.segment), offset: at.offset.into() }
    }

    /// The segments that are there, in order, with their lengths.
    pub fn segments(&self, disk: &mut dyn Disk) -> Result<Vec<(SegmentId, u64)>, Failure> {
        let parse = |name: &str| u64::from_str_radix(name.strip_suffix(".seg")?, 16).ok().map(SegmentId);
        let files = disk.list(&self.path).during("list", &self.path)?;
        let mut segments: Vec<_> = files.iter().filter_map(|(name, len)| Some((parse(name)?, *len))).collect();
        segments.sort_unstable();
        Ok(segments)
    }
}

/// The magic, the format version, the value, zeros, and a CRC of them all.
pub fn seal(value: &impl Serialize) -> [u8; BLOCK_BYTES] {
    let mut block = [0; BLOCK_BYTES];
    let (content, crc) = block.split_at_mut(BLOCK_BYTES - 4);
    content[..8].copy_from_slice(MAGIC);
    content[8..12].copy_from_slice(&FORMAT_VERSION.to_le_bytes());
    postcard::to_slice(value, &mut content[12..]).expect("every sealed value fits a block");
    crc.copy_from_slice(&crc32fast::hash(content).to_le_bytes());
    block
}

/// Reads the block that a file starts with.
pub fn unseal<T: DeserializeOwned>(disk: &mut dyn Disk, path: &Path) -> Result<T, Failure> {
    let bytes = read_or_empty(disk, path, 0..BLOCK_BYTES as u64)?;
    let damaged = || Failure::Damaged { path: path.to_owned(), offset: 0 };
    let version = bytes.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk).ok_or_else(damaged)?;
    let found = u32::from_le_bytes(*version);
    if found > FORMAT_VERSION {
        return Err(Failure::NewerFormat { path: path.to_owned(), found });
    }
    match bytes.split_last_chunk() {
        Some((content, crc)) if bytes.len() == BLOCK_BYTES && crc32fast::hash(content).to_le_bytes() == *crc => {
            postcard::from_bytes(&content[12..]).map_err(|_| damaged())
        }
        _ => Err(damaged()),
    }
}
