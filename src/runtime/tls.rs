//! TLS over one socket.

use std::io::{self, IoSlice, Read, Write};
use std::sync::Arc;

use rustls::ServerConnection;

use super::Tls;
use super::socket::Socket;
use crate::stats::TlsSession;

pub struct Session {
    connection: ServerConnection,
    /// Until the handshake has been described.
    settings: Option<Arc<Tls>>,
}

impl Session {
    pub fn new(settings: Arc<Tls>) -> io::Result<Self> {
        let mut connection = ServerConnection::new(settings.amqp_config()).map_err(io::Error::other)?;
        // Nothing is added while older records wait, which is the bound.
        connection.set_buffer_limit(None);
        Ok(Self { connection, settings: Some(settings) })
    }

    /// Appends what `records` hold to `plain`.
    pub fn decrypt(&mut self, mut records: &[u8], plain: &mut Vec<u8>) -> io::Result<()> {
        while !records.is_empty() && self.connection.read_tls(&mut records)? > 0 {
            self.connection.process_new_packets().map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
            match self.connection.reader().read_to_end(plain) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// What was agreed, once, when the handshake is over.
    pub fn take_description(&mut self) -> Option<TlsSession> {
        let settings = self.settings.take_if(|_| !self.connection.is_handshaking())?;
        Some(settings.describe(&self.connection))
    }

    /// It takes everything, so call it only after a [`flush`](Self::flush) that left nothing.
    pub fn encrypt(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.connection.writer().write_vectored(slices)
    }

    pub fn close(&mut self) {
        self.connection.send_close_notify();
    }

    /// Sends the records that wait, and says whether that was all of them.
    pub fn flush(&mut self, socket: &mut Socket) -> io::Result<bool> {
        while self.connection.wants_write() {
            if self.connection.write_tls(&mut Sink(socket))? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

struct Sink<'a>(&'a mut Socket);

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.send(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
