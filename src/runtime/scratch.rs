//! An allocator that keeps large blocks in mapped files without names, so that the kernel can page them out.

use std::alloc::Layout;
use std::path::{Path, PathBuf};
use std::ptr::{NonNull, null_mut};

use allocator_api2::alloc::{AllocError, Allocator, Global};
use rustix::fs::{FallocateFlags, Mode, OFlags};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use crate::base::limits::KIB;

const MAPPED_BYTES_MIN: usize = 256 * KIB;

pub struct ScratchFiles {
    directory: Option<PathBuf>,
}

fn is_mapped(layout: Layout) -> bool {
    layout.size() >= MAPPED_BYTES_MIN && layout.align() <= rustix::param::page_size()
}

/// Where a file system may copy on write instead, a write to a mapped page can find the disk full, which is a SIGBUS.
pub fn writes_in_place(directory: &Path) -> bool {
    rustix::fs::statfs(directory).is_ok_and(|it| [libc::EXT4_SUPER_MAGIC, libc::XFS_SUPER_MAGIC].contains(&it.f_type))
}

impl ScratchFiles {
    pub fn within(directory: &Path) -> Self {
        Self { directory: writes_in_place(directory).then(|| directory.into()) }
    }

    /// A file that has all its blocks. It ends with its last map.
    fn file(&self, len: usize) -> Option<rustix::fd::OwnedFd> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = rustix::fs::open(self.directory.as_ref()?, flags, Mode::RUSR | Mode::WUSR).ok()?;
        rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, len as u64).ok().map(|()| file)
    }
}

// SAFETY: a block is either `Global`'s or a map of its own, which is page-aligned and stays until it is deallocated.
// Each is reported with exactly the size that was asked for, so the layout tells the two kinds apart again.
unsafe impl Allocator for ScratchFiles {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let (len, access) = (layout.size(), ProtFlags::READ | ProtFlags::WRITE);
        let start = if is_mapped(layout) {
            // SAFETY: the kernel chooses a free address, and nobody else can open the file.
            let mapped = unsafe {
                match self.file(len) {
                    Some(file) => mmap(null_mut(), len, access, MapFlags::SHARED, file, 0),
                    // The disk may be full. The memory alarm bounds this.
                    None => mmap_anonymous(null_mut(), len, access, MapFlags::PRIVATE),
                }
            };
            mapped.ok().and_then(NonNull::new).ok_or(AllocError)?.cast()
        } else {
            Global.allocate(layout)?.cast()
        };
        Ok(NonNull::slice_from_raw_parts(start, len))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller gives back a block of `allocate` with its layout, and uses it no more.
        unsafe {
            if is_mapped(layout) {
                munmap(start.as_ptr().cast(), layout.size()).expect("a whole map can be removed");
            } else {
                Global.deallocate(start, layout);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use allocator_api2::vec::Vec;

    use super::*;

    #[test]
    fn a_block_keeps_its_contents_between_the_heap_and_a_map_with_or_without_a_file() {
        for directory in [env!("CARGO_MANIFEST_DIR"), "/proc"] {
            let mut numbers = Vec::new_in(ScratchFiles::within(directory.as_ref()));
            (0..MAPPED_BYTES_MIN).for_each(|number| numbers.push(number));
            assert!(numbers.iter().copied().eq(0..MAPPED_BYTES_MIN));
            numbers.truncate(3);
            numbers.shrink_to_fit();
            assert_eq!(numbers, [0, 1, 2]);
        }
    }
}
