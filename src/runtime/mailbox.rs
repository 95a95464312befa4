//! The rings between cores, one for each direction of each pair, and the bell that wakes a sleeping core.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU8, Ordering, fence};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use rtrb::{Consumer, Producer, RingBuffer};
use rustix::event::{EventfdFlags, eventfd};

use crate::base::CoreId;
use crate::mail::Mail;

/// An item is all the mail of one turn, and a sender keeps what does not fit, so a ring can be short.
const RING_ITEMS: usize = 32;

const AWAKE: u8 = 0;
/// The core waits on the bell's descriptor.
const LINGERING: u8 = 1;
/// The core waits in its reactor.
const ASLEEP: u8 = 2;

/// It has cache lines of its own, which are written only around a wait.
#[repr(align(128))]
pub struct Bell {
    state: AtomicU8,
    waker: OnceLock<Waker>,
    descriptor: OwnedFd,
}

impl Bell {
    pub fn new() -> io::Result<Arc<Self>> {
        let descriptor = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { state: AWAKE.into(), waker: OnceLock::new(), descriptor }.into())
    }

    /// Call it after leaving something for the core.
    pub fn ring(&self) {
        fence(Ordering::SeqCst);
        if self.state.load(Ordering::Relaxed) != AWAKE {
            match self.state.swap(AWAKE, Ordering::AcqRel) {
                LINGERING => _ = rustix::io::write(&self.descriptor, &1u64.to_ne_bytes()),
                ASLEEP => self.waker.get().into_iter().for_each(Waker::wake_by_ref),
                _ => {}
            }
        }
    }

    /// The core must look at its inputs once more after this. Whatever it misses then will ring.
    fn announce(&self, state: u8) {
        self.state.store(state, Ordering::Release);
        fence(Ordering::SeqCst);
    }

    pub(super) fn announce_sleep(&self, waker: &Waker) {
        self.waker.get_or_init(|| waker.clone());
        self.announce(ASLEEP);
    }

    pub(super) fn announce_lingering(&self) {
        self.announce(LINGERING);
    }

    /// Ringing a core that lingers makes this readable, until [`mute`](Self::mute).
    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }

    pub(super) fn mute(&self) {
        rustix::io::read(&self.descriptor, &mut [0; 8]).ok();
    }

    pub(super) fn wake_up(&self) {
        self.state.store(AWAKE, Ordering::Relaxed);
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
