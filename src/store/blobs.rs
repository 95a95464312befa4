//! The bytes of batches: in memory, in the log, or both. Lanes that got the same batch share one blob.

use std::collections::VecDeque;

use bytes::Bytes;
use slab::Slab;

use super::disk::COPIED_BYTES_MAX;
use super::image::Extent;
use super::log::{Log, Need};
use super::record::{Entry, Messages};
use super::segments::Segments;
use crate::message::Message;

/// What the allocator and the lists here add to a blob in memory.
const OVERHEAD_BYTES: usize = 96;

pub type BlobId = u32;

struct Blob {
    data: Option<Bytes>,
    /// Where each message of `data` starts, if one has been read out of order.
    offsets: Box<[u32]>,
    extent: Option<Extent>,
    /// How many runs hold it, and how many of those have all their messages still.
    holders: u32,
    whole_holders: u32,
    /// What `data` counts for against the budget.
    charge: u32,
    /// Tells this stay in memory from earlier ones under the same identifier.
    stamp: u32,
}

impl Blob {
    fn count_in(&self, segments: &mut Segments, sign: i32) {
        if let Some(Extent { place, .. }) = self.extent {
            let segment = segments.get_mut(place.at.segment);
            let whole_bytes = if self.whole_holders > 0 { i64::from(place.len) } else { 0 };
            segment.records = segment.records.wrapping_add_signed(sign);
            segment.whole_bytes = segment.whole_bytes.wrapping_add_signed(i64::from(sign) * whole_bytes);
        }
    }
}

#[derive(Default)]
pub struct Blobs {
    slab: Slab<Blob>,
    /// The blobs in memory, oldest first, among entries that have gone stale.
    residents: VecDeque<(BlobId, u32)>,
    /// Those that go at the end of this turn.
    passing: Vec<(BlobId, u32)>,
    resident_count: usize,
    resident_bytes: usize,
    stamp: u32,
}

impl Blobs {
    pub fn resident_bytes(&self) -> usize {
        self.resident_bytes
    }

    pub fn extent(&self, id: BlobId) -> Option<Extent> {
        self.slab[id as usize].extent
    }

    pub fn is_shared(&self, id: BlobId) -> bool {
        self.slab[id as usize].holders > 1
    }

    /// The bytes of a blob that one run holds, and that the log does not have.
    pub fn unwritten(&self, id: BlobId) -> Option<&Bytes> {
        self.slab[id as usize].data.as_ref().filter(|_| self.extent(id).is_none() && !self.is_shared(id))
    }

    /// A blob for `holders` whole runs.
    pub fn add(
        &mut self,
        data: Option<Bytes>,
        extent: Option<Extent>,
        holders: u32,
        segments: &mut Segments,
    ) -> BlobId {
        let blob =
            Blob { data: None, offsets: Box::default(), extent, holders, whole_holders: holders, charge: 0, stamp: 0 };
        blob.count_in(segments, 1);
        let id = self.slab.insert(blob) as BlobId;
        if let Some(data) = data {
            self.keep(id, data.len(), data);
        }
        id
    }

    /// Changes the numbers of holders and of whole ones. The blob goes with its last holder.
    pub fn adjust(&mut self, id: BlobId, holders: i32, whole_holders: i32, segments: &mut Segments) {
        let blob = &mut self.slab[id as usize];
        blob.count_in(segments, -1);
        blob.holders = blob.holders.wrapping_add_signed(holders);
        blob.whole_holders = blob.whole_holders.wrapping_add_signed(whole_holders);
        if blob.holders > 0 {
            blob.count_in(segments, 1);
        } else {
            self.forget(id);
            self.slab.remove(id as usize);
        }
    }

    /// Points the blob at a new record, and lets go of its bytes in memory.
    pub fn relocate(&mut self, id: BlobId, extent: Extent, segments: &mut Segments) {
        let blob = &mut self.slab[id as usize];
        blob.count_in(segments, -1);
        blob.extent = Some(extent);
        blob.count_in(segments, 1);
        self.forget(id);
    }

