//! How a connection between two nodes begins: TLS if it is set up, then each proves the secret without sending it, and
//! then they say who they are.

use std::io;
use std::sync::Arc;

use ring::hmac;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::link::{frame, read_frame};
use crate::base::NodeId;
use crate::runtime::{Tls, machine};

/// The last byte is the version of the protocol.
const MAGIC: [u8; 8] = *b"leveret\x02";
const HELLO_BYTES_MAX: usize = 4096;
const BINDING_LABEL: &[u8] = b"EXPORTER-leveret-cluster";

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

pub struct LinkTls {
    pub own: Arc<Tls>,
    /// It trusts the authority of the other nodes' certificates.
    pub client: Arc<ClientConfig>,
}

pub struct Credentials {
    key: hmac::Key,
    tls: Option<LinkTls>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub node: NodeId,
    pub address: String,
    pub cluster: Option<u128>,
    /// The dialer gives the two connections of a link the same number, and says which is for control.
    pub pairing: Option<(u64, bool)>,
}

fn refusal(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, reason)
}

impl Credentials {
    pub fn new(secret: &[u8], tls: Option<LinkTls>) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, secret), tls }
    }

    /// `dialed` is the address, on the side that has dialed.
    pub async fn greet(
        &self,
        socket: TcpStream,
        dialed: Option<&str>,
        own: &Hello,
    ) -> io::Result<(Box<dyn Stream>, Hello)> {
        socket.set_nodelay(true)?;
        let (mut stream, binding) = self.secure(socket, dialed).await?;
        self.prove(&mut stream, dialed.is_some(), binding).await?;
        stream.write_all(&frame(own)).await?;
        stream.flush().await?;
        let mut bytes = Vec::new();
        read_frame(&mut stream, &mut bytes, HELLO_BYTES_MAX).await?;
        let theirs: Hello = postcard::from_bytes(&bytes).map_err(io::Error::other)?;
        if own.cluster.zip(theirs.cluster).is_some_and(|(ours, theirs)| ours != theirs) {
            return Err(refusal("it belongs to another cluster"));
        }
        if dialed.is_some_and(|address| address != theirs.address) {
            return Err(refusal(&format!(
                "it calls itself {:?}; --cluster must be written as in --peers",
                theirs.address
            )));
        }
        if theirs.node == own.node {
            return Err(refusal(
                "both nodes have data of their own, or copies of one directory; only one may bring data",
            ));
        }
        Ok((stream, theirs))
    }

    /// Also gives bytes that only the two ends of this TLS session know, so that a proof cannot be relayed.
    async fn secure(&self, socket: TcpStream, dialed: Option<&str>) -> io::Result<(Box<dyn Stream>, [u8; 32])> {
        let Some(tls) = &self.tls else { return Ok((Box::new(socket), [0; 32])) };
        let (stream, binding): (Box<dyn Stream>, _) = match dialed {
            Some(address) => {
                let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                let stream = TlsConnector::from(tls.client.clone()).connect(name, socket).await?;
                let binding = stream.get_ref().1.export_keying_material([0; 32], BINDING_LABEL, None);
                (Box::new(stream), binding)
            }
            None => {
                let stream = TlsAcceptor::from(tls.own.http_config()).accept(socket).await?;
                let binding = stream.get_ref().1.export_keying_material([0; 32], BINDING_LABEL, None);
                (Box::new(stream), binding)
            }
        };
        Ok((stream, binding.map_err(io::Error::other)?))
    }

    /// The dialer goes first, so that a stranger learns nothing to guess the secret from.
    async fn prove(&self, stream: &mut Box<dyn Stream>, is_dialer: bool, binding: [u8; 32]) -> io::Result<()> {
        let (ours, mut magic, mut theirs) = (machine::entropy::<32>()?, [0; 8], [0; 32]);
        stream.write_all(&[&MAGIC[..], &ours].concat()).await?;
        stream.flush().await?;
        if stream.read_exact(&mut magic).await.map(|_| magic)? != MAGIC {
            return Err(refusal("it is no leveret of this version, or only one side has --cluster-tls-ca"));
        }
        stream.read_exact(&mut theirs).await?;
        let nonces = if is_dialer { [ours, theirs] } else { [theirs, ours] };
        for by_dialer in [true, false] {
            let (statement, mut proof) = ([&[u8::from(by_dialer)], nonces.as_flattened(), &binding].concat(), [0; 32]);
            if by_dialer == is_dialer {
                stream.write_all(hmac::sign(&self.key, &statement).as_ref()).await?;
                stream.flush().await?;
            } else if stream.read_exact(&mut proof).await.is_err()
                || hmac::verify(&self.key, &statement, &proof).is_err()
            {
                return Err(refusal("it has another secret"));
            }
        }
        Ok(())
    }
}
