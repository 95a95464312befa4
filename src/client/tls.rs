//! TLS towards a broker: whom to trust, and a session over a socket that never blocks.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use super::Error;
use crate::base::limits::KIB;
use crate::runtime::{provider, read_authorities, read_certificates, read_key};

/// Where Debian, Red Hat, SUSE and Alpine keep the authorities that the host trusts.
const SYSTEM_AUTHORITIES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const RECORDS_BYTES: usize = 64 * KIB;

/// What an `amqps://` URI says about TLS. The broker's certificate is always verified.
#[derive(Clone)]
pub struct TlsOptions {
    pub server_name: ServerName<'static>,
    /// Without it, the host's authorities are trusted.
    pub authorities: Option<PathBuf>,
    /// A certificate to show to the broker, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl TlsOptions {
    /// Reads the files.
    pub fn config(&self) -> Result<Arc<ClientConfig>, Error> {
        self.load().map(Arc::new).map_err(Error::Certificates)
    }

    fn load(&self) -> anyhow::Result<ClientConfig> {
        let system = || SYSTEM_AUTHORITIES.iter().map(Path::new).find(|path| path.exists());
        let authorities = self.authorities.as_deref().or_else(system);
        let authorities = authorities.context("this host has no list of authorities; add ?cacertfile= to the URI")?;
        let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let config = config.with_root_certificates(read_authorities(authorities)?);
        Ok(match &self.identity {
            Some((certificate, key)) => {
                config.with_client_auth_cert(read_certificates(certificate)?, read_key(key)?)?
            }
            None => config.with_no_client_auth(),
        })
    }
}

pub struct Session {
    connection: ClientConnection,
    /// rustls would read the socket 4 KiB at a time.
    records: Box<[u8]>,
    unread: Range<usize>,
}

impl Session {
    /// Shakes hands over a socket that still blocks.
    pub fn open(options: &TlsOptions, socket: &mut std::net::TcpStream) -> Result<Self, Error> {
        let connection = ClientConnection::new(options.config()?, options.server_name.clone());
        let mut connection = connection.map_err(io::Error::other)?;
        while connection.is_handshaking() {
            connection.complete_io(socket)?;
        }
        Ok(Self { connection, records: vec![0; RECORDS_BYTES].into(), unread: 0..0 })
    }

    /// Whether something that has left the socket is still to be read.
    pub fn has_input(&self) -> bool {
        !self.unread.is_empty() || !self.connection.wants_read()
    }

    pub fn has_output(&self) -> bool {
        self.connection.wants_write()
    }

    pub fn over<S>(&mut self, socket: S) -> Plain<'_, S> {
        Plain { session: self, socket }
    }
}

/// The plain text of a session.
pub struct Plain<'a, S> {
    session: &'a mut Session,
    socket: S,
}

impl<S: Read> Plain<'_, S> {
    fn read_some(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Session { connection, records, unread } = self.session;
        loop {
            match connection.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                other => return other,
            }
            if Range::is_empty(unread) {
                *unread = 0..self.socket.read(records)?;
                if unread.end == 0 {
                    return Ok(0);
                }
            }
            unread.start += connection.read_tls(&mut &records[unread.clone()])?;
            connection.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl<S: Read> Read for Plain<'_, S> {
    /// As with a socket, a buffer that is left short means that nothing more has arrived.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut len = self.read_some(buffer)?;
        // An error comes again with the next read.
        while (1..buffer.len()).contains(&len)
            && let Ok(more @ 1..) = self.read_some(&mut buffer[len..])
        {
            len += more;
        }
        Ok(len)
    }
}

impl<S: Write> Write for Plain<'_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.flush()?;
        self.session.connection.writer().write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.session.has_output() {
            self.session.connection.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}
