//! Starting and stopping the cores' threads, and reaching them from outside.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use glommio::{LocalExecutorBuilder, Placement};

use super::jobs::Jobs;
use super::mailbox::{Bell, Mailbox};
use super::reactor::{self, Parts};
use super::sockets::Arrival;
use super::{Clock, Tls, fail, machine, spawn};
use crate::base::CoreId;
use crate::mail::Notice;
use crate::shard::Shard;
use crate::stats::Endpoints;
use crate::topology::Identity;
use crate::wire::Code;

/// How long clients get to answer a stop, and mail to come to rest.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// Hears the cores' notices, on their own threads, so it must not wait.
pub type Observer = Arc<dyn Fn(Notice) + Send + Sync>;

pub struct Plan {
    /// The CPUs that the cores are pinned to, in turn.
    pub cpus: Vec<usize>,
    pub busy_poll: bool,
    pub clock: Clock,
    pub observer: Observer,
}

pub enum Control {
    Accept(Arrival),
    Run(Box<dyn FnOnce(&mut Shard) + Send>),
    End,
}

#[derive(Clone)]
pub struct Handle {
    controls: Sender<Control>,
    bell: Arc<Bell>,
    sockets: Arc<AtomicUsize>,
}

impl Handle {
    /// A core that has ended hears nothing.
    pub fn send(&self, control: Control) {
        self.controls.send(control).ok();
        self.bell.ring();
    }
}

/// One socket in its core's count, until it is dropped.
pub struct Place(Arc<AtomicUsize>);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[derive(Clone)]
pub struct Cores {
    handles: Arc<[Handle]>,
    ended: Arc<AtomicUsize>,
}

impl Cores {
    /// Returns when every core runs.
    pub fn start(shards: Vec<Shard>, plan: &Plan) -> io::Result<Self> {
        let bells = shards.iter().map(|_| Bell::new()).collect::<io::Result<Vec<_>>>()?;
        let (senders, receivers): (Vec<_>, Vec<_>) = shards.iter().map(|_| channel()).unzip();
        let handle =
            |(controls, bell): (_, &Arc<Bell>)| Handle { controls, bell: bell.clone(), sockets: Arc::default() };
        let cores = Self { handles: senders.into_iter().zip(&bells).map(handle).collect(), ended: Arc::default() };
        let links = Mailbox::mesh(&bells).into_iter().zip(receivers).zip(Jobs::start(&cores.handles)?);
        for (at, (shard, ((mailboxes, controls), jobs))) in shards.into_iter().zip(links).enumerate() {
            let (bell, observer, cpu) = (bells[at].clone(), plan.observer.clone(), plan.cpus[at % plan.cpus.len()]);
            let parts = Parts {
                shard,
                jobs,
                mailboxes,
                bell,
                controls,
                observer,
                clock: plan.clock,
                busy_poll: plan.busy_poll,
                may_spin: bells.len() <= plan.cpus.len(),
            };
            let ended = cores.ended.clone();
            spawn(format!("core-{at}"), move || {
                // glommio's own pinning reads /sys, which a chroot may lack.
                machine::confine_to(&[cpu])
                    .unwrap_or_else(|error| fail(format_args!("cannot pin a core to CPU {cpu}: {error}")));
                // A short preemption timer can park the executor with runnable tasks. Turns are bounded instead.
                let builder = || LocalExecutorBuilder::new(Placement::Unbound).preempt_timer(Duration::from_secs(3600));
                let executor = machine::with_locked_memory(|| Ok(builder().io_memory(65536).make()?));
                let executor =
                    executor.unwrap_or_else(|error| fail(format_args!("cannot start a core on CPU {cpu}: {error}")));
                executor.run(reactor::run(parts)).close().unwrap_or_else(|failure| fail(failure));
                ended.fetch_add(1, Relaxed);
                // Other threads may still hold the task's waker, which needs its executor.
                loop {
                    std::thread::park();
                }
            })?;
        }
        cores.ask_all(|_| ());
        Ok(cores)
    }

    pub fn count(&self) -> usize {
        self.handles.len()
    }

    /// Runs something in a core's next turn, so it must be short.
    pub fn run(&self, core: CoreId, run: impl FnOnce(&mut Shard) + Send + 'static) {
        self.handles[core.index()].send(Control::Run(Box::new(run)));
    }

    /// Asks every core, and waits for the answers, which come in any order.
    pub fn ask_all<T: Send + 'static>(&self, ask: impl Fn(&mut Shard) -> T + Clone + Send + 'static) -> Vec<T> {
        let (sender, answers) = channel();
        for (core, (sender, ask)) in CoreId::all(self.count()).zip(std::iter::repeat_n((sender, ask), self.count())) {
            self.run(core, move |shard| drop(sender.send(ask(shard))));
        }
        answers.into_iter().collect()
    }

    pub fn socket_count(&self) -> usize {
        self.handles.iter().map(|handle| handle.sockets.load(Relaxed)).sum()
    }

    /// Gives a stream socket to the core that has the fewest. With `vouched`, its client needs no password.
    pub fn adopt(&self, descriptor: OwnedFd, endpoints: Endpoints, tls: Option<Arc<Tls>>, vouched: Option<Identity>) {
        let handle = self.handles.iter().min_by_key(|handle| handle.sockets.load(Relaxed)).expect("there is a core");
        handle.sockets.fetch_add(1, Relaxed);
        handle.send(Control::Accept(Arrival {
            descriptor,
            endpoints,
            tls,
            vouched,
            place: Place(handle.sockets.clone()),
        }));
    }

    /// Closes the connections, lets what they held come back, and syncs.
    pub fn stop(&self) {
        let close = |shard: &mut Shard| {
            shard.close_connections(
                &Code::ConnectionForced.because("broker forced connection closure with reason 'shutdown'"),
            );
            shard.mail_waiting() == 0
        };
        // Each round takes a turn of every core, and so moves all mail one step.
        let (deadline, mut quiet_rounds) = (Instant::now() + STOP_TIMEOUT, 0);
        while (quiet_rounds < 4 || self.socket_count() > 0) && Instant::now() < deadline {
            quiet_rounds = if self.ask_all(close).contains(&false) { 0 } else { quiet_rounds + 1 };
            std::thread::sleep(Duration::from_millis(1));
        }
        self.handles.iter().for_each(|handle| handle.send(Control::End));
        while self.ended.load(Relaxed) < self.count() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
