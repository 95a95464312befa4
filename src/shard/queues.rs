//! The queues of one core, and which of them has something to do.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use crate::base::{Hasher, Map, QueueId, Slot, Time};
use crate::mail::Command;
use crate::queue::{Context, Next, Queue, Role};
use crate::topology::{Home, QueueDef};

struct Entry {
    queue: Queue,
    /// The group that replicates it.
    group: Option<Slot>,
    /// Whether it is in `runnable`, and in `cold`.
    runnable: bool,
    cold: bool,
    /// Its time in `timers`, which may be earlier than it needs.
    due: Time,
}

pub struct Queues {
    entries: Map<QueueId, Box<Entry>>,
    runnable: VecDeque<QueueId>,
    cold: Vec<QueueId>,
    timers: BTreeSet<(Time, QueueId)>,
    /// Those that have moved their messages to a replicated queue, each with that queue.
    left: BTreeMap<QueueId, QueueId>,
}

impl Queues {
    pub fn new(hasher: Hasher) -> Self {
        let (runnable, cold, timers, left) = Default::default();
        Self { entries: Map::with_hasher(hasher), runnable, cold, timers, left }
    }

    pub fn get(&self, id: QueueId) -> Option<&Queue> {
        self.entries.get(&id).map(|entry| &entry.queue)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Queue> {
        self.entries.values().map(|entry| &entry.queue)
    }

    /// A queue to change. It runs before the core sleeps again.
    #[inline]
    pub fn stir(&mut self, id: QueueId) -> Option<&mut Queue> {
        self.entry(id).map(|entry| &mut entry.queue)
    }

    #[inline]
    fn entry(&mut self, id: QueueId) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(&id)?;
        if !std::mem::replace(&mut entry.runnable, true) {
            self.runnable.push_back(id);
        }
        Some(entry)
    }

    /// Changes a queue, if it is there.
    #[inline]
    pub fn with<T>(
        &mut self,
        id: QueueId,
        cx: &mut Context,
        change: impl FnOnce(&mut Queue, &mut Context) -> T,
    ) -> Option<T> {
        let entry = self.entry(id)?;
        Some(cx.for_group(entry.group, |cx| change(&mut entry.queue, cx)))
    }

    pub fn open(&mut self, def: Arc<QueueDef>, role: Role, cx: &mut Context) {
        let (id, options) = (def.id, cx.desk.topology.queue_options(&def));
        let group = (cx.desk.topology.home(id) == Some(Home::Group)).then(|| id.slot());
        cx.store.set_drafting(id, group.is_some());
        let queue = cx.for_group(group, |cx| Queue::open(def, role, options, cx));
        self.entries.insert(id, Box::new(Entry { queue, group, runnable: false, cold: false, due: Time::NEVER }));
        self.stir(id);
    }

    fn remove(&mut self, id: QueueId) -> Option<Box<Entry>> {
        self.entries.remove(&id).inspect(|entry| _ = self.timers.remove(&(entry.due, id)))
    }

    /// Ends a queue, and leaves its messages in the store.
    pub fn dismiss(&mut self, id: QueueId, cx: &mut Context) {
        if let Some(entry) = self.remove(id) {
            cx.for_group(entry.group, |cx| entry.queue.close(cx));
        }
    }

    pub fn close(&mut self, id: QueueId, cx: &mut Context) {
        self.dismiss(id, cx);
        cx.store.remove_queue(id);
    }

    /// Drops the queues of a group that this core leads no more, without a word.
    pub fn drop_group(&mut self, slot: Slot, cx: &mut Context) {
        let own = self.entries.iter().filter(|(_, entry)| entry.group == Some(slot));
        for id in own.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.remove(id);
            cx.store.set_drafting(id, false);
        }
    }

    pub fn note_left(&mut self, id: QueueId, heir: QueueId) {
        self.left.insert(id, heir);
    }

    /// The queue that takes what still comes for one that has passed all its messages on.
    pub fn successor(&self, id: QueueId) -> Option<QueueId> {
        self.get(id).map_or_else(|| self.left.get(&id).copied(), Queue::successor)
    }

    /// Puts in force what the policies say now.
    pub fn reconfigure(&mut self, cx: &mut Context) {
        let fresh = self.iter().map(|queue| (queue, cx.desk.topology.queue_options(queue.def())));
        let changed = fresh.filter(|(queue, options)| queue.options() != options && !queue.def().name.is_empty());
        for (id, options) in changed.map(|(queue, options)| (queue.def().id, options)).collect::<Vec<_>>() {
            self.with(id, cx, |queue, cx| queue.reconfigure(options, cx));
        }
    }

    #[inline]
    pub fn command(&mut self, id: QueueId, command: Command, cx: &mut Context) {
        if let Some(entry) = self.entry(id) {
            cx.for_group(entry.group, |cx| entry.queue.handle(command, cx));
        } else if let Some((channel, event)) = command.answer_when_gone() {
            cx.desk.outbox.event(channel, event);
        }
    }

    pub fn has_runnable(&self) -> bool {
        !self.runnable.is_empty()
    }

    pub fn next_due(&self) -> Time {
        self.timers.first().map_or(Time::NEVER, |(due, _)| *due)
    }

    pub fn wake_due(&mut self, now: Time) {
        while let Some((_, id)) = (self.next_due() <= now).then(|| self.timers.pop_first()).flatten() {
            self.entries.entry(id).and_modify(|entry| entry.due = Time::NEVER);
            self.stir(id);
        }
    }

    pub fn wake_cold(&mut self) {
        while let Some(id) = self.cold.pop() {
            self.entries.entry(id).and_modify(|entry| entry.cold = false);
            self.stir(id);
        }
    }

    /// Runs each runnable queue once, until the turn is spent, and says whether any ran.
    pub fn run(&mut self, cx: &mut Context) -> bool {
        let count = self.runnable.len();
        for _ in 0..count {
            let Some(id) = self.runnable.pop_front() else { break };
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            let next = cx.for_group(entry.group, |cx| entry.queue.run(cx));
            entry.runnable = next == Next::More;
            match next {
                Next::More => self.runnable.push_back(id),
                Next::Cold if !std::mem::replace(&mut entry.cold, true) => self.cold.push(id),
                Next::Wait(due) if due < entry.due => {
                    self.timers.remove(&(std::mem::replace(&mut entry.due, due), id));
                    self.timers.insert((due, id));
                }
                Next::Cold | Next::Wait(_) => {}
            }
            if cx.is_spent() {
                break;
            }
        }
        count > 0
    }
}
