//! The store's [`Disk`] on a real file system. It writes through descriptors, so that a full disk is an error and
//! not a signal, and reads large records through maps, whose pages it drops again behind the reader.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufReader, ErrorKind, IoSlice, IoSliceMut, Read, Seek, SeekFrom};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use rustix::fs::FallocateFlags;
use rustix::io::{Errno, ReadWriteFlags, retry_on_intr};

use super::scratch::ScratchFiles;
use crate::base::limits::{KIB, MIB};
use crate::store::{COPIED_BYTES_MAX, Disk, Scratch};

/// A running log writes to two files at a time, and reads small records from a few more.
const DESCRIPTORS_MAX: usize = 6;
/// Past this many maps, those without views are dropped.
const MAPS_MAX: usize = 256;
/// A map reaches past the end of its file, so that a segment can grow without a new one.
const MAP_BYTES_MIN: usize = 64 * MIB;
/// Pages are mapped in and dropped in aligned windows, to share the system calls among many small records.
const WINDOW_BYTES: usize = 256 * KIB;
const POPULATED_BYTES_MAX: usize = 4 * MIB;

/// One thread's handle on the file system.
#[derive(Default)]
pub struct Files {
    /// Oldest first.
    descriptors: VecDeque<(OsString, File)>,
    maps: HashMap<OsString, Mapped>,
    populated: Populated,
}

struct Mapped {
    map: Arc<MmapRaw>,
    /// The map that it has outgrown, if that had views.
    older: Option<Box<Mapped>>,
    inode: u64,
    /// The file is at least this long.
    len: usize,
    used_lately: bool,
}

impl Mapped {
    fn has_views(&mut self) -> bool {
        Arc::get_mut(&mut self.map).is_none() || self.older.as_mut().is_some_and(|older| older.has_views())
    }
}

/// Part of a map that lies within its file.
struct View {
    map: Arc<MmapRaw>,
    range: Range<usize>,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the range is inside the map, which `self` keeps alive, and was inside the file when the view was
        // made. The data directory is locked, and the store neither overwrites nor cuts off bytes that it still views.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().add(self.range.start), self.range.len()) }
    }
}

impl View {
    /// The windows that the view touches, in a file of this length.
    fn windows(&self, len: usize) -> Range<usize> {
        self.range.start / WINDOW_BYTES * WINDOW_BYTES..self.range.end.next_multiple_of(WINDOW_BYTES).min(len)
    }

    /// The view, widened over the cached pages of its windows. `None` if one of its own pages is not cached.
    fn cached_around(&self, len: usize) -> io::Result<Option<Range<usize>>> {
        let (windows, page_bytes) = (self.windows(len), rustix::param::page_size());
        let mut pages = vec![0u8; windows.len().div_ceil(page_bytes)];
        let start = self.map.as_mut_ptr().wrapping_add(windows.start);
        // SAFETY: the windows start on a page and lie inside the map, and `pages` has a byte for each of their pages.
        if unsafe { libc::mincore(start.cast(), windows.len(), pages.as_mut_ptr()) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let (first, is_cached) = ((self.range.start - windows.start) / page_bytes, |page: &&u8| **page & 1 == 1);
        let before = pages[..first].iter().rev().take_while(is_cached).count();
        let after = pages[first..].iter().take_while(is_cached).count();
        let at = |page: usize| (windows.start + page * page_bytes).min(len);
        Ok(Some(at(first - before)..at(first + after)).filter(|cached| cached.end >= self.range.end))
    }
}

/// The stretches whose pages are mapped in, oldest first. Bounding them bounds the resident set.
#[derive(Default)]
struct Populated {
    stretches: VecDeque<View>,
    bytes: usize,
    used_lately: bool,
}

impl Populated {
    fn covers(&mut self, view: &View) -> bool {
        self.used_lately = true;
        self.stretches.iter().rev().any(|View { map, range }| {
            Arc::ptr_eq(map, &view.map) && range.start <= view.range.start && view.range.end <= range.end
        })
    }

    /// Maps pages in. Unlike touching them, this gives an error where the device fails or the file is too short.
    fn add(&mut self, map: &Arc<MmapRaw>, range: Range<usize>) -> io::Result<()> {
        let charge = range.len().max(WINDOW_BYTES);
        self.shrink_to(POPULATED_BYTES_MAX.saturating_sub(charge));
        match map.advise_range(Advice::PopulateRead, range.start, range.len()) {
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => return Err(Errno::IO.into()),
            // Linux before 5.14 lacks this advice, and maps the pages in as they are touched.
            Err(error) if error.kind() != ErrorKind::InvalidInput => return Err(error),
            _ => {}
        }
        self.bytes += charge;
        self.stretches.push_back(View { map: map.clone(), range });
        Ok(())
    }

