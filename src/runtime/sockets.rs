//! The sockets of one core. They share its buffers, and each gets one read and one write a turn.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use smallvec::SmallVec;

use super::cores::Place;
use super::recent::Recent;
use super::socket::{self, Socket};
use super::tls::Session;
use super::{Clock, Tls};
use crate::base::ConnectionId;
use crate::base::limits::KIB;
use crate::shard::Shard;
use crate::stats::Endpoints;
use crate::topology::Identity;

const READ_BYTES: usize = 128 * KIB;
/// A turn reads no further socket after this much.
const TURN_BYTES: usize = 256 * KIB;
/// What a read counts for besides its bytes.
const CALL_BYTES: usize = 2 * KIB;

/// A new connection on its way to its core.
pub struct Arrival {
    pub descriptor: OwnedFd,
    pub endpoints: Endpoints,
    pub tls: Option<Arc<Tls>>,
    pub vouched: Option<Identity>,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    Armed,
    /// The reactor has woken it.
    Woken,
    /// It has input, or may have, that the reactor has not reported.
    Early,
    /// There may be input, which its connection does not want now.
    Paused,
}

struct Peer {
    id: ConnectionId,
    socket: Socket,
    tls: Option<Box<Session>>,
    reading: Reading,
    /// The socket is armed for writing.
    is_full: bool,
    is_shut: bool,
    _place: Place,
}

pub struct Sockets {
    /// At the indexes of their connections.
    peers: Vec<Option<Peer>>,
    readable: VecDeque<usize>,
    /// Those that may have something to write although their connection has not stirred.
    writable: Vec<ConnectionId>,
    recent: Recent,
    input: Box<[u8]>,
    scratch: Vec<u8>,
    tokens: Vec<usize>,
    stirred: Vec<ConnectionId>,
}

impl Peer {
    fn is_listed(&self) -> bool {
        matches!(self.reading, Reading::Woken | Reading::Early)
    }

    fn list(&mut self, why: Reading, readable: &mut VecDeque<usize>) {
        if !self.is_listed() {
            self.reading = why;
            readable.push_back(self.id.index as usize);
        }
    }

    fn read(&mut self, buffer: &mut [u8], plain: &mut Vec<u8>, shard: &mut Shard, clock: Clock) -> io::Result<usize> {
        let then = if buffer.is_empty() { Reading::Paused } else { Reading::Armed };
        let count = self.socket.receive(buffer, std::mem::replace(&mut self.reading, then) == Reading::Early)?;
        let mut bytes = &buffer[..count];
        if let Some(tls) = &mut self.tls {
            plain.clear();
            // The flush sends the alert that says what went wrong.
            tls.decrypt(bytes, plain).inspect_err(|_| drop(tls.flush(&mut self.socket)))?;
            tls.take_description().into_iter().for_each(|session| shard.secure(self.id, session));
            bytes = plain;
        }
        if !bytes.is_empty() {
            // A delay counts from here, and these bytes may have been sent after the turn began.
            shard.set_time(clock.now_us());
            shard.receive(self.id, bytes);
        }
        Ok(count)
    }

    /// Says whether the socket has taken all that it was offered.
    fn write(&mut self, scratch: &mut Vec<u8>, shard: &mut Shard) -> io::Result<bool> {
        let Self { id, socket, tls, .. } = self;
        let has_output = shard.connection(*id).is_some_and(|connection| connection.has_output());
        let all_taken = match tls {
            None => !has_output || shard.write(*id, scratch, |slices| socket.send(slices))?,
            Some(tls) => {
                tls.flush(socket)?
                    && (!has_output || shard.write(*id, scratch, |it| tls.encrypt(it))? && tls.flush(socket)?)
            }
        };
        let is_over = shard.connection(*id).is_some_and(|connection| connection.is_over());
        if all_taken && is_over && !std::mem::replace(&mut self.is_shut, true) {
            if let Some(tls) = tls {
                tls.close();
                tls.flush(socket)?;
            }
            socket.stop_sending();
        }
        Ok(all_taken)
    }
}

impl Sockets {
    pub fn new() -> Self {
        let (peers, readable, writable, recent, scratch, tokens, stirred) = Default::default();
        Self { peers, readable, writable, recent, input: vec![0; READ_BYTES].into(), scratch, tokens, stirred }
    }

    pub fn add(&mut self, Arrival { descriptor, endpoints, tls, vouched, place }: Arrival, shard: &mut Shard) {
        let Ok(tls) = tls.map(|settings| Session::new(settings).map(Box::new)).transpose() else { return };
        let id = shard.accept(endpoints, vouched);
        let index = id.index as usize;
        let socket = Socket::new(descriptor, index);
        self.peers.resize_with(self.peers.len().max(index + 1), || None);
        let peer = Peer { id, socket, tls, reading: Reading::Armed, is_full: false, is_shut: false, _place: place };
        self.peers[index].insert(peer).list(Reading::Early, &mut self.readable);
    }

