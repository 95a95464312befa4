//! A group's Raft log. It is written as notes into the log of the group's core, and shares that one's syncs. The part
//! that has not been purged is short, and is read from memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::rc::Rc;

use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use serde::{Deserialize, Serialize};

use super::host::{Host, Notes};
use super::pace::Pace;
use super::types::{Entry, Group, LogId, State, Types, Vote};
use crate::base::Seq;
use crate::base::limits::MIB;

/// About what one request to a follower carries.
const REQUEST_BYTES: usize = 2 * MIB;

#[derive(Serialize, Deserialize)]
pub enum Note {
    Entry(Entry),
    /// Drops the entries from this index on.
    Truncate(u64),
    Base(Box<Base>),
}

/// All but the entries. The latest one counts.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Base {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    /// The core's log has all that this has applied, before the note.
    pub snapshot: Option<State>,
    /// The end of the log that this node had when it left the group. It votes for nobody who has less, or those who
    /// have left could elect a member that has slept through their leaving.
    pub forgotten: Option<LogId>,
}

#[derive(Default)]
pub struct Ledger {
    pub base: Base,
    /// Each with the sequence and the size of its note.
    entries: VecDeque<(Entry, Seq, usize)>,
    pub bytes: usize,
    pub next_seq: Seq,
    pub pace: Pace,
}

impl Ledger {
    pub fn replay(&mut self, note: Note, seq: Seq, bytes: usize) {
        match note {
            Note::Entry(entry) => {
                self.entries.push_back((entry, seq, bytes));
                self.bytes += bytes;
            }
            Note::Truncate(from) => {
                while let Some((.., bytes)) = self.entries.pop_back_if(|(entry, ..)| entry.log_id.index >= from) {
                    self.bytes -= bytes;
                }
            }
            Note::Base(base) => {
                let purged = base.purged.map(|last| last.index);
                while let Some((.., bytes)) =
                    self.entries.pop_front_if(|(entry, ..)| Some(entry.log_id.index) <= purged)
                {
                    self.bytes -= bytes;
                }
                self.base = *base;
            }
        }
    }

    fn last_log_id(&self) -> Option<LogId> {
        self.entries.back().map(|(entry, ..)| entry.log_id).or(self.base.purged)
    }

    /// The index of the newest entry that, with those after it, takes more than `bytes`.
    pub fn index_beyond(&self, bytes: usize) -> Option<u64> {
        let mut total = 0;
        let mut older = self.entries.iter().rev().skip_while(|(.., more)| {
            total += more;
            total <= bytes
        });
        older.next().map(|(entry, ..)| entry.log_id.index)
    }

    fn within(&self, indexes: impl RangeBounds<u64>) -> impl Iterator<Item = &(Entry, Seq, usize)> {
        let is_before = |(entry, ..): &(Entry, Seq, usize)| {
            !(indexes.start_bound(), Bound::Unbounded).contains(&entry.log_id.index)
        };
        let start = self.entries.partition_point(is_before);
        self.entries.range(start..).take_while(move |(entry, ..)| indexes.contains(&entry.log_id.index))
    }
}

#[derive(Clone)]
pub struct Log {
    pub group: Group,
    pub host: Rc<Host>,
    pub ledger: Rc<RefCell<Ledger>>,
}

impl Log {
    fn write(&self, notes: impl IntoIterator<Item = Note>, ticket: Option<u64>) {
        let (mut ledger, mut written, mut keep_from) = (self.ledger.borrow_mut(), Notes::default(), None);
        for note in notes {
            let (bytes, seq, is_base) = (written.push(&note), ledger.next_seq, matches!(note, Note::Base(_)));
            ledger.next_seq += 1;
            ledger.replay(note, seq, bytes);
            if is_base {
                keep_from = Some(ledger.entries.front().map_or(seq, |(_, seq, _)| *seq));
            }
        }
        self.host.keep(self.group.book(), written, keep_from, ticket);
    }

    /// Changes the base, and gives a future that ends when that is synced.
    pub fn rebase(&self, change: impl FnOnce(&mut Base)) -> impl Future<Output = ()> + 'static {
        let (mut base, (ticket, synced)) = (self.ledger.borrow().base.clone(), self.host.awaited_ticket());
        change(&mut base);
        self.write([Note::Base(base.into())], ticket);
        synced
    }

    /// Forgets everything but what it has promised, in one step.
    pub fn wipe(&self) {
        let (last, Base { vote, forgotten, .. }) =
            (self.ledger.borrow().last_log_id(), self.ledger.borrow().base.clone());
        self.write(
            [Note::Truncate(0), Note::Base(Base { vote, forgotten: forgotten.max(last), ..Base::default() }.into())],
            None,
        );
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug>(&mut self, indexes: R) -> io::Result<Vec<Entry>> {
        Ok(self.ledger.borrow().within(indexes).map(|(entry, ..)| entry.clone()).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let (ledger, mut total) = (self.ledger.borrow(), 0);
        let fitting = ledger.within(start..end).take_while(|(.., bytes)| {
            total += bytes;
            total - bytes < REQUEST_BYTES
        });
        Ok(fitting.map(|(entry, ..)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.ledger.borrow().base.vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let ledger = self.ledger.borrow();
        Ok(LogState { last_purged_log_id: ledger.base.purged, last_log_id: ledger.last_log_id() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.ledger.borrow_mut().pace.saving_vote();
        self.rebase(|base| base.vote = Some(*vote)).await;
        self.ledger.borrow_mut().pace.saved_vote(vote.committed);
        Ok(())
    }

    async fn append<I: IntoIterator<Item = Entry>>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()> {
        self.write(entries.into_iter().map(Note::Entry), self.host.ticket(|| flushed.io_completed(Ok(()))));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.write([Note::Truncate(last.map_or(0, |last| last.index + 1))], None);
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        drop(self.rebase(|base| base.purged = Some(last)));
        Ok(())
    }
}

#[cfg(test)]
mod tests;
