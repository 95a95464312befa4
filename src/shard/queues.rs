//! The queues of one core, and which of them has something to do.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use crate::base::{Hasher, Map, QueueId, Time};
use crate::mail::Command;
use crate::queue::{Context, Next, Queue, Role};
use crate::topology::QueueDef;

struct Entry {
    queue: Queue,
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
}

impl Queues {
    pub fn new(hasher: Hasher) -> Self {
        Self { entries: Map::with_hasher(hasher), runnable: VecDeque::new(), cold: Vec::new(), timers: BTreeSet::new() }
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
        let entry = self.entries.get_mut(&id)?;
        if !std::mem::replace(&mut entry.runnable, true) {
            self.runnable.push_back(id);
        }
        Some(&mut entry.queue)
    }

    /// Opens a queue, if this core owns it.
    pub fn open(&mut self, def: Arc<QueueDef>, role: Role, cx: &mut Context) {
        let id = def.id;
        if id.core(cx.desk.cores) == cx.desk.core {
            let options = cx.desk.topology.queue_options(&def);
            let queue = Queue::open(def, role, options, cx);
            self.entries.insert(id, Box::new(Entry { queue, runnable: false, cold: false, due: Time::NEVER }));
            self.stir(id);
        }
    }

    pub fn close(&mut self, id: QueueId, cx: &mut Context) {
        if let Some(entry) = self.entries.remove(&id) {
            self.timers.remove(&(entry.due, id));
            entry.queue.close(cx);
        }
    }

    /// Puts in force what the policies say now.
    pub fn reconfigure(&mut self, cx: &mut Context) {
        let fresh = self.iter().map(|queue| (queue, cx.desk.topology.queue_options(queue.def())));
        let changed = fresh.filter(|(queue, options)| queue.options() != options);
        for (id, options) in changed.map(|(queue, options)| (queue.def().id, options)).collect::<Vec<_>>() {
            if let Some(queue) = self.stir(id) {
                queue.reconfigure(options, cx);
            }
        }
    }

    #[inline]
    pub fn command(&mut self, id: QueueId, command: Command, cx: &mut Context) {
        if let Some(queue) = self.stir(id) {
            queue.handle(command, cx);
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
            let next = entry.queue.run(cx);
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
