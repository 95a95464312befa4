//! One connection: single reads and writes for an event loop, and calls that wait for their reply.

use std::io;
use std::net::ToSocketAddrs;
use std::time::{Duration, Instant};

use mio::net::TcpStream;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Error, Inbox, Incoming, Outbox, Uri};
use crate::base::limits::FRAME_BYTES_MIN;
use crate::wire::Method;

pub struct Connection {
    /// Register this with an event loop.
    pub socket: TcpStream,
    pub inbox: Inbox,
    pub outbox: Outbox,
    pub frame_max: u32,
    pub channel_max: u16,
    /// The product and the version that the broker gave.
    pub broker: String,
    timeout: Duration,
}

impl Connection {
    /// Connects and logs in. No later wait lasts longer than `timeout` either.
    pub fn open(uri: &Uri, timeout: Duration) -> Result<Self, Error> {
        let mut socket = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in uri.address.to_socket_addrs()? {
            socket = socket.or_else(|_| std::net::TcpStream::connect_timeout(&address, timeout));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let mut connection = Self {
            socket: TcpStream::from_std(socket),
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            frame_max: FRAME_BYTES_MIN,
            channel_max: 0,
            broker: String::new(),
            timeout,
        };
        connection.handshake(uri).map(|()| connection)
    }

    /// Reads once into the inbox, which must have been emptied. True if the socket may hold more.
    pub fn read(&mut self) -> Result<bool, Error> {
        self.inbox.fill(&self.socket)
    }

    /// Writes as much of the outbox as the socket takes. True if that was all of it.
    pub fn write(&mut self) -> Result<bool, Error> {
        Ok(self.outbox.write_to(&self.socket)?)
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
        self.sleep_until(PollFlags::IN)?;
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
