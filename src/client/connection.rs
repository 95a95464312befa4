//! One connection: single reads and writes for an event loop, and calls that wait for their reply.

use std::io;
use std::net::ToSocketAddrs;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::tls::Session;
use super::{Error, Handshake, Inbox, Incoming, Outbox, Terms, Uri};
use crate::wire::Method;

pub struct Connection {
    /// Register this with an event loop.
    pub socket: TcpStream,
    tls: Option<Box<Session>>,
    pub inbox: Inbox,
    pub outbox: Outbox,
    pub terms: Terms,
    timeout: Duration,
}

impl Connection {
    /// Connects and logs in. No later wait lasts longer than `timeout` either.
    pub fn open(uri: &Uri, timeout: Duration) -> Result<Self, Error> {
        let mut socket = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in uri.address.to_socket_addrs()? {
            socket = socket.or_else(|_| std::net::TcpStream::connect_timeout(&address, timeout));
        }
        let mut socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(timeout))?;
        let tls = match uri.tls.as_ref().map(|options| Session::open(options, &mut socket)).transpose() {
            Err(Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => Err(Error::Timeout(timeout)),
            other => other,
        }?;
        socket.set_nonblocking(true)?;
        let mut connection = Self {
            socket: TcpStream::from_std(socket),
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            tls: tls.map(Box::new),
            terms: Terms::default(),
            timeout,
        };
        connection.shake_hands(&Handshake::to(uri)).map(|()| connection)
    }

    fn shake_hands(&mut self, handshake: &Handshake<'_>) -> Result<(), Error> {
        self.outbox.bytes.extend_from_slice(Handshake::GREETING);
        loop {
            match self.inbox.take()? {
                Some((_, incoming)) if handshake.answer(&incoming, &mut self.terms, &mut self.outbox.bytes)? => {
                    return Ok(());
                }
                Some(_) => {}
                None => self.wait()?,
            }
        }
    }

    /// Reads once into the inbox, which must have been emptied. True if the socket may hold more.
    pub fn read(&mut self) -> Result<bool, Error> {
        match &mut self.tls {
            None => self.inbox.fill(&self.socket),
            Some(session) => self.inbox.fill(session.over(&self.socket)),
        }
    }

    /// Whether [`write`](Self::write) has anything to do.
    pub fn has_output(&self) -> bool {
        !self.outbox.is_empty() || self.tls.as_ref().is_some_and(|session| session.has_output())
    }

    /// Writes as much of the outbox as the socket takes. True if that was all of it.
    pub fn write(&mut self) -> Result<bool, Error> {
        Ok(match &mut self.tls {
            None => self.outbox.write_to(&self.socket),
            Some(session) => self.outbox.write_to(session.over(&self.socket)),
        }?)
    }

    /// Writes the whole outbox.
    pub fn flush(&mut self) -> Result<(), Error> {
        while !self.write()? {
            self.sleep_until(PollFlags::OUT)?;
        }
        Ok(())
    }

    /// Flushes, waits for the broker to send something, and reads it.
    pub fn wait(&mut self) -> Result<(), Error> {
        self.flush()?;
        if !self.tls.as_ref().is_some_and(|session| session.has_input()) {
            self.sleep_until(PollFlags::IN)?;
        }
        self.read().map(drop)
    }

    fn sleep_until(&self, flags: PollFlags) -> Result<(), Error> {
        let timeout = Timespec::try_from(self.timeout).ok();
        let ready = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&self.socket, flags)], timeout.as_ref()));
        if ready.map_err(io::Error::from)? == 0 { Err(Error::Timeout(self.timeout)) } else { Ok(()) }
    }

    /// Sends a method and waits for its `-ok`. No message may be on its way in.
    pub fn call(&mut self, channel: u16, method: &Method<'_>) -> Result<(), Error> {
        self.outbox.method(channel, method);
        self.reply(channel, |reply| (reply.id().0 == method.id().0 && reply.id().1 > method.id().1).then_some(()))
    }

    /// Waits for the next method, which must be on `channel` and be one that `pick` accepts.
    pub fn reply<T>(&mut self, channel: u16, pick: impl Fn(Method<'_>) -> Option<T>) -> Result<T, Error> {
        self.wait_for(|from, incoming| match incoming {
            Incoming::Method(method) if from == channel => pick(method).ok_or(incoming.unexpected()).map(Some),
            _ => Err(incoming.unexpected()),
        })
    }

    /// Closes in good order, dropping whatever is still on its way in.
    pub fn close(mut self) -> Result<(), Error> {
        self.outbox.method(0, &Method::ConnectionClose { code: 200, text: b"", class: 0, method: 0 });
        self.wait_for(|_, incoming| Ok(matches!(incoming, Incoming::Method(Method::ConnectionCloseOk)).then_some(())))
    }

    fn wait_for<T>(&mut self, pick: impl Fn(u16, Incoming<'_>) -> Result<Option<T>, Error>) -> Result<T, Error> {
        let started = Instant::now();
        while started.elapsed() < self.timeout {
            match self.inbox.take()?.map(|(channel, incoming)| pick(channel, incoming)).transpose()? {
                Some(Some(picked)) => return Ok(picked),
                Some(None) => {}
                None => self.wait()?,
            }
        }
        Err(Error::Timeout(self.timeout))
    }
}
