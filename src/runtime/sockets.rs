//! The sockets of one core. They share its buffers, and each gets one read and one write a turn.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::Tls;
use super::cores::Place;
use super::socket::{self, Socket};
use super::tls::Session;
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
    Listed,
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
    input: Box<[u8]>,
    scratch: Vec<u8>,
    tokens: Vec<usize>,
    stirred: Vec<ConnectionId>,
}

impl Peer {
    fn list(&mut self, readable: &mut VecDeque<usize>) {
        if std::mem::replace(&mut self.reading, Reading::Listed) != Reading::Listed {
            readable.push_back(self.id.index as usize);
        }
    }

    fn read(&mut self, buffer: &mut [u8], plain: &mut Vec<u8>, shard: &mut Shard) -> io::Result<usize> {
        let count = self.socket.receive(buffer)?;
        let mut bytes = &buffer[..count];
        if let Some(tls) = &mut self.tls {
            plain.clear();
            // The flush sends the alert that says what went wrong.
            tls.decrypt(bytes, plain).inspect_err(|_| drop(tls.flush(&mut self.socket)))?;
            tls.take_description().into_iter().for_each(|session| shard.secure(self.id, session));
            bytes = plain;
        }
        if !bytes.is_empty() {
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
        let (peers, readable, writable, scratch, tokens, stirred) = Default::default();
        Self { peers, readable, writable, input: vec![0; READ_BYTES].into(), scratch, tokens, stirred }
    }

    pub fn add(&mut self, Arrival { descriptor, endpoints, tls, vouched, place }: Arrival, shard: &mut Shard) {
        let Ok(tls) = tls.map(|settings| Session::new(settings).map(Box::new)).transpose() else { return };
        let id = shard.accept(endpoints, vouched);
        let index = id.index as usize;
        let socket = Socket::new(descriptor, index);
        self.peers.resize_with(self.peers.len().max(index + 1), || None);
        let peer = Peer { id, socket, tls, reading: Reading::Armed, is_full: false, is_shut: false, _place: place };
        self.peers[index].insert(peer).list(&mut self.readable);
    }

    pub fn has_input(&self) -> bool {
        !self.readable.is_empty() || socket::any_woken()
    }

    pub fn read(&mut self, shard: &mut Shard) {
        socket::take_woken(&mut self.tokens);
        for token in self.tokens.drain(..) {
            let Some(peer) = &mut self.peers[token] else { continue };
            self.writable.extend(std::mem::take(&mut peer.is_full).then_some(peer.id));
            peer.list(&mut self.readable);
        }
        let mut spent_bytes = 0;
        for _ in 0..self.readable.len() {
            let Some(index) = self.readable.pop_front_if(|_| spent_bytes < TURN_BYTES) else { break };
            let Some(peer) = self.peers[index].as_mut().filter(|it| it.reading == Reading::Listed) else { continue };
            let buffer = &mut self.input[..shard.read_allowance(peer.id).min(READ_BYTES)];
            peer.reading = if buffer.is_empty() { Reading::Paused } else { Reading::Armed };
            match peer.read(buffer, &mut self.scratch, shard) {
                Ok(count) => {
                    spent_bytes += count + CALL_BYTES;
                    self.writable.extend(peer.tls.as_ref().map(|_| peer.id));
                    if count == buffer.len() && count > 0 {
                        peer.list(&mut self.readable);
                    }
                }
                Err(error) => self.remove(index, &error, shard),
            }
        }
    }

    pub fn write(&mut self, shard: &mut Shard) {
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
                peer.list(&mut self.readable);
            }
            match (!peer.is_full).then(|| peer.write(&mut self.scratch, shard)) {
                Some(Ok(all_taken)) => peer.is_full = !all_taken,
                Some(Err(error)) => self.remove(index, &error, shard),
                None => {}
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
