//! An AMQP connection from the admin thread, to its own broker or to another. Whatever HTTP and shovels do to
//! queues, exchanges and messages goes through one, so that permissions, limits and alarms have a single path.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Interval, MissedTickBehavior};
use tokio_rustls::TlsConnector;

use super::Stream;
use super::broker::Broker;
use crate::base::limits::FRAME_BYTES_MAX;
use crate::client::{Error, Handshake, Inbox, Incoming, Terms, Uri};
use crate::topology::Identity;
use crate::wire::{Method, Table, frame};

const CHANNEL: u16 = 1;
const TIMEOUT: Duration = Duration::from_secs(30);
const HEARTBEAT_SECONDS: u16 = 10;
/// Two are sent in each heartbeat interval. The other end is given up after this many with nothing from it.
const UNANSWERED_BEATS_MAX: u32 = 5;

pub struct Link {
    socket: Box<dyn Stream>,
    pub inbox: Inbox,
    out: Vec<u8>,
    written: usize,
    frame_max: u32,
    beats: Option<Interval>,
    unanswered_beats: u32,
}

/// The encoded properties and the body of a message.
#[derive(Default)]
pub struct Content {
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

/// Gives up on a step that takes too long.
pub async fn in_time<T>(step: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(TIMEOUT, step).await.unwrap_or(Err(Error::Timeout(TIMEOUT)))
}

impl Link {
    /// Logs in as `identity`, whom the admin thread vouches for, and opens a channel.
    pub async fn local(broker: &Broker, identity: Identity, vhost: &[u8]) -> Result<Self, Error> {
        Self::open(Box::new(broker.connect(identity)?), &Handshake { vhost, ..Handshake::default() }).await
    }

    /// The same over a socket to the URI's address. The other broker lists the connection as `name`.
    pub async fn remote(socket: TcpStream, uri: &Uri, name: &str) -> Result<Self, Error> {
        socket.set_nodelay(true)?;
        let socket: Box<dyn Stream> = match &uri.tls {
            None => Box::new(socket),
            Some(tls) => {
                let secured = TlsConnector::from(tls.config()?).connect(tls.server_name.clone(), socket);
                Box::new(in_time(async { Ok(secured.await?) }).await?)
            }
        };
        let heartbeat_seconds = uri.heartbeat_seconds.unwrap_or(HEARTBEAT_SECONDS);
        Self::open(socket, &Handshake { name: Some(name), heartbeat_seconds, ..Handshake::to(uri) }).await
    }

    async fn open(socket: Box<dyn Stream>, handshake: &Handshake<'_>) -> Result<Self, Error> {
        let (inbox, out, mut terms) = (Inbox::default(), Handshake::GREETING.into(), Terms::default());
        let mut link = Self { socket, inbox, out, written: 0, frame_max: 0, beats: None, unanswered_beats: 0 };
        let shake_hands = async {
            loop {
                match link.inbox.take()? {
                    Some((_, incoming)) if handshake.answer(&incoming, &mut terms, &mut link.out)? => return Ok(()),
                    Some(_) => {}
                    None => link.receive().await?,
                }
            }
        };
        in_time(shake_hands).await?;
        link.frame_max = terms.frame_max;
        if handshake.heartbeat_seconds > 0 {
            let beats = tokio::time::interval(Duration::from_secs(handshake.heartbeat_seconds.into()) / 2);
            link.beats.insert(beats).set_missed_tick_behavior(MissedTickBehavior::Delay);
        }
        link.call(&Method::ChannelOpen).await.map(|()| link)
    }

    /// Queues a method, which goes out with the next wait.
    pub fn send(&mut self, method: &Method<'_>) {
        method.encode(CHANNEL, &mut self.out);
    }

    pub fn send_content(&mut self, properties: &[u8], body: &[u8]) {
        frame::encode_header(CHANNEL, body.len(), properties, &mut self.out);
        frame::encode_body(CHANNEL, body, self.frame_max, &mut self.out, |out, piece| out.extend_from_slice(piece));
    }

    /// Sends a method and waits for its `-ok`.
    pub async fn call(&mut self, method: &Method<'_>) -> Result<(), Error> {
        self.send(method);
        let asked = method.id();
        self.method(|reply| (reply.id().0 == asked.0 && reply.id().1 > asked.1).then_some(())).await
    }

