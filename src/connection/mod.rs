//! One client's connection and its channels: bytes in, mail to queues, mail from queues, bytes out.

mod channel;
mod closing;
mod confirms;
mod consume;
mod content;
mod declare;
mod handshake;
mod input;
mod login;
mod output;
mod prefetch;
mod publish;
mod replies;
mod report;
mod settle;
mod trace;
mod transaction;
mod unacked;

use std::collections::BTreeSet;
use std::io::{self, IoSlice};
use std::net::SocketAddr;

use self::channel::Channel;
use self::input::Input;
use self::login::Login;
use self::output::Output;
use crate::base::limits::{CHANNELS_MAX, FRAME_BYTES_MAX, HANDSHAKE_TIMEOUT_MS, KIB};
use crate::base::{ChannelId, ConnectionId, CoreSet, Name, Time};
use crate::mail::{Desk, Event, Mail};
use crate::stats::{Churn, Endpoints, Meter};
use crate::topology::{Access, Identity, Vhost};
use crate::wire::{Error, Method, frame};

/// A publisher asks whether the queues' cores keep up after this many bytes, and waits for the answer after twice.
const PING_BYTES: usize = 512 * KIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The broker waits for the protocol header, and then for each method of the handshake.
    Greeting,
    Starting,
    /// The password is being checked elsewhere.
    Checking,
    Tuning,
    Opening,
    Open,
    /// The client has asked to close, and what it held is being given back.
    Draining,
    /// The broker has asked to close.
    Closing,
    /// Nothing more is read. The socket closes when the output is written.
    Ended,
}

/// Why publishers are blocked.
pub type Alarm = Option<&'static str>;

/// The part of a connection that its channels use.
struct Link {
    id: ConnectionId,
    access: Access,
    /// Whether the connection and its channels are in the core's counts.
    is_counted: bool,
    /// The connection's name, while the firehose is on.
    traced_as: Option<Name>,
    output: Output,
    frame_max: u32,
    notifies_cancel: bool,
    /// Its exclusive queues, those that it has asked for included.
    exclusive: BTreeSet<Name>,
    /// The channels and consumers that are owed credit once the output is written.
    creditors: Vec<(u16, u32)>,
    /// What was published since the last ping, and where to.
    unpinged_bytes: usize,
    unpinged_cores: CoreSet,
    pongs_due: u32,
}

/// What a channel works with.
struct Cx<'a> {
    desk: &'a mut Desk,
    link: &'a mut Link,
}

impl Cx<'_> {
    fn vhost(&self) -> Result<&Vhost, Error> {
        self.desk.topology.vhost(self.link.access.vhost())
    }

    fn count_churn(&mut self, event: Churn) {
        if self.link.is_counted {
            self.desk.count_churn(event);
        }
    }
}

pub struct Connection {
    link: Link,
    login: Box<Login>,
    phase: Phase,
    input: Input,
    /// In the order of their numbers.
    channels: Vec<Channel>,
    channel_serial: u32,
    channel_max: u16,
    heartbeat_ms: u64,
    /// When the handshake or the closing must be over.
    deadline: Time,
    last_received: Time,
    last_sent: Time,
    alarm: Alarm,
    /// The bytes received, and those sent.
    traffic: Meter<2>,
    /// A publish waits for the alarm to end.
    blocked: bool,
    /// The output waits for the client's next request, or briefly.
    is_silent: bool,
}

impl Connection {
    pub fn new(id: ConnectionId, endpoints: Endpoints, vouched: Option<Identity>, alarm: Alarm, now: Time) -> Self {
        let link = Link {
            id,
            access: Access::none(),
            is_counted: false,
            traced_as: None,
            output: Output::default(),
            frame_max: FRAME_BYTES_MAX,
            notifies_cancel: false,
            exclusive: BTreeSet::new(),
            creditors: Vec::new(),
            unpinged_bytes: 0,
            unpinged_cores: CoreSet::default(),
            pongs_due: 0,
        };
        Self {
            link,
            login: Login::new(endpoints, vouched, now).into(),
            phase: Phase::Greeting,
            input: Input::default(),
            channels: Vec::new(),
            channel_serial: 0,
            channel_max: CHANNELS_MAX,
            heartbeat_ms: 0,
            deadline: now.plus_ms(HANDSHAKE_TIMEOUT_MS),
            last_received: now,
            last_sent: now,
            alarm,
            traffic: Meter::default(),
            blocked: false,
            is_silent: false,
        }
    }

    pub fn id(&self) -> ConnectionId {
        self.link.id
    }

    pub fn last_received(&self) -> Time {
        self.last_received
    }

    pub fn peer(&self) -> SocketAddr {
        self.login.endpoints.peer
    }

    fn outruns_queues(&self) -> bool {
        self.link.pongs_due > 0 && self.link.unpinged_bytes >= PING_BYTES
    }

    /// Whether its socket should be read.
    pub fn wants_input(&self) -> bool {
        self.phase == Phase::Ended || !(self.input.stalled || self.outruns_queues() || self.link.output.is_backed_up())
    }

