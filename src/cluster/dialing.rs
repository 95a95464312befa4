//! Making links, and ending them.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::failover;
use super::greeting::{Hello, Stream};
use super::link::Link;
use super::node::Node;
use crate::mail::cluster::Order;

const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// A lost SYN is sent again only after a second, and then ever later, so a new attempt is quicker.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const DIAL_PAUSE: Duration = Duration::from_millis(100);
/// Strangers can hold this many descriptors.
const GREETINGS_MAX: usize = 16;
/// A connection whose data is not acknowledged for this long has failed, even if the other one works.
const UNACKNOWLEDGED_MS: u32 = 10_000;

impl Node {
    async fn greet(
        &self,
        socket: TcpStream,
        dialed: Option<(&str, (u64, bool))>,
    ) -> io::Result<(Box<dyn Stream>, Hello)> {
        rustix::net::sockopt::set_tcp_user_timeout(&socket, UNACKNOWLEDGED_MS)?;
        let (cluster, pairing) = (self.identity.borrow().cluster, dialed.map(|(_, pairing)| pairing));
        let own = Hello { node: self.id, address: self.address.clone(), cluster, pairing };
        timeout(GREETING_TIMEOUT, self.credentials.greet(socket, dialed.map(|(address, _)| address), &own)).await?
    }

    pub(super) async fn accept(self: Rc<Self>, listener: TcpListener) {
        let (places, halves) =
            (std::sync::Arc::new(Semaphore::new(GREETINGS_MAX)), Rc::new(std::cell::RefCell::new(HashMap::new())));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((socket, from)) = listener.accept().await else {
                sleep(DIAL_PAUSE).await;
                continue;
            };
            let (node, halves) = (self.clone(), halves.clone());
            spawn_local(async move {
                let greeted = node.greet(socket, None).await;
                drop(place);
                let (stream, hello) = greeted.inspect_err(|error| node.complain(&from.ip().to_string(), error)).ok()?;
                let (number, is_control) = hello.pairing?;
                let first =
                    halves.borrow_mut().remove(&hello.address).filter(|(other, _)| *other == number && !is_control);
                match first {
                    Some((_, control)) => node.add_link(hello, [control, stream]),
                    None => drop(halves.borrow_mut().insert(hello.address, (number, stream))),
                }
                Some(())
            });
        }
    }

    /// Keeps a link to each known address that is higher than this node's.
    pub(super) async fn dial_all(self: Rc<Self>) {
        let mut dialed = BTreeSet::new();
        loop {
            for address in
                self.known_addresses().into_iter().filter(|it| *it > self.address && dialed.insert(it.clone()))
            {
                spawn_local(self.clone().keep_dialing(address));
            }
            sleep(DIAL_PAUSE).await;
        }
    }

    async fn keep_dialing(self: Rc<Self>, address: String) {
        loop {
            let is_linked = self.links.borrow().values().any(|link| link.peer.address == address);
            if !is_linked && self.known_addresses().contains(&address) {
                self.dial(&address).await.unwrap_or_else(|error| self.complain(&address, &error));
            }
            sleep(DIAL_PAUSE).await;
        }
    }

    async fn dial(self: &Rc<Self>, address: &str) -> io::Result<()> {
        let number = self.number();
        let connect = async |is_control| {
            let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
            self.greet(socket, Some((address, (number, is_control)))).await
        };
        let ((control, _), (bulk, hello)) = (connect(true).await?, connect(false).await?);
        self.add_link(hello, [control, bulk]);
        Ok(())
    }

    fn complain(&self, address: &str, error: &io::Error) {
        self.warn_once(format!("no link with {address}: {error}"));
    }

    fn add_link(self: &Rc<Self>, peer: Hello, streams: [Box<dyn Stream>; 2]) {
        let is_same = |link: &Rc<Link>| link.peer.node == peer.node || link.peer.address == peer.address;
        self.all_links().into_iter().filter(is_same).for_each(|old| self.drop_link(&old, "it has connected again"));
        tracing::info!("linked with {}", peer.address);
        let (link, running) = Link::new(peer, streams, self.clone());
        self.links.borrow_mut().insert(link.peer.node, link.clone());
        self.host.order_all(|| Order::Link { node: link.peer.node, is_up: true });
        self.gossip();
        let node = self.clone();
        spawn_local(async move { node.drop_link(&link, running.await) });
    }

    pub(super) fn drop_link(self: &Rc<Self>, link: &Link, reason: impl std::fmt::Display) {
        if link.close() {
            tracing::warn!("lost the link with {}: {reason}", link.peer.address);
            self.links.borrow_mut().remove(&link.peer.node);
            self.host.order_all(|| Order::Link { node: link.peer.node, is_up: false });
            self.digest();
            failover::suspect(self, link.peer.node);
        }
    }
}
