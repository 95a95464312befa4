//! The management API and the metrics. They run on one side thread, read the topology from a replica of their own,
//! and ask the cores for the rest.

mod api;
mod auth;
mod broker;
mod call;
mod console;
mod convert;
mod definitions;
mod fields;
mod forms;
mod host;
mod link;
mod listing;
mod members;
mod metrics;
mod operator;
mod passwords;
mod peers;
mod replica;
mod routes;
mod server;
mod sessions;
mod shovel;
mod totals;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::Context;
use tokio::runtime::Runtime;
use tokio::sync::{Semaphore, mpsc};

pub use self::auth::Tag;
pub use self::broker::Listener;
use self::broker::{Broker, Login, Notices};
pub use self::convert::{joined, printable};
pub use self::definitions::DEFINITIONS_BYTES_MAX;
use self::definitions::{Import, Mode};
pub use self::fields::decode;
pub use self::operator::OperatorSocket;
pub use self::routes::{ROUTES, Route};
pub use self::server::Stream;
use crate::cluster::Cluster;
use crate::runtime::{Cores, Monitor, Observer, Tls};
use crate::topology::{Key, Topology};

/// Slow hashes, imports and lists run on at most this many threads.
const HELPERS_MAX: usize = 6;
/// Lists leave the rest of those to logins.
const LISTS_MAX: usize = 4;

/// What the admin thread serves, and what it tells of.
pub struct Setup {
    pub cores: Cores,
    pub monitor: Monitor,
    pub cluster: Option<Cluster>,
    pub data_dir: PathBuf,
    pub tls: Option<Arc<Tls>>,
    /// All of the broker's, those for AMQP too.
    pub listeners: Vec<Listener>,
    pub http: Option<TcpListener>,
    pub https: Option<TcpListener>,
    pub metrics: Option<TcpListener>,
    /// A file to import before anybody is served.
    pub definitions: Option<PathBuf>,
}

/// The admin thread before it runs. The cores need its observer first.
pub struct Admin {
    notices: Arc<Notices>,
    logins: mpsc::UnboundedReceiver<Login>,
}

/// Takes the operator's socket away when it is dropped.
pub struct Running(OperatorSocket);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.remove();
    }
}

impl Admin {
    /// `topology` is the one that the cores start with.
    pub fn new(topology: Topology) -> Self {
        let (sender, logins) = mpsc::unbounded_channel();
        Self { notices: Notices::new(topology, sender).into(), logins }
    }

    pub fn observer(&self) -> Observer {
        let notices = self.notices.clone();
        Arc::new(move |notice| notices.hear(notice))
    }

    pub fn start(mut self, setup: Setup) -> anyhow::Result<Running> {
        let Setup { cores, monitor, cluster, data_dir, tls, listeners, http, https, metrics, definitions } = setup;
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().max_blocking_threads(HELPERS_MAX).thread_name("admin-helper").build()?;
        let socket = OperatorSocket::in_directory(&data_dir)?;
        let view = cluster.as_ref().map(|cluster| runtime.block_on(cluster.view()));
        let node = view.as_ref().map_or_else(host::node_name, |view| members::name_of(&view.own_address));
        let usual_cluster_name =
            view.map_or_else(|| node.clone(), |view| format!("leveret-{:08x}", view.cluster as u32));
        let (started, notices) = (Instant::now(), self.notices);
        let (passwords, trends, sessions, shovels) = Default::default();
        let broker = Arc::new(Broker {
            node,
            usual_cluster_name,
            started,
            data_dir,
            listeners,
            tls,
            passwords,
            trends,
            sessions,
            list_turns: Semaphore::new(LISTS_MAX).into(),
            shovels,
            cluster,
            cores,
            monitor,
            notices,
        });
        if let Some(cluster) = &broker.cluster {
            runtime.spawn(peers::serve(broker.clone(), cluster.inquiries()));
        }
        if let Some(path) = definitions {
            import_at_start(&runtime, &broker, &path).with_context(|| format!("cannot import {}", path.display()))?;
        }

        let (api, entered) = (routes::router(broker.clone()), runtime.enter());
        let sites = [
            (http, None, api.clone()),
            (https, broker.tls.clone(), api.clone()),
            (metrics, None, metrics::router(broker.clone())),
        ];
        for (listener, tls, router) in sites {
            let Some(listener) = listener else { continue };
            listener.set_nonblocking(true)?;
            tokio::spawn(server::serve_network(listener.try_into()?, tls, router));
        }
        match socket.bind() {
            Ok(listener) => drop(tokio::spawn(server::serve_operator(listener, api))),
            Err(error) => tracing::warn!("`leveret ctl --data-dir` will not work: cannot make its socket: {error}"),
        }
        let notices = broker.notices.clone();
        tokio::spawn(async move { notices.replica.keep_up().await });
        tokio::spawn(shovel::supervise(broker.clone()));
        drop(entered);
        let check_logins = async move {
            while let Some(login) = self.logins.recv().await {
                tokio::spawn(broker.clone().check_login(login));
            }
        };
        std::thread::Builder::new().name("admin".into()).spawn(move || runtime.block_on(check_logins))?;
        Ok(Running(socket))
    }
}

fn import_at_start(runtime: &Runtime, broker: &Broker, path: &Path) -> anyhow::Result<()> {
    let import = Import { mode: Mode::AtStart, vhost: None, author: None };
    let report = runtime.block_on(import.run(broker, std::fs::read(path)?.into()))?;
    report.without_effect.iter().for_each(|note| tracing::info!("no effect: {}", printable(note)));
    tracing::info!("imported {} ({} changes)", path.display(), report.changes.len());
    if !broker.topology().settings().any(|(key, _)| matches!(key, Key::User(_))) {
        tracing::warn!("there is no user; add one to the file, or with `leveret ctl --data-dir DIR add_user`");
    }
    Ok(())
}

/// A panic ends the process, so no lock is ever seen poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