    fn shrink_to(&mut self, bytes_max: usize) {
        while let Some(view) = self.stretches.pop_front_if(|_| self.bytes > bytes_max) {
            self.bytes -= view.range.len().max(WINDOW_BYTES);
            let windows = view.windows(view.map.len());
            // SAFETY: the map is a shared one of a file, so a later access finds the same bytes again.
            let dropped =
                unsafe { view.map.unchecked_advise_range(UncheckedAdvice::DontNeed, windows.start, windows.len()) };
            // If it failed, the pages only stay until the map goes.
            drop(dropped);
        }
    }
}

impl Files {
    fn descriptor(&mut self, path: &Path) -> io::Result<&File> {
        if let Some(at) = self.descriptors.iter().rposition(|(known, _)| known == path.as_os_str()) {
            return Ok(&self.descriptors[at].1);
        }
        let file = OpenOptions::new().read(true).write(true).open(path)?;
        if self.descriptors.len() == DESCRIPTORS_MAX {
            self.descriptors.pop_front();
        }
        Ok(&self.descriptors.push_back_mut((path.into(), file)).1)
    }

    /// A copy of a small range, if the page cache has all of it and the file system can say so.
    fn copy_cached(&mut self, path: &Path, range: &Range<u64>) -> Option<Bytes> {
        let len = Some((range.end - range.start) as usize).filter(|len| *len <= COPIED_BYTES_MAX)?;
        let (file, mut copy) = (self.descriptor(path).ok()?, vec![0; len]);
        let read = rustix::io::preadv2(file, &mut [IoSliceMut::new(&mut copy)], range.start, ReadWriteFlags::NOWAIT);
        (read == Ok(len)).then(|| copy.into())
    }

    /// Looks at the file again, and maps it anew if it was replaced or has outgrown its map.
    fn refresh(&mut self, path: &Path) -> io::Result<()> {
        let metadata = fs::metadata(path)?;
        let (inode, len) = (metadata.ino(), metadata.len() as usize);
        if let Some(mapped) = self.maps.get_mut(path.as_os_str())
            && mapped.inode == inode
            && len <= mapped.map.len()
        {
            mapped.len = len;
            return Ok(());
        }
        if self.maps.len() >= MAPS_MAX {
            self.maps.retain(|_, mapped| mapped.has_views());
        }
        let map_bytes = len.next_power_of_two().max(MAP_BYTES_MIN);
        let map = Arc::new(MmapOptions::new().len(map_bytes).map_raw_read_only(&File::open(path)?)?);
        let older = self.maps.remove(path.as_os_str()).and_then(|mut old| old.has_views().then(|| Box::new(old)));
        self.maps.insert(path.into(), Mapped { map, older, inode, len, used_lately: true });
        Ok(())
    }

    /// As much of the range as a file that is mapped has, and that file's length.
    fn view(&mut self, path: &Path, range: &Range<u64>) -> Option<(View, usize)> {
        let mapped = self.maps.get_mut(path.as_os_str())?;
        mapped.used_lately = true;
        let end = (range.end as usize).min(mapped.len);
        Some((View { map: mapped.map.clone(), range: (range.start as usize).min(end)..end }, mapped.len))
    }

    fn fresh_view(&mut self, path: &Path, range: &Range<u64>) -> io::Result<(View, usize)> {
        self.refresh(path)?;
        self.view(path, range).ok_or_else(|| ErrorKind::NotFound.into())
    }

    /// Closes what is open at or under a path.
    fn forget(&mut self, path: &Path) {
        self.descriptors.retain(|(known, _)| !Path::new(known).starts_with(path));
        if self.maps.extract_if(|known, _| Path::new(known).starts_with(path)).count() > 0 {
            self.populated.shrink_to(0);
        }
    }
}

impl Disk for Files {
    fn list(&mut self, directory: &Path) -> io::Result<Vec<(String, u64)>> {
        let describe =
            |entry: fs::DirEntry| Ok((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len()));
        fs::read_dir(directory)?.map(|entry| entry.and_then(describe)).collect()
    }

    fn create_directory(&mut self, path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)
    }

