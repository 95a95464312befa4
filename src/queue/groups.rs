//! Order by key. Of the messages with one value of the group header, only the oldest may be delivered, and the next
//! follows when that has left the queue for good. So no requeue, retry or lost consumer can change their order.

use std::collections::VecDeque;
use std::ops::Range;

use hashbrown::hash_map::Entry;

use super::lines::Line;
use super::{Context, Step};
use crate::base::limits::GROUP_LOOKAHEAD;
use crate::base::{Hasher, Map, Name, RangeSet, Seq};

/// How many followers must have left for a sweep to be worth its time.
const SWEEP_MESSAGES: u64 = GROUP_LOOKAHEAD as u64 / 16;

/// A keyed hash of the header's value. Two values that share one merely share an order.
type GroupId = u64;

pub struct Groups {
    header: Name,
    /// The messages behind the oldest of each group. Some may have left the queue since.
    followers: Map<GroupId, VecDeque<Range<Seq>>>,
    follower_ranges: usize,
    /// How many of them have left since the last sweep.
    departed: u64,
    /// The oldest message of each group, and those without one.
    leaders: Map<Seq, Option<GroupId>>,
    /// The leaders that are ready.
    open: RangeSet,
    /// Messages from this one on have not been looked at.
    scanned: Seq,
    /// Those before this one may have reached a client without a mark to tell, before a crash or a failover.
    pub doubted: Seq,
}

impl Groups {
    pub fn new(header: Name, doubted: Seq, hasher: Hasher) -> Self {
        let (followers, leaders) = (Map::with_hasher(hasher.clone()), Map::with_hasher(hasher));
        Self {
            header,
            followers,
            follower_ranges: 0,
            departed: 0,
            leaders,
            open: RangeSet::default(),
            scanned: 0,
            doubted,
        }
    }

    /// The first messages that may be delivered. It looks further into the line only when it knows of none.
    pub fn head(&mut self, line: &Line, cx: &mut Context) -> Step<Option<Range<Seq>>> {
        if self.follower_ranges >= GROUP_LOOKAHEAD && self.departed >= SWEEP_MESSAGES {
            self.sweep(cx.store.live(line.lane));
        }
        while self.open.is_empty() && self.follower_ranges < GROUP_LOOKAHEAD {
            let Some(seqs) = cx.store.live(line.lane).first_within(self.scanned..Seq::MAX) else { break };
            let batch = cx.read(line.lane, seqs.clone(), usize::MAX)?;
            for (seq, message) in (seqs.start..).zip(batch.iter()) {
                let value = message.properties().headers.and_then(|headers| headers.get(&*self.header));
                self.add(seq, value.map(|value| self.followers.hasher().hash_one(value.identity())), &line.ready);
            }
            self.scanned = seqs.start + u64::from(batch.count);
            if cx.is_spent() {
                break;
            }
        }
        Ok(self.open.first())
    }

    /// Forgets followers that expired, or were dropped or purged, behind a leader that is still there.
    fn sweep(&mut self, live: &RangeSet) {
        for followers in self.followers.values_mut() {
            followers.retain(|seqs| live.first_within(seqs.clone()).is_some());
        }
        (self.follower_ranges, self.departed) = (self.followers.values().map(VecDeque::len).sum(), 0);
    }

    fn add(&mut self, seq: Seq, group: Option<GroupId>, ready: &RangeSet) {
        match group.map(|group| self.followers.entry(group)) {
            Some(Entry::Occupied(mut followers)) => match followers.get_mut().back_mut() {
                Some(last) if last.end == seq => last.end += 1,
                _ => {
                    followers.get_mut().push_back(seq..seq + 1);
                    self.follower_ranges += 1;
                }
            },
            vacant => {
                vacant.map(|entry| entry.or_default());
                self.lead(seq, group, ready);
            }
        }
    }

    fn lead(&mut self, seq: Seq, group: Option<GroupId>, ready: &RangeSet) {
        self.leaders.insert(seq, group);
        if ready.contains(seq) {
            self.open.insert(seq..seq + 1);
        }
    }

    fn leaders_within(&self, seqs: Range<Seq>) -> Vec<Seq> {
        match seqs.end - seqs.start <= self.leaders.len() as u64 {
            true => seqs.filter(|seq| self.leaders.contains_key(seq)).collect(),
            false => self.leaders.keys().copied().filter(|seq| seqs.contains(seq)).collect(),
        }
    }

    pub fn taken(&mut self, seqs: Range<Seq>) {
        self.open.remove(seqs);
    }

    pub fn restored(&mut self, seqs: Range<Seq>) {
        for seq in self.leaders_within(seqs) {
            self.open.insert(seq..seq + 1);
        }
    }

    /// Lets the groups of messages that have left the queue move up.
    pub fn removed(&mut self, seqs: Range<Seq>, live: &RangeSet, ready: &RangeSet) {
        let leaders = self.leaders_within(seqs.clone());
        self.departed += seqs.end.min(self.scanned).saturating_sub(seqs.start) - leaders.len() as u64;
        for seq in leaders {
            let Some(group) = self.leaders.remove(&seq).flatten() else { continue };
            match self.next_follower(group, live) {
                Some(next) => self.lead(next, Some(group), ready),
                None => drop(self.followers.remove(&group)),
            }
        }
    }

    fn next_follower(&mut self, group: GroupId, live: &RangeSet) -> Option<Seq> {
        let followers = self.followers.get_mut(&group)?;
        loop {
            let front = followers.front_mut()?;
            let next = live.first_within(front.clone()).map(|alive| alive.start);
            front.start = next.map_or(front.end, |next| next + 1);
            if front.is_empty() {
                followers.pop_front();
                self.follower_ranges -= 1;
            }
            if next.is_some() {
                return next;
            }
        }
    }
}
