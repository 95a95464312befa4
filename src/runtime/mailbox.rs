//! The rings between cores, one for each direction of each pair, and the bell that wakes a sleeping core.

use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use rtrb::{Consumer, Producer, RingBuffer};

use crate::base::CoreId;
use crate::mail::Mail;

/// An item is all the mail of one turn, and a sender keeps what does not fit, so a ring can be short.
const RING_ITEMS: usize = 32;

/// It has cache lines of its own, which are written only around a sleep.
#[derive(Default)]
#[repr(align(128))]
pub struct Bell {
    asleep: AtomicBool,
    waker: OnceLock<Waker>,
}

impl Bell {
    /// Call it after leaving something for the core.
    pub fn ring(&self) {
        fence(Ordering::SeqCst);
        if self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::AcqRel) {
            self.waker.get().into_iter().for_each(Waker::wake_by_ref);
        }
    }

    /// The core must look at its inputs once more after this. Whatever it misses then will ring.
    pub(super) fn announce_sleep(&self, waker: &Waker) {
        self.waker.get_or_init(|| waker.clone());
        self.asleep.store(true, Ordering::Release);
        fence(Ordering::SeqCst);
    }

    pub(super) fn wake_up(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }
}

/// One core's ends of the rings to and from another.
pub struct Mailbox {
    pub peer: CoreId,
    outgoing: Producer<Vec<Mail>>,
    incoming: Consumer<Vec<Mail>>,
    bell: Arc<Bell>,
}

impl Mailbox {
    /// For each core, its mailboxes.
    pub fn mesh(bells: &[Arc<Bell>]) -> Vec<Vec<Self>> {
        let mut mesh: Vec<Vec<Self>> = bells.iter().map(|_| Vec::new()).collect();
        for (a, b) in CoreId::all(bells.len()).flat_map(|a| CoreId::all(a.index()).map(move |b| (a, b))) {
            let ((to_b, from_a), (to_a, from_b)) = (RingBuffer::new(RING_ITEMS), RingBuffer::new(RING_ITEMS));
            mesh[a.index()].push(Self { peer: b, outgoing: to_b, incoming: from_b, bell: bells[b.index()].clone() });
            mesh[b.index()].push(Self { peer: a, outgoing: to_a, incoming: from_a, bell: bells[a.index()].clone() });
        }
        mesh
    }

    /// Empties the tray unless the ring is full, and says whether it is empty now.
    pub fn send(&mut self, tray: &mut Vec<Mail>) -> bool {
        if !tray.is_empty() && !self.outgoing.is_full() {
            let next = Vec::with_capacity(tray.len().min(64));
            self.outgoing.push(std::mem::replace(tray, next)).expect("the ring has room");
            self.bell.ring();
        }
        tray.is_empty()
    }

    /// What has arrived so far.
    pub fn receive(&mut self) -> impl Iterator<Item = Vec<Mail>> {
        (0..self.incoming.slots()).map_while(|_| self.incoming.pop().ok())
    }

    pub fn has_mail(&self) -> bool {
        !self.incoming.is_empty()
    }
}