    fn create(&mut self, path: &Path) -> io::Result<()> {
        // Emptying the old file instead would empty its hard links and its views too.
        self.remove(path)?;
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).map(drop)
    }

    fn allocate(&mut self, path: &Path, range: Range<u64>) -> io::Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let (file, len) = (self.descriptor(path)?, range.end - range.start);
        match retry_on_intr(|| rustix::fs::fallocate(file, FallocateFlags::empty(), range.start, len)) {
            Err(Errno::OPNOTSUPP) => {
                let zeros = vec![0; WINDOW_BYTES];
                (file.metadata()?.len()..range.end)
                    .step_by(zeros.len())
                    .try_for_each(|at| file.write_all_at(&zeros[..zeros.len().min((range.end - at) as usize)], at))
            }
            other => Ok(other?),
        }
    }

    fn truncate(&mut self, path: &Path, len: u64) -> io::Result<()> {
        if let Some(mapped) = self.maps.get_mut(path.as_os_str()) {
            mapped.len = mapped.len.min(len as usize);
        }
        self.descriptor(path)?.set_len(len)
    }

    fn write(&mut self, path: &Path, mut offset: u64, parts: [&[u8]; 2]) -> io::Result<()> {
        let (file, mut slices) = (self.descriptor(path)?, parts.map(IoSlice::new));
        let mut rest = &mut slices[..];
        while rest.iter().any(|slice| !slice.is_empty()) {
            let written = retry_on_intr(|| rustix::io::pwritev(file, rest, offset))?;
            if written == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            offset += written as u64;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    fn read(&mut self, path: &Path, range: Range<u64>) -> io::Result<Bytes> {
        let (view, len) = self.fresh_view(path, &range)?;
        if !view.range.is_empty() && !self.populated.covers(&view) {
            let around = view.cached_around(len)?.unwrap_or(view.range.clone());
            self.populated.add(&view.map, around)?;
        }
        Ok(Bytes::from_owner(view))
    }

    fn try_read(&mut self, path: &Path, range: Range<u64>) -> io::Result<Option<Bytes>> {
        if let Some(copy) = self.copy_cached(path, &range) {
            return Ok(Some(copy));
        }
        let known = self.view(path, &range).filter(|(_, len)| range.end <= *len as u64);
        let (view, len) = known.map_or_else(|| self.fresh_view(path, &range), Ok)?;
        if !view.range.is_empty() && !self.populated.covers(&view) {
            let Some(cached) = view.cached_around(len)? else { return Ok(None) };
            self.populated.add(&view.map, cached)?;
        }
        Ok(Some(Bytes::from_owner(view)))
    }

    fn link(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.forget(from);
        self.forget(to);
        fs::rename(from, to)
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.forget(path);
        match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(path),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    fn release(&mut self, path: Option<&Path>) {
        if let Some(path) = path {
            return self.forget(path);
        }
        if !std::mem::take(&mut self.populated.used_lately) {
            self.populated.shrink_to(0);
        }
        // A map with views stays known, so that a file is never mapped twice.
        self.maps.retain(|_, mapped| std::mem::take(&mut mapped.used_lately) || mapped.has_views());
    }

    fn is_viewed(&mut self, path: &Path) -> bool {
        self.maps.get_mut(path.as_os_str()).is_some_and(|mapped| {
            self.populated.shrink_to(0);
            mapped.has_views()
        })
    }

    fn sync(&mut self, path: &Path) -> io::Result<()> {
        let file = File::open(path)?;
        if file.metadata()?.is_dir() { file.sync_all() } else { file.sync_data() }
    }

    fn scratch(&self, directory: &Path) -> Scratch {
        Box::leak(Box::new(ScratchFiles::within(directory)))
    }
}

/// Brings a range into the page cache and waits for it, so call it on a side thread. The file may be gone by now.
pub fn warm(path: &Path, range: Range<u64>) -> io::Result<()> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        other => other?,
    };
    // A backlog is read in order, so the device may as well start on what follows.
    let len = range.end - range.start;
    rustix::fs::fadvise(&file, range.start, NonZeroU64::new(2 * len), rustix::fs::Advice::WillNeed)?;
    file.seek(SeekFrom::Start(range.start))?;
    io::copy(&mut BufReader::with_capacity(64 * KIB, file.take(len)), &mut io::sink()).map(drop)
}

/// Keeps every other leveret out of a data directory until the file is dropped. It needs no space on the disk.
pub fn lock(directory: &Path) -> io::Result<File> {
    let file = File::open(directory)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(io::Error::new(ErrorKind::ResourceBusy, "another leveret is using it")),
        other => Ok(other.map(|()| file)?),
    }
}
