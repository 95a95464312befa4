//! Accepting AMQP connections, on one side thread for each port.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use super::{Cores, Tls, spawn};
use crate::stats::Endpoints;

/// The kernel cuts it down to `net.core.somaxconn`.
const BACKLOG: i32 = 1 << 16;
const RETRY: Duration = Duration::from_millis(50);
const WARNINGS_APART: Duration = Duration::from_secs(10);

/// `flag` is the one that names the address.
pub fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listener = match TcpListener::bind(address) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            bail!("{address} is taken; stop what listens there, or give another address with {flag}")
        }
        other => other.with_context(|| format!("cannot listen on {address}; give another address with {flag}"))?,
    };
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

/// Past `sockets_max`, new connections are closed at once, which keeps descriptors free for the store.
pub fn listen(listener: TcpListener, tls: Option<Arc<Tls>>, cores: Cores, sockets_max: usize) -> io::Result<()> {
    let accept = move || -> io::Result<()> {
        let (socket, peer) = listener.accept().inspect_err(|_| std::thread::sleep(RETRY))?;
        if cores.socket_count() >= sockets_max {
            return Err(io::Error::other(format!("{sockets_max} are open; raise the limit on open files for more")));
        }
        socket.set_nodelay(true)?;
        let endpoints = Endpoints { peer, local: socket.local_addr()?, tls: None };
        cores.adopt(socket.into(), endpoints, tls.clone(), None);
        Ok(())
    };
    spawn("listener", move || {
        let mut warned: Option<Instant> = None;
        for error in std::iter::repeat_with(accept).filter_map(Result::err) {
            if warned.is_none_or(|then| then.elapsed() > WARNINGS_APART) {
                tracing::warn!("refusing connections: {error}");
                warned = Some(Instant::now());
            }
        }
    })
}