    pub fn has_output(&self) -> bool {
        !self.link.output.is_empty() && !self.is_silent
    }

    pub fn end_silence(&mut self) {
        self.is_silent = false;
    }

    /// Whether the connection has said all that it will.
    pub fn is_over(&self) -> bool {
        self.phase == Phase::Ended && !self.has_output()
    }

    /// The memory that half-received frames and messages take.
    pub fn unfinished_bytes(&self) -> usize {
        self.input.held_bytes()
    }

    /// The memory that waits for the client to read. It takes a walk over the output.
    pub fn unread_bytes(&self) -> usize {
        self.link.output.held_bytes()
    }

    /// Offers some output to `send`, and says whether all of that was taken.
    pub fn write(
        &mut self,
        scratch: &mut Vec<u8>,
        desk: &mut Desk,
        send: impl FnOnce(&[IoSlice<'_>]) -> io::Result<usize>,
    ) -> io::Result<bool> {
        let was_backed_up = self.link.output.is_backed_up();
        let send =
            |slices: &[IoSlice<'_>]| send(slices).inspect(|sent| self.traffic.add(1usize, *sent as u64, desk.now));
        let all_taken = self.link.output.write(self.link.frame_max, scratch, send)?;
        self.last_sent = desk.now;
        while let Some((number, consumer)) = self.link.creditors.pop_if(|_| self.link.output.is_empty()) {
            if let Ok(at) = self.position(number) {
                self.channels[at].return_credit(consumer, desk);
            }
        }
        if was_backed_up {
            self.last_received = desk.now;
            self.resume(desk);
        }
        Ok(all_taken)
    }

    fn position(&self, number: u16) -> Result<usize, usize> {
        self.channels.binary_search_by_key(&number, |channel| channel.id.number)
    }

    pub fn handle_event(&mut self, id: ChannelId, event: Event, desk: &mut Desk) {
        if id.number == 0 {
            return self.finish_draining(desk);
        }
        let Some(at) = self.position(id.number).ok().filter(|at| self.channels[*at].id == id) else {
            desk.outbox.bounce(id, &event);
            return;
        };
        if let Err(error) = self.channels[at].handle_event(event, &mut Cx { desk, link: &mut self.link }) {
            self.fail(id.number, error, desk);
        }
        if self.channels.get(at).is_some_and(Channel::is_gone) {
            self.channels.remove(at);
            self.drain(desk);
        }
        if self.input.stalled && !self.blocked {
            self.resume(desk);
        }
    }

    pub fn handle_pong(&mut self, desk: &mut Desk) {
        self.link.pongs_due -= 1;
        self.last_received = desk.now;
        self.ping(desk);
    }

    fn ping(&mut self, desk: &mut Desk) {
        let link = &mut self.link;
        if link.pongs_due == 0 && link.unpinged_bytes >= PING_BYTES {
            link.unpinged_bytes = 0;
            for core in link.unpinged_cores.by_ref() {
                desk.outbox.send(core, Mail::Ping(link.id));
                link.pongs_due += 1;
            }
        }
    }

    /// One of its exclusive queues is gone. Another channel may be asking for the name again.
    pub fn forget_exclusive(&mut self, name: &Name) {
        if !self.channels.iter().any(|channel| channel.is_declaring(name)) {
            self.link.exclusive.remove(name);
        }
    }

    pub fn set_alarm(&mut self, alarm: Alarm, desk: &mut Desk) {
        self.alarm = alarm;
        if alarm.is_none() && std::mem::take(&mut self.blocked) {
            if self.login.can("connection.blocked") && self.phase == Phase::Open {
                self.link.output.method(0, &Method::ConnectionUnblocked);
            }
            self.last_received = desk.now;
            self.resume(desk);
        }
    }

    /// Called a few times a second. `false` means that the socket must be dropped.
    pub fn tick(&mut self, is_read: bool, desk: &mut Desk) -> bool {
        let now = desk.now;
        if self.phase != Phase::Open {
            return now < self.deadline;
        }
        // A client that is not being read cannot be heard, unless it is the one that does not read.
        if !is_read && !self.link.output.is_backed_up() {
            self.last_received = now;
        }
        if self.heartbeat_ms > 0 {
            if now.ms_since(self.last_received) > 2 * self.heartbeat_ms {
                tracing::info!("dropping the connection from {}: it missed its heartbeats", self.peer());
                return false;
            }
            if now.ms_since(self.last_sent) >= self.heartbeat_ms / 2 && !self.has_output() {
                self.link.output.frames(|out| frame::encode(frame::HEARTBEAT, 0, out, |_| {}));
            }
        }
        let overdue: Vec<_> =
            self.channels.iter_mut().filter_map(|it| Some((it.id.number, it.check_timeout(now).err()?))).collect();
        overdue.into_iter().for_each(|(number, error)| self.fail(number, error, desk));
        true
    }
}
