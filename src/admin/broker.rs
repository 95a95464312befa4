//! The broker as the admin thread sees it, and the questions that it puts to the cores.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::net::UnixStream;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;

use super::api::overview::Trends;
use super::api::policies::CLUSTER_NAME;
use super::call::Failure;
use super::lock;
use super::passwords::Passwords;
use super::replica::Replica;
use super::sessions::Sessions;
use super::shovel::Shovels;
use crate::base::{ConnectionId, CoreId, Name, QueueId};
use crate::cluster::Cluster;
use crate::mail::Notice;
use crate::runtime::{Cores, Monitor, Tls, Vitals};
use crate::shard::Shard;
use crate::stats::{ConnectionReport, CoreReport, Endpoints, QueueReport};
use crate::topology::{Identity, Key, QueueDef, Request, Setting, Topology, User};
use crate::wire::{self, Code};

/// How long a core works on a question in one turn.
const SLICE: Duration = Duration::from_micros(100);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Listener {
    /// As RabbitMQ names it.
    pub protocol: &'static str,
    pub address: SocketAddr,
}

pub type Login = (ConnectionId, Arc<User>, Vec<u8>);

/// Where the cores leave their notices.
pub struct Notices {
    pub replica: Replica,
    tickets: AtomicU32,
    waiting: Mutex<HashMap<u32, oneshot::Sender<Result<(), wire::Error>>>>,
    logins: mpsc::UnboundedSender<Login>,
}

impl Notices {
    pub fn new(topology: Topology, logins: mpsc::UnboundedSender<Login>) -> Self {
        Self { replica: Replica::new(topology), tickets: AtomicU32::new(0), waiting: Mutex::default(), logins }
    }

    pub fn hear(&self, notice: Notice) {
        match notice {
            Notice::Applied(changes) => self.replica.push(changes),
            Notice::Answered { ticket, outcome } => {
                let asker = lock(&self.waiting).remove(&ticket);
                asker.and_then(|asker| asker.send(outcome).ok());
            }
            Notice::Cluster(_) => {}
            Notice::CheckPassword { connection, user, attempt } => drop(self.logins.send((connection, user, attempt))),
        }
    }
}

pub struct Broker {
    pub node: String,
    pub usual_cluster_name: String,
    pub started: Instant,
    pub data_dir: PathBuf,
    pub listeners: Vec<Listener>,
    pub tls: Option<Arc<Tls>>,
    pub passwords: Passwords,
    pub trends: Mutex<Trends>,
    pub sessions: Sessions,
    pub list_turns: Arc<Semaphore>,
    pub shovels: Shovels,
    pub cluster: Option<Cluster>,
    pub(super) cores: Cores,
    pub(super) monitor: Monitor,
    pub(super) notices: Arc<Notices>,
}

impl Broker {
    /// Let go of it before waiting for anything.
    pub fn topology(&self) -> Arc<Topology> {
        self.notices.replica.current()
    }

    pub fn cores(&self) -> usize {
        self.cores.count()
    }

    pub fn vitals(&self) -> Vitals {
        self.monitor.vitals()
    }

    pub fn cluster_name(&self) -> String {
        let given = match self.topology().setting(&Key::Parameter { scope: None, name: CLUSTER_NAME.into() }) {
            Some(Setting::Parameter(parameter)) => serde_json::from_str(&parameter.json).ok(),
            _ => None,
        };
        given.unwrap_or_else(|| self.usual_cluster_name.clone())
    }

    /// Returns when the change is on disk and on every core.
    pub async fn request(&self, request: Request) -> Result<(), Failure> {
        // To meet several, the sequencer first copies the whole topology.
        let request = match request {
            Request::All(mut one) if one.len() == 1 => one.remove(0),
            other => other,
        };
        let (ticket, (asker, answer)) = (self.notices.tickets.fetch_add(1, Relaxed), oneshot::channel());
        lock(&self.notices.waiting).insert(ticket, asker);
        self.cores.run(CoreId::SEQUENCER, move |shard| shard.request(request, ticket));
        Ok(answer.await.map_err(Failure::unavailable)??)
    }

