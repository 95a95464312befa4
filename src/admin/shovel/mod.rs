//! Shovels. Each is a parameter in the topology, and while that is there, a task on the admin thread.

mod ends;
mod plan;
mod pump;
mod source;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;

pub use self::plan::{Plan, hide_passwords};
use super::broker::Broker;
use super::convert::text;
use super::lock;
use super::members::Members;
use crate::base::Name;
use crate::topology::{Identity, Key, Parameter, Request, Setting};

pub const COMPONENT: &str = "shovel";
/// How long a shovel that is stopped may wait for the confirms of what it has published.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
const LEADER_CHECK: Duration = Duration::from_secs(1);

#[derive(Default, PartialEq, Eq)]
enum State {
    #[default]
    Starting,
    Running,
    /// Why. It may be waiting to try again.
    Terminated(String),
}

#[derive(Default)]
struct Status {
    state: State,
    is_blocked: bool,
    forwarded: u64,
    unroutable: u64,
    pending: u64,
    remaining: Option<u64>,
}

struct Shovel {
    broker: Arc<Broker>,
    vhost: Name,
    name: Name,
    plan: Plan,
    identity: Identity,
    status: Mutex<Status>,
}

struct Task {
    shovel: Arc<Shovel>,
    _stop: watch::Sender<()>,
    handle: JoinHandle<()>,
}

/// A parameter, and its task or why it has none.
type Entry = (Arc<Parameter>, Result<Task, String>);

#[derive(Default)]
pub struct Shovels(Mutex<BTreeMap<Key, Entry>>);

pub fn is_shovel(parameter: &Parameter) -> bool {
    parameter.scope.as_ref().is_some_and(|scope| *scope.name == *COMPONENT.as_bytes())
}

/// In a cluster, only the leader of the topology runs them.
pub async fn supervise(broker: Arc<Broker>) {
    let pause = if broker.cluster.is_some() { LEADER_CHECK } else { Duration::MAX };
    loop {
        let members = Members::of(&broker).await;
        if members.foreman() == Some(members.view.own) {
            broker.shovels.follow_topology(&broker, None);
        } else {
            lock(&broker.shovels.0).clear();
        }
        tokio::time::timeout(pause, broker.notices.replica.settings_changed.notified()).await.ok();
    }
}

impl Shovels {
    /// Starts and stops tasks, so that each parameter that may run has one. `restarted` gets a new one in any case.
    pub fn follow_topology(&self, broker: &Arc<Broker>, restarted: Option<&Key>) {
        let (topology, mut entries) = (broker.topology(), lock(&self.0));
        let mut older = std::mem::take(&mut *entries);
        for (key, setting) in topology.settings() {
            let Setting::Parameter(parameter) = setting else { continue };
            if !is_shovel(parameter) {
                continue;
            }
            let approved =
                Plan::of(parameter).and_then(|plan| Ok((plan.identity(parameter.author.as_ref(), &topology)?, plan)));
            let task = approved.map(|(identity, plan)| match older.remove(key) {
                Some((same, Ok(task))) if Arc::ptr_eq(&same, parameter) && restarted != Some(key) => task,
                replaced => {
                    let (vhost, name) = (key.vhost().cloned().unwrap_or_default(), parameter.name.clone());
                    let shovel =
                        Shovel { broker: broker.clone(), vhost, name, plan, identity, status: Mutex::default() };
                    Task::start(shovel.into(), key.clone(), replaced.and_then(|(_, task)| Some(task.ok()?.handle)))
                }
            });
            entries.insert(key.clone(), (parameter.clone(), task));
        }
    }

    /// The shovels of the virtual hosts that `wanted` accepts, as the API shows them.
    pub fn report(&self, broker: &Broker, wanted: impl Fn(&Name) -> bool) -> Vec<Value> {
        let write = |(key, (parameter, task)): (&Key, &Entry)| {
            let mut report = match task {
                Ok(task) => lock(&task.shovel.status).report(),
                Err(reason) => Status { state: State::Terminated(reason.clone()), ..Status::default() }.report(),
            };
            for (field, text) in Plan::of(parameter).iter().flat_map(Plan::describe) {
                report[field.replace('-', "_")] = text.into();
            }
            let vhost = key.vhost().filter(|vhost| wanted(vhost))?;
            let own = json!({ "name": text(&parameter.name), "vhost": text(vhost), "node": broker.node });
            Some(super::joined(report, own))
        };
        lock(&self.0).iter().filter_map(write).collect()
    }
}

impl Status {
    fn report(&self) -> Value {
        let mut report = json!({
            "type": "dynamic", "src_protocol": "amqp091", "dest_protocol": "amqp091",
            "blocked_status": if self.is_blocked { "blocked" } else { "running" },
            "forwarded": self.forwarded, "unroutable": self.unroutable, "pending": self.pending,
            "remaining": self.remaining.map_or("unlimited".into(), Value::from),
        });
        report["state"] = match &self.state {
            State::Starting => "starting",
            State::Running => "running",
            State::Terminated(reason) => {
                report["reason"] = reason.as_str().into();
                "terminated"
            }
        }
        .into();
        report
    }
}

impl Task {
    /// It waits for the task that it replaces, which keeps the messages in order.
    fn start(shovel: Arc<Shovel>, key: Key, replaced: Option<JoinHandle<()>>) -> Self {
        let ((stop_sender, mut stop), own) = (watch::channel(()), shovel.clone());
        let handle = tokio::spawn(async move {
            if let Some(replaced) = replaced {
                replaced.await.ok();
            }
            let run = own.run(stop.clone());
            let run_out = async {
                stop.changed().await.ok();
                sleep(DRAIN_TIMEOUT).await;
            };
            if tokio::select! { is_finished = run => is_finished, () = run_out => false } {
                own.delete(key).await;
            }
        });
        Self { shovel, _stop: stop_sender, handle }
    }
}

impl Shovel {
    fn enter(&self, state: State) {
        let mut status = lock(&self.status);
        match &state {
            same if *same == status.state => {}
            State::Terminated(reason) => {
                tracing::warn!(shovel = ?self.name, vhost = ?self.vhost, ?reason, "shovel failed")
            }
            _ => tracing::info!(shovel = ?self.name, vhost = ?self.vhost, "shovel connected"),
        }
        (status.state, status.is_blocked) = (state, false);
    }

    async fn delete(&self, key: Key) {
        let forwarded = lock(&self.status).forwarded;
        tracing::info!(shovel = ?self.name, vhost = ?self.vhost, forwarded, "shovel finished");
        if let Err(failure) = self.broker.request(Request::Clear(key)).await {
            self.enter(State::Terminated(format!("it has finished, and cannot delete itself: {failure}")));
        }
    }
}
