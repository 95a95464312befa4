//! The segments of a log, and how much of each is still needed.

use std::collections::BTreeMap;

use super::layout::SegmentId;

/// Enough to get from one checkpoint to the next without a new file.
const SPARES_MAX: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Segment {
    /// The length of the file.
    pub allocated: u64,
    /// How far the file's blocks are known to have been written.
    pub initialized: u64,
    /// The length of its records, once it is sealed.
    pub used: u64,
    /// How many records hold a live message.
    pub records: u32,
    /// The bytes of the records whose messages are all live. Others count as dead, so that a few small messages
    /// cannot keep many large ones on the disk.
    pub whole_bytes: u64,
    pub recyclable: bool,
    /// Compaction is moving its messages out.
    pub evacuating: bool,
}

impl Segment {
    pub fn fresh() -> Self {
        Self { recyclable: true, ..Self::default() }
    }
}

#[derive(Default)]
pub struct Segments {
    in_use: BTreeMap<SegmentId, Segment>,
    /// Files that no checkpoint needs, kept because syncing blocks that were written before is quicker.
    spares: Vec<(SegmentId, Segment)>,
}

impl Segments {
    pub fn found(files: impl Iterator<Item = (SegmentId, u64)>) -> Self {
        let in_use = files.map(|(id, len)| (id, Segment { allocated: len, used: len, ..Segment::default() }));
        Self { in_use: in_use.collect(), spares: Vec::new() }
    }

    pub fn last(&self) -> Option<SegmentId> {
        self.in_use.keys().next_back().copied()
    }

    pub fn insert(&mut self, id: SegmentId, segment: Segment) {
        self.in_use.insert(id, segment);
    }

    pub fn get(&self, id: SegmentId) -> &Segment {
        &self.in_use[&id]
    }

    pub fn get_mut(&mut self, id: SegmentId) -> &mut Segment {
        self.in_use.get_mut(&id).expect("a segment stays while anything refers to it")
    }

    fn sealed(&self) -> impl Iterator<Item = (&SegmentId, &Segment)> {
        self.in_use.iter().rev().skip(1)
    }

    pub fn has_dead(&self) -> bool {
        self.sealed().any(|(_, segment)| segment.records == 0)
    }

    /// Takes out the sealed segments that hold nothing live.
    pub fn take_dead(&mut self) -> Vec<(SegmentId, Segment)> {
        let active = self.last().unwrap_or_default();
        self.in_use.extract_if(..active, |_, segment| segment.records == 0).collect()
    }

    pub fn whole_bytes(&self) -> u64 {
        self.in_use.values().map(|segment| segment.whole_bytes).sum()
    }

    /// Marks the sparsest segments for evacuation, if the log is more than 7/4 of its live bytes and `slack`.
    pub fn choose_victims(&mut self, slack: u64) -> bool {
        let waste = |segment: &Segment| segment.used as i64 - (segment.whole_bytes * 7 / 4) as i64;
        let mut live: Vec<_> = self.sealed().filter(|(_, segment)| segment.records > 0).collect();
        let mut excess: i64 = live.iter().map(|(_, segment)| waste(segment)).sum();
        if excess <= slack as i64 {
            return false;
        }
        live.sort_by_key(|(_, segment)| segment.whole_bytes * 1024 / segment.used.max(1));
        let needed = live.iter().take_while(|(_, segment)| {
            let more = excess > slack as i64 / 2;
            excess -= waste(segment);
            more
        });
        for id in needed.map(|(id, _)| **id).collect::<Vec<_>>() {
            self.get_mut(id).evacuating = true;
        }
        true
    }

    /// Marks the one segment that gives back the most for copying no more than `room`, if there is one.
    pub fn choose_rescue(&mut self, room: u64) -> bool {
        let is_worth_it = |segment: &Segment| segment.whole_bytes < room.min(segment.used / 2) && segment.records > 0;
        let sparse = self.sealed().filter(|(_, segment)| is_worth_it(segment));
        let best = sparse.max_by_key(|(_, segment)| segment.used - segment.whole_bytes).map(|(id, _)| *id);
        best.map(|id| self.get_mut(id).evacuating = true).is_some()
    }

    pub fn end_evacuation(&mut self) {
        self.in_use.values_mut().for_each(|segment| segment.evacuating = false);
    }

    pub fn has_spare(&self) -> bool {
        !self.spares.is_empty()
    }

    pub fn take_spare(&mut self) -> Option<(SegmentId, Segment)> {
        self.spares.pop()
    }

    /// Keeps a freed segment for reuse, or says that it should go.
    pub fn keep_as_spare(&mut self, id: SegmentId, freed: &Segment, bytes_min: u64) -> bool {
        let keep = freed.recyclable && freed.allocated >= bytes_min && self.spares.len() < SPARES_MAX;
        let initialized = freed.initialized.max(freed.used);
        self.spares.extend(keep.then(|| (id, Segment { allocated: freed.allocated, initialized, ..Segment::fresh() })));
        keep
    }
}