    pub fn has_input(&self) -> bool {
        !self.readable.is_empty() || socket::any_woken()
    }

    /// Waits briefly for the sockets that have been talking, and for `bell`. It says whether any of them has input, and
    /// whether the bell has. `None` means that too many are talking.
    pub fn linger(&mut self, bell: BorrowedFd<'_>, timeout: Duration, now_us: u64) -> Option<(bool, bool)> {
        let peers = self.recent.indexes(now_us)?.filter_map(|index| self.peers[index].as_ref());
        let (mut indexes, mut waits) = (SmallVec::<_, 8>::new(), SmallVec::<_, 9>::new());
        for peer in peers.filter(|peer| peer.reading == Reading::Armed || peer.is_full) {
            let mut wanted = PollFlags::empty();
            wanted.set(PollFlags::IN, peer.reading == Reading::Armed);
            wanted.set(PollFlags::OUT, peer.is_full);
            indexes.push(peer.id.index as usize);
            waits.push(PollFd::from_borrowed_fd(peer.socket.descriptor(), wanted));
        }
        waits.push(PollFd::from_borrowed_fd(bell, PollFlags::IN));
        rustix::event::poll(&mut waits, Some(&timeout.try_into().ok()?)).ok()?;
        let mut found: SmallVec<_, 9> = waits.into_iter().map(|wait| wait.revents()).collect();
        let has_rung = found.pop().is_some_and(|events| !events.is_empty());
        for (index, events) in indexes.into_iter().zip(&found).filter(|(_, events)| !events.is_empty()) {
            let peer = self.peers[index].as_mut()?;
            if *events != PollFlags::IN {
                self.writable.extend(std::mem::take(&mut peer.is_full).then_some(peer.id));
            }
            if *events != PollFlags::OUT {
                peer.list(Reading::Early, &mut self.readable);
            }
        }
        Some((found.iter().any(|events| !events.is_empty()), has_rung))
    }

    /// Says whether anything came.
    pub fn read(&mut self, shard: &mut Shard, clock: Clock, now_us: u64) -> bool {
        socket::take_woken(&mut self.tokens);
        for token in self.tokens.drain(..) {
            let Some(peer) = &mut self.peers[token] else { continue };
            self.writable.extend(std::mem::take(&mut peer.is_full).then_some(peer.id));
            peer.list(Reading::Woken, &mut self.readable);
        }
        let mut spent_bytes = 0;
        for _ in 0..self.readable.len() {
            let Some(index) = self.readable.pop_front_if(|_| spent_bytes < TURN_BYTES) else { break };
            let Some(peer) = self.peers[index].as_mut().filter(|it| it.is_listed()) else { continue };
            let buffer = &mut self.input[..shard.read_allowance(peer.id).min(READ_BYTES)];
            match peer.read(buffer, &mut self.scratch, shard, clock) {
                Ok(count) => {
                    spent_bytes += count + CALL_BYTES;
                    if count > 0 {
                        self.recent.note(index, now_us);
                    }
                    self.writable.extend(peer.tls.as_ref().map(|_| peer.id));
                    if count == buffer.len() && count > 0 {
                        peer.list(Reading::Early, &mut self.readable);
                    }
                }
                Err(error) => self.remove(index, &error, shard),
            }
        }
        spent_bytes > 0
    }

    pub fn write(&mut self, shard: &mut Shard, now_us: u64) {
        let mut stirred = std::mem::take(&mut self.stirred);
        shard.take_stirred(&mut stirred);
        stirred.append(&mut self.writable);
        for id in stirred.drain(..) {
            let index = id.index as usize;
            let Some(peer) = self.peers[index].as_mut().filter(|peer| peer.id == id) else { continue };
            let Some(connection) = shard.connection(id) else {
                self.peers[index] = None;
                continue;
            };
            if peer.reading == Reading::Paused && connection.wants_input() {
                peer.list(Reading::Early, &mut self.readable);
            }
            match (!peer.is_full).then(|| peer.write(&mut self.scratch, shard)) {
                Some(Ok(false)) => {
                    peer.is_full = true;
                    self.recent.note(index, now_us);
                }
                Some(Err(error)) => self.remove(index, &error, shard),
                Some(Ok(true)) | None => {}
            }
        }
        self.stirred = stirred;
    }

    fn remove(&mut self, index: usize, cause: &io::Error, shard: &mut Shard) {
        if cause.kind() == io::ErrorKind::InvalidData {
            tracing::info!("a TLS connection has failed: {cause}");
        }
        self.peers[index].take().into_iter().for_each(|peer| shard.disconnect(peer.id));
    }
}
