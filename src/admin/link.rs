//! An AMQP connection from the admin thread to its own broker. Whatever HTTP does to queues, exchanges and
//! messages goes through one, so that permissions, limits and alarms have a single path.

use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

use super::broker::Broker;
use crate::base::limits::FRAME_BYTES_MAX;
use crate::client::{Error, Inbox, Incoming};
use crate::topology::Identity;
use crate::wire::frame;
use crate::wire::{LongStr, Method, Table, TableBuf, Value};

const CHANNEL: u16 = 1;
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Link {
    socket: UnixStream,
    inbox: Inbox,
    out: Vec<u8>,
}

/// The encoded properties and the body of a message.
pub struct Content {
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl Link {
    /// Logs in as `identity`, whom the admin thread vouches for, and opens a channel.
    pub async fn local(broker: &Broker, identity: Identity, vhost: &[u8]) -> Result<Self, Error> {
        let mut link = Self { socket: broker.connect(identity)?, inbox: Inbox::default(), out: Vec::new() };
        let capabilities = TableBuf::from_iter([("authentication_failure_close", Value::Bool(true))]);
        let properties = TableBuf::from_iter([("capabilities", Value::Table(capabilities.as_table()))]);
        let (properties, response) = (properties.as_table(), LongStr(b""));
        link.out.extend_from_slice(frame::PROTOCOL_HEADER);
        Method::ConnectionStartOk { properties, mechanism: b"EXTERNAL", response, locale: b"en_US" }
            .encode(0, &mut link.out);
        Method::ConnectionTuneOk { channel_max: CHANNEL, frame_max: FRAME_BYTES_MAX, heartbeat: 0 }
            .encode(0, &mut link.out);
        Method::ConnectionOpen { vhost, capabilities: b"", insist: false }.encode(0, &mut link.out);
        link.call(&Method::ChannelOpen).await.map(|()| link)
    }

    /// Queues a method, which goes out with the next wait.
    pub fn send(&mut self, method: &Method<'_>) {
        method.encode(CHANNEL, &mut self.out);
    }

    pub fn send_content(&mut self, properties: &[u8], body: &[u8]) {
        frame::encode_header(CHANNEL, body.len(), properties, &mut self.out);
        frame::encode_body(CHANNEL, body, FRAME_BYTES_MAX, &mut self.out, |out, piece| out.extend_from_slice(piece));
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
        let exchange = async {
            // A broker that has hung up has left its reason to be read.
            self.socket.write_all(&std::mem::take(&mut self.out)).await.ok();
            loop {
                while let Some((_, incoming)) = self.inbox.take()? {
                    if let Some(picked) = pick(incoming) {
                        return Ok(picked);
                    }
                }
                self.socket.readable().await?;
                self.inbox.fill(Ready(&self.socket))?;
            }
        };
        tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or(Err(Error::Timeout(TIMEOUT)))
    }
}

/// Reads what a socket has now.
struct Ready<'a>(&'a UnixStream);

impl std::io::Read for Ready<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.try_read(buffer)
    }
}

/// Refuses a table that would not fit in one frame beside the names around it.
pub fn check_fits(what: &str, table: Table<'_>) -> Result<(), String> {
    let most = FRAME_BYTES_MAX as usize - 4096;
    if table.as_bytes().len() > most { Err(format!("'{what}' may take at most {most} bytes")) } else { Ok(()) }
}