    fn keep(&mut self, id: BlobId, charge: usize, data: Bytes) {
        self.stamp = self.stamp.wrapping_add(1);
        let blob = &mut self.slab[id as usize];
        (blob.data, blob.charge, blob.stamp) = (Some(data), (charge + OVERHEAD_BYTES) as u32, self.stamp);
        self.resident_bytes += blob.charge as usize;
        self.resident_count += 1;
        if self.residents.len() > 2 * self.resident_count + 64 {
            self.residents.retain(|entry| is_current(&self.slab, *entry));
        }
        self.residents.push_back((id, self.stamp));
    }

    fn forget(&mut self, id: BlobId) {
        let blob = &mut self.slab[id as usize];
        if blob.data.take().is_some() {
            blob.offsets = Box::default();
            self.resident_bytes -= blob.charge as usize;
            self.resident_count -= 1;
        }
    }

    /// The blob's bytes, or `None` while they are cold.
    #[inline]
    pub fn load(&mut self, id: BlobId, log: &mut Log, wait: bool) -> Option<&Bytes> {
        if self.slab[id as usize].data.is_none() {
            let extent = self.extent(id)?;
            let view = log.read(extent.place, wait)?.slice(extent.within_record());
            // A view of a map takes no anonymous memory. It is kept to save checking its CRC again.
            let record_bytes = extent.place.len as usize;
            self.keep(id, if record_bytes > COPIED_BYTES_MAX { view.len() / 16 } else { record_bytes }, view);
        }
        self.slab[id as usize].data.as_ref()
    }

    /// Where the message at `place` starts in a blob that is loaded. Only the first call walks the blob.
    pub fn offset_of(&mut self, id: BlobId, place: usize, count: u32) -> Option<usize> {
        let blob = &mut self.slab[id as usize];
        if blob.offsets.is_empty() {
            let (data, mut end) = (blob.data.as_ref()?, 0);
            let step = |_| {
                let start = end;
                end += Message::first_of(&data[start..]).as_bytes().len();
                start as u32
            };
            blob.offsets = (0..count).map(step).collect();
            blob.charge += size_of_val(&*blob.offsets) as u32;
            self.resident_bytes += size_of_val(&*blob.offsets);
        }
        Some(blob.offsets[place] as usize)
    }

    /// Lets a blob that will not be read soon leave memory first, while the processor's cache still has it.
    pub fn pass_through(&mut self, id: BlobId) {
        self.passing.push((id, self.slab[id as usize].stamp));
    }

    /// Moves the passing blobs out of memory, and then the oldest until the rest fit.
    pub fn evict(&mut self, budget_bytes: usize, log: &mut Log) {
        for entry in std::mem::take(&mut self.passing) {
            self.move_out(entry, log);
        }
        while self.resident_bytes > budget_bytes
            && self.residents.front().copied().is_some_and(|it| self.move_out(it, log))
        {
            self.residents.pop_front();
        }
    }

    /// Writes the blob if the log does not have it. It stays in memory if there is no room for that.
    fn move_out(&mut self, (id, stamp): (BlobId, u32), log: &mut Log) -> bool {
        if is_current(&self.slab, (id, stamp)) {
            if let Blob { data: Some(data), extent: None, .. } = &self.slab[id as usize] {
                if !log.reserve(data.len(), Need::Ordinary) {
                    return false;
                }
                let nobodys = Messages { count: 0, body_bytes: 0, lanes: Default::default() };
                let extent = Extent::payload_of(log.append(&Entry::Copy(nobodys), data), data.len());
                self.relocate(id, extent, &mut log.segments);
            }
            self.forget(id);
        }
        true
    }
}

fn is_current(slab: &Slab<Blob>, (id, stamp): (BlobId, u32)) -> bool {
    slab.get(id as usize).is_some_and(|blob| blob.stamp == stamp && blob.data.is_some())
}
