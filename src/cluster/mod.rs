//! A node's part in a cluster: the links to the other nodes, and the Raft groups, on one side thread. This is the only
//! user of openraft. It orders entries and knows nothing of queues; the cores make and apply what is in them.

mod address;
mod dialing;
mod failover;
mod forming;
mod gossip;
mod greeting;
mod host;
mod inquiry;
mod link;
mod log;
mod machine;
mod network;
mod node;
mod pace;
mod replica;
mod roster;
mod saved;
mod steward;
mod transfer;
mod types;
mod view;

use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::{LocalSet, spawn_local};

pub use self::address::node_address;
pub use self::greeting::{Credentials, LinkTls};
pub use self::inquiry::Inquiry;
pub use self::link::decode_frame;
use self::node::Node;
pub use self::roster::Amendment;
pub use self::saved::Saved;
pub use self::view::{GroupView, NodeView, View};
use crate::mail::Notice;
use crate::mail::cluster::Dispatch;
use crate::runtime::{Cores, Monitor, Observer};
use crate::topology::Request;

/// How long a change of the cluster's members may wait for a majority.
const AMENDMENT_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Setup {
    /// The addresses of all nodes as they were given, this one's included.
    pub peers: Vec<String>,
    pub listener: TcpListener,
    pub credentials: Credentials,
    pub saved: Saved,
    pub cores: Cores,
    pub monitor: Monitor,
    /// What a new cluster starts with.
    pub first: Request,
}

enum Input {
    Dispatches(Vec<Dispatch>),
    Run(Box<dyn FnOnce(Rc<Node>) + Send>),
}

/// The way to the cluster thread.
#[derive(Clone)]
pub struct Cluster(mpsc::UnboundedSender<Input>);

/// The thread before it runs. The cores need the way to it first.
pub struct Unstarted(mpsc::UnboundedReceiver<Input>);

impl Unstarted {
    /// The receiver hears when the node can serve clients.
    pub fn start(mut self, setup: Setup) -> std::io::Result<std::sync::mpsc::Receiver<()>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (ready, hears_ready) = std::sync::mpsc::channel();
        let run = async move || {
            let node = Node::start(setup, ready);
            while let Some(input) = self.0.recv().await {
                match input {
                    Input::Dispatches(all) => all.into_iter().for_each(|dispatch| node.hear(dispatch)),
                    Input::Run(run) => run(node.clone()),
                }
            }
        };
        std::thread::Builder::new().name("cluster".into()).spawn(move || LocalSet::new().block_on(&runtime, run()))?;
        Ok(hears_ready)
    }
}

impl Cluster {
    pub fn new() -> (Self, Unstarted) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), Unstarted(receiver))
    }

    /// Takes the cluster's notices out of those for `rest`.
    pub fn observer(&self, rest: Observer) -> Observer {
        let inputs = self.0.clone();
        Arc::new(move |notice| match notice {
            Notice::Cluster(all) => drop(inputs.send(Input::Dispatches(all))),
            other => rest(other),
        })
    }

    fn ask<T: Send + 'static, F: Future<Output = T> + 'static>(
        &self,
        ask: impl FnOnce(Rc<Node>) -> F + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, answer) = oneshot::channel();
        let run = move |node| drop(spawn_local(async move { sender.send(ask(node).await).ok() }));
        self.0.send(Input::Run(Box::new(run))).ok();
        answer
    }

    pub async fn view(&self) -> View {
        self.ask(|node| async move { node.view() }).await.unwrap_or_default()
    }

    /// Adds, removes or replaces a node. The replicas follow by themselves. `None` if no majority answers in time.
    pub async fn amend(&self, amendment: Amendment) -> Option<Result<(), String>> {
        let write =
            |node: Rc<Node>| async move { tokio::time::timeout(AMENDMENT_TIMEOUT, node.amend(amendment)).await.ok() };
        self.ask(write).await.ok().flatten()
    }

    /// Gives the lead of every group to another node, and waits a few seconds at most.
    pub fn hand_over(&self) {
        self.ask(steward::hand_over).blocking_recv().ok();
    }
}
