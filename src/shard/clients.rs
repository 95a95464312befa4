//! The connections of one core, and what the host does with their sockets.

use std::io::{self, IoSlice};

use slab::Slab;

use super::Shard;
use super::admission::{Admission, Claim, SMALL_BYTES};
use crate::base::{ChannelId, ConnectionId};
use crate::connection::{Alarm, Connection};
use crate::mail::{Desk, Event};
use crate::stats::{Endpoints, TlsSession};
use crate::topology::Identity;
use crate::wire::{Code, Error};

struct Client {
    connection: Connection,
    claim: Claim,
    /// Whether it is in `stirred`.
    stirred: bool,
}

pub struct Clients {
    clients: Slab<Client>,
    serial: u32,
    /// Those that may have output, may want input again, or are gone. One can be here twice.
    stirred: Vec<ConnectionId>,
    admission: Admission,
    alarm: Alarm,
}

impl Clients {
    pub fn new(unfinished_bytes: usize) -> Self {
        let admission = Admission::new(unfinished_bytes);
        Self { clients: Slab::new(), serial: 0, stirred: Vec::new(), admission, alarm: None }
    }

    pub fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.clients.get(id.index as usize).map(|client| &client.connection).filter(|it| it.id() == id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.clients.iter().map(|(_, client)| &client.connection)
    }

    pub fn has_stirred(&self) -> bool {
        !self.stirred.is_empty()
    }

    /// Changes a connection, if it is still there. The host then looks at it.
    #[inline]
    pub fn with<T>(&mut self, id: ConnectionId, change: impl FnOnce(&mut Connection) -> T) -> Option<T> {
        let client = self.clients.get_mut(id.index as usize).filter(|it| it.connection.id() == id)?;
        let outcome = change(&mut client.connection);
        if !std::mem::replace(&mut client.stirred, true) {
            self.stirred.push(id);
        }
        self.admission.update(id, &mut client.claim, client.connection.unfinished_bytes(), &mut self.stirred);
        Some(outcome)
    }

    pub fn with_all(&mut self, mut change: impl FnMut(&mut Connection)) {
        for id in self.iter().map(Connection::id).collect::<Vec<_>>() {
            self.with(id, &mut change);
        }
    }

    #[inline]
    pub fn handle_event(&mut self, channel: ChannelId, event: Event, desk: &mut Desk) {
        if self.get(channel.connection).is_some() {
            self.with(channel.connection, |connection| connection.handle_event(channel, event, desk));
        } else {
            desk.outbox.bounce(channel, &event);
        }
    }

    pub fn set_alarm(&mut self, alarm: Alarm, desk: &mut Desk) {
        if std::mem::replace(&mut self.alarm, alarm) != alarm {
            self.with_all(|connection| connection.set_alarm(alarm, desk));
        }
    }

    #[inline]
    pub fn end_silences(&mut self, desk: &mut Desk) {
        while let Some((_, id)) = desk.silences.pop_front_if(|(until, _)| *until <= desk.now) {
            self.with(id, Connection::end_silence);
        }
    }

    pub fn tick(&mut self, desk: &mut Desk) {
        let mut changed = Vec::new();
        for (_, Client { connection, claim, .. }) in &mut self.clients {
            let (id, had_output) = (connection.id(), connection.has_output());
            let is_hog = self.admission.is_hog(id, claim, connection.last_received(), desk.now);
            if is_hog && connection.wants_input() {
                connection.close(&Code::ResourceError.because("memory is short, and a message stays half sent"), desk);
            }
            let is_alive = connection.tick(connection.wants_input() && !claim.waits(), desk);
            if is_hog || !is_alive || connection.has_output() != had_output {
                changed.push((id, is_alive));
            }
        }
        for (id, is_alive) in changed {
            self.with(id, |_| {});
            if !is_alive {
                self.remove(id, desk);
            }
        }
    }

    pub fn drop_slow_readers(&mut self, desk: &mut Desk) {
        let slow =
            self.admission.slow_readers(self.clients.iter().map(|(_, it)| (&it.connection, &it.claim)), desk.now);
        for (id, peer) in slow.into_iter().map(|it| (it.id(), it.peer())).collect::<Vec<_>>() {
            tracing::warn!(
                "dropping the connection from {peer}: memory is short, and it does not read what it is sent"
            );
            self.remove(id, desk);
        }
    }