    /// Waits for a method that `pick` accepts, and passes over anything else.
    pub async fn method<T>(&mut self, mut pick: impl FnMut(Method<'_>) -> Option<T>) -> Result<T, Error> {
        self.wait_for(|incoming| if let Incoming::Method(method) = incoming { pick(method) } else { None }).await
    }

    /// Reads the content that follows a method.
    pub async fn content(&mut self) -> Result<Content, Error> {
        let (mut content, mut due_bytes) = (Content { properties: Vec::new(), body: Vec::new() }, u64::MAX);
        let gather = |incoming: Incoming<'_>| {
            match incoming {
                Incoming::Header(header) => {
                    (content.properties, due_bytes) = (header.properties.into(), header.body_bytes)
                }
                Incoming::Body(piece) => content.body.extend_from_slice(piece),
                Incoming::Method(_) => {}
            }
            (content.body.len() as u64 >= due_bytes).then_some(())
        };
        self.wait_for(gather).await.map(|()| content)
    }

    /// Closes in good order, after which everything that was sent has taken effect.
    pub async fn close(mut self) -> Result<(), Error> {
        Method::ConnectionClose { code: 200, text: b"", class: 0, method: 0 }.encode(0, &mut self.out);
        self.method(|method| (method == Method::ConnectionCloseOk).then_some(())).await
    }

    async fn wait_for<T>(&mut self, mut pick: impl FnMut(Incoming<'_>) -> Option<T>) -> Result<T, Error> {
        in_time(async {
            loop {
                while let Some((_, incoming)) = self.inbox.take()? {
                    if let Some(picked) = pick(incoming) {
                        return Ok(picked);
                    }
                }
                self.receive().await?;
            }
        })
        .await
    }

    /// Writes what is queued, until something has been read into the inbox, which must have been emptied.
    /// Nothing is lost if this is cancelled.
    pub async fn receive(&mut self) -> Result<(), Error> {
        poll_fn(|cx| {
            self.unanswered_beats += self.beat(cx);
            // A broker that has hung up has left its reason to be read.
            _ = self.poll_write(cx);
            let mut arrived = Arrived { socket: &mut self.socket, cx, any: false };
            self.inbox.fill(&mut arrived)?;
            if arrived.any {
                self.unanswered_beats = 0;
                return Poll::Ready(Ok(()));
            }
            let silent = self.beats.as_ref().filter(|_| self.unanswered_beats > UNANSWERED_BEATS_MAX);
            silent
                .map_or(Poll::Pending, |beats| Poll::Ready(Err(Error::Timeout(beats.period() * UNANSWERED_BEATS_MAX))))
        })
        .await
    }

    /// Writes what is queued and keeps the connection alive, but reads nothing. It ends only by failing.
    pub async fn hold(&mut self) -> Error {
        poll_fn(|cx| {
            self.beat(cx);
            ready!(self.poll_write(cx)).map_or_else(|error| Poll::Ready(error.into()), |()| Poll::Pending)
        })
        .await
    }

    /// Queues the heartbeats that are due, and counts them.
    fn beat(&mut self, cx: &mut Context<'_>) -> u32 {
        let mut count = 0;
        while self.beats.as_mut().is_some_and(|beats| beats.poll_tick(cx).is_ready()) {
            if self.out.is_empty() {
                frame::encode(frame::HEARTBEAT, 0, &mut self.out, |_| {});
            }
            count += 1;
        }
        count
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.written > self.out.len() / 2 {
            self.out.drain(..std::mem::take(&mut self.written));
        }
        while self.written < self.out.len() {
            self.written += ready!(Pin::new(&mut self.socket).poll_write(cx, &self.out[self.written..]))?;
        }
        self.out.clear();
        self.written = 0;
        Pin::new(&mut self.socket).poll_flush(cx)
    }
}

/// Reads what a socket has now.
struct Arrived<'a, 'b> {
    socket: &'a mut Box<dyn Stream>,
    cx: &'a mut Context<'b>,
    any: bool,
}

impl io::Read for Arrived<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(buffer);
        let Poll::Ready(outcome) = Pin::new(&mut self.socket).poll_read(self.cx, &mut buffer) else {
            return Err(io::ErrorKind::WouldBlock.into());
        };
        self.any = true;
        outcome.map(|()| buffer.filled().len())
    }
}

/// Refuses a table that would not fit in one frame beside the names around it.
pub fn check_fits(what: &str, table: Table<'_>) -> Result<(), String> {
    let most = FRAME_BYTES_MAX as usize - 4096;
    if table.as_bytes().len() > most { Err(format!("'{what}' may take at most {most} bytes")) } else { Ok(()) }
}