    /// A socket to a core, on which `identity` logs in without a password.
    pub fn connect(&self, identity: Identity) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let nowhere = (Ipv4Addr::LOCALHOST, 0).into();
        let endpoints = Endpoints { peer: nowhere, local: nowhere, tls: None };
        self.cores.adopt(theirs.into_std()?.into(), endpoints, None, Some(identity));
        Ok(ours)
    }

    pub async fn check_login(self: Arc<Self>, (connection, user, attempt): Login) {
        let is_right = self.passwords.check(&user, attempt).await;
        self.cores.run(connection.core, move |shard| shard.password_checked(connection, is_right));
    }

    /// Runs something short on a core.
    pub async fn ask<T: Send + 'static>(
        &self,
        core: CoreId,
        question: impl FnOnce(&mut Shard) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        ask(&self.cores, core, question).await
    }

    /// Asks about each item on its own core, a slice of a turn at a time. The answers keep the items' order.
    async fn ask_each<I: Send + 'static, T: Send + 'static>(
        &self,
        items: impl IntoIterator<Item = (CoreId, I)>,
        question: impl Fn(&mut Shard, I) -> Option<T> + Clone + Send + 'static,
    ) -> Result<Vec<T>, Failure> {
        let (mut shares, mut order): (Vec<_>, _) =
            (CoreId::all(self.cores()).map(|_| Vec::new()).collect(), Vec::new());
        for (core, item) in items {
            shares[core.index()].push(item);
            order.push(core);
        }
        let mut tasks = JoinSet::new();
        for (core, share) in CoreId::all(self.cores()).zip(shares).filter(|(_, share)| !share.is_empty()) {
            let (cores, question) = (self.cores.clone(), question.clone());
            tasks.spawn(async move { ask_in_slices(&cores, core, share, question).await.map(|all| (core, all)) });
        }
        let mut answers = HashMap::new();
        for outcome in tasks.join_all().await {
            let (core, all) = outcome?;
            answers.insert(core, all.into_iter());
        }
        Ok(order.iter().filter_map(|core| answers.get_mut(core)?.next()?).collect())
    }

    async fn ask_every_core<T: Send + 'static>(&self, question: fn(&mut Shard) -> T) -> Result<Vec<T>, Failure> {
        self.ask_each(CoreId::all(self.cores()).map(|core| (core, ())), move |shard, ()| Some(question(shard))).await
    }

    pub async fn core_reports(&self) -> Result<Vec<CoreReport>, Failure> {
        self.ask_every_core(Shard::report).await
    }

    /// Those of the queues that run on this node.
    pub async fn queues(
        &self,
        defs: Vec<Arc<QueueDef>>,
        with_age: bool,
    ) -> Result<Vec<(Arc<QueueDef>, QueueReport)>, Failure> {
        let placed = defs.into_iter().map(|def| (def.id.core(self.cores()), (def.id, def)));
        self.ask_each(placed, move |shard, (id, def)| Some((def, shard.queue_report(id, with_age)?))).await
    }

    pub async fn queue_reports(
        &self,
        ids: Vec<QueueId>,
        with_age: bool,
    ) -> Result<Vec<(QueueId, QueueReport)>, Failure> {
        let placed = ids.into_iter().map(|id| (id.core(self.cores()), id));
        self.ask_each(placed, move |shard, id| Some((id, shard.queue_report(id, with_age)?))).await
    }

    pub async fn connections(&self) -> Result<Vec<ConnectionReport>, Failure> {
        self.reports_of(self.ask_every_core(|shard| shard.connection_ids()).await?.concat()).await
    }

    pub async fn consuming_from(&self, queue: QueueId) -> Result<Vec<ConnectionId>, Failure> {
        let mut ids = self.ask(queue.core(self.cores()), move |shard| shard.consumers_of(queue)).await?;
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    pub async fn reports_of(&self, ids: Vec<ConnectionId>) -> Result<Vec<ConnectionReport>, Failure> {
        self.ask_each(ids.into_iter().map(|id| (id.core, id)), |shard, id| shard.connection_report(id)).await
    }

    pub async fn close(&self, ids: Vec<ConnectionId>, reason: Name) -> Result<(), Failure> {
        let error = Code::ConnectionForced.because(reason);
        let close = move |shard: &mut Shard, id| {
            shard.close_connection(id, &error);
            Some(())
        };
        self.ask_each(ids.into_iter().map(|id| (id.core, id)), close).await.map(drop)
    }
}

async fn ask<T: Send + 'static>(
    cores: &Cores,
    core: CoreId,
    question: impl FnOnce(&mut Shard) -> T + Send + 'static,
) -> Result<T, Failure> {
    let (asker, answer) = oneshot::channel();
    cores.run(core, move |shard| drop(asker.send(question(shard))));
    let answer = tokio::time::timeout(ANSWER_TIMEOUT, answer).await.ok().and_then(Result::ok);
    answer.ok_or_else(|| Failure::unavailable(format_args!("core {} does not answer", core.0)))
}

async fn ask_in_slices<I: Send + 'static, T: Send + 'static>(
    cores: &Cores,
    core: CoreId,
    items: Vec<I>,
    mut question: impl Fn(&mut Shard, I) -> T + Send + 'static,
) -> Result<Vec<T>, Failure> {
    let (mut answers, mut items) = (Vec::with_capacity(items.len()), items.into_iter());
    while items.len() > 0 {
        let slice = move |shard: &mut Shard| {
            let began = Instant::now();
            while items.len() > 0 && began.elapsed() < SLICE {
                answers.extend(items.by_ref().take(8).map(|item| question(shard, item)));
            }
            (answers, items, question)
        };
        (answers, items, question) = ask(cores, core, slice).await?;
    }
    Ok(answers)
}