    fn remove(&mut self, id: ConnectionId, desk: &mut Desk) {
        if self.with(id, |connection| connection.abandon(desk)).is_some() {
            let mut client = self.clients.remove(id.index as usize);
            self.admission.update(id, &mut client.claim, 0, &mut self.stirred);
        }
    }
}

impl Shard {
    /// Adds a connection. With `vouched`, its client needs no password.
    pub fn accept(&mut self, endpoints: Endpoints, vouched: Option<Identity>) -> ConnectionId {
        let (clients, desk) = (&mut self.clients, &self.cx.desk);
        let place = clients.clients.vacant_entry();
        clients.serial = clients.serial.wrapping_add(1);
        let id =
            ConnectionId { origin: desk.node.0, core: desk.core, index: place.key() as u32, serial: clients.serial };
        let connection = Connection::new(id, endpoints, vouched, clients.alarm, desk.now);
        place.insert(Client { connection, claim: Claim::default(), stirred: false });
        id
    }

    /// `None` means that the socket must be dropped.
    pub fn connection(&self, id: ConnectionId) -> Option<&Connection> {
        self.clients.get(id)
    }

    /// Moves the connections that the host must look at into `ids`, which is empty.
    pub fn take_stirred(&mut self, ids: &mut Vec<ConnectionId>) {
        std::mem::swap(ids, &mut self.clients.stirred);
        for id in ids {
            self.clients.clients.get_mut(id.index as usize).into_iter().for_each(|client| client.stirred = false);
        }
    }

    /// How much may be read from a socket that has something. After 0, wait until the connection is stirred.
    pub fn read_allowance(&mut self, id: ConnectionId) -> usize {
        let Clients { clients, admission, alarm, .. } = &mut self.clients;
        let client = clients.get_mut(id.index as usize).filter(|it| it.connection.id() == id);
        let Some(client) = client.filter(|it| it.connection.wants_input()) else { return 0 };
        // What follows a blocked publish has to be kept.
        admission.allowance(id, &mut client.claim).min(alarm.map_or(usize::MAX, |_| SMALL_BYTES))
    }

    pub fn receive(&mut self, id: ConnectionId, bytes: &[u8]) {
        self.clients.with(id, |connection| connection.receive(bytes, &mut self.cx.desk));
    }

    /// Offers some of a connection's output to `send`, and says whether all of that was taken. `scratch` is any buffer.
    pub fn write(
        &mut self,
        id: ConnectionId,
        scratch: &mut Vec<u8>,
        send: impl FnOnce(&[IoSlice<'_>]) -> io::Result<usize>,
    ) -> io::Result<bool> {
        let client = self.clients.clients.get_mut(id.index as usize).filter(|it| it.connection.id() == id);
        let Client { connection, claim, .. } = client.ok_or(io::ErrorKind::NotConnected)?;
        let was_paused = !connection.wants_input();
        let all_taken = connection.write(scratch, &mut self.cx.desk, send)?;
        claim.wrote(all_taken, self.cx.desk.now);
        if (all_taken && connection.has_output()) || (was_paused && connection.wants_input()) {
            self.clients.with(id, |_| {});
        }
        Ok(all_taken)
    }

    /// The socket is gone.
    pub fn disconnect(&mut self, id: ConnectionId) {
        self.clients.remove(id, &mut self.cx.desk);
    }

    /// The TLS handshake is over. This comes before the first bytes.
    pub fn secure(&mut self, id: ConnectionId, session: TlsSession) {
        self.clients.with(id, |connection| connection.secure(session));
    }

    /// Answers a [`Notice::CheckPassword`](crate::mail::Notice::CheckPassword).
    pub fn password_checked(&mut self, id: ConnectionId, is_right: bool) {
        self.clients.with(id, |connection| connection.password_checked(is_right, &mut self.cx.desk));
    }

    pub fn close_connection(&mut self, id: ConnectionId, error: &Error) {
        self.clients.with(id, |connection| connection.close(error, &mut self.cx.desk));
    }

    pub fn close_connections(&mut self, error: &Error) {
        self.clients.with_all(|connection| connection.close(error, &mut self.cx.desk));
    }
}
