//! `leveret serve`: starts the broker, and stops it on a signal.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing_subscriber::EnvFilter;

use super::listeners::{self, Listeners};
use super::values::{Cpus, Memory};
use super::{cluster, first_start};
use crate::admin::{self, Admin};
use crate::base::limits::{CORES_MAX, MIB};
use crate::cluster::{Cluster, Saved};
use crate::runtime::disk::{Files, lock};
use crate::runtime::{self, Clock, Cores, Monitor, Plan, Tls, machine};
use crate::shard::{self, Settings, Shard};
use crate::store::{self, Disk, Setup, Tuning};

#[derive(clap::Args)]
pub struct Args {
    /// A TOML file whose keys are these flags. Variables and flags override it
    #[arg(long, value_name = "FILE", env = "LEVERET_CONFIG")]
    pub config: Option<PathBuf>,
    /// Where messages and definitions are kept
    #[arg(long, value_name = "DIR", env = "LEVERET_DATA_DIR", default_value = "leveret-data")]
    data_dir: PathBuf,
    /// How many cores to run [default: one for each CPU that affinity and the cgroup quota allow]
    #[arg(long, value_name = "N", env = "LEVERET_CORES", value_parser = clap::value_parser!(u16).range(1..=CORES_MAX as i64))]
    cores: Option<u16>,
    /// The CPUs to pin the cores to, such as 0-3,8
    #[arg(long, value_name = "LIST", env = "LEVERET_CPUS")]
    cpus: Option<Cpus>,
    /// Block publishers above this much memory: a size, or a share of the host's or the cgroup's
    #[arg(long, value_name = "SIZE", env = "LEVERET_MEMORY_LIMIT", default_value = "60%")]
    memory_limit: Memory,
    /// Block publishers below this much free disk space
    #[arg(long, value_name = "SIZE", env = "LEVERET_DISK_FREE_LIMIT", default_value = "128MiB")]
    disk_free_limit: ByteSize,
    /// Never sleep: lower latency, for a whole CPU a core
    #[arg(long, env = "LEVERET_BUSY_POLL", value_parser = clap::builder::BoolishValueParser::new())]
    busy_poll: bool,
    /// What to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", env = "LEVERET_LOG", default_value = "info")]
    log: tracing::Level,
    #[command(flatten)]
    listeners: listeners::Args,
    #[command(flatten)]
    first_start: first_start::Args,
    #[command(flatten)]
    cluster: cluster::Args,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    start_logging(args.log);
    let (cpus, count) = choose_cpus(&args)?;
    machine::check_io_uring()?;
    let sockets_max = machine::sockets_max(count);
    let directory = args.data_dir.display();
    Files::default()
        .create_directory(&args.data_dir)
        .with_context(|| format!("cannot create {directory}; give another --data-dir"))?;
    let _lock = lock(&args.data_dir)
        .with_context(|| format!("cannot use {directory}; stop that one or give another --data-dir"))?;
    let bound = args.listeners.bind(args.cluster.cluster_tls_ca.is_some())?;
    let (listeners, announcements) = bound.describe();
    let Listeners { amqp, amqps, http, https, metrics, tls } = bound;

    let links = args.cluster.bind(tls.as_ref())?;

    let clock = Clock::start();
    let (shards, saved) = recover(&args, count, clock)?;
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let admin = Admin::new(shards[0].topology().clone());
    let (cluster, unstarted) = Cluster::new();
    let cores = Cores::start(
        shards,
        &Plan { cpus, busy_poll: args.busy_poll, clock, observer: cluster.observer(admin.observer()) },
    )?;
    let monitor = Monitor::start(&args.data_dir, args.memory_limit.0, args.disk_free_limit.0, cores.clone())?;
    let cluster = saved.is_some().then_some(cluster);
    if let Some((cluster::Bound { peers, listener, credentials }, saved)) = links.zip(saved) {
        let (cores, monitor, first) = (cores.clone(), monitor.clone(), args.first_start.request(machine::entropy()?));
        let setup = crate::cluster::Setup { peers, listener, credentials, saved, cores: cores.clone(), monitor, first };
        let ready = unstarted.start(setup)?;
        while ready.recv_timeout(Duration::from_millis(50)).is_err() {
            if signals.pending().any(|signal| signal != SIGHUP) {
                cores.stop();
                return Ok(());
            }
        }
    }
    let (data_dir, definitions) = (std::path::absolute(&args.data_dir)?, args.first_start.definitions);
    let setup = admin::Setup {
        cores: cores.clone(),
        monitor,
        cluster: cluster.clone(),
        data_dir,
        tls: tls.clone(),
        listeners,
        http,
        https,
        metrics,
        definitions,
    };
    let _admin = admin.start(setup).inspect_err(|_| cores.stop())?;
    for (listener, tls) in [(amqp, None), (amqps, tls.clone())] {
        listener.map(|listener| runtime::listen(listener, tls, cores.clone(), sockets_max)).transpose()?;
    }
    tracing::info!("{} (cores: {count}, data: {directory})", announcements[0]);
    announcements[1..].iter().for_each(|line| tracing::info!("{line}"));
    tell_systemd(NotifyState::Ready);

    signals.forever().take_while(|signal| *signal == SIGHUP).for_each(|_| reload(tls.as_deref()));
    tell_systemd(NotifyState::Stopping);
    tracing::info!("stopping");
    cluster.iter().for_each(Cluster::hand_over);
    cores.stop();
    Ok(())
}

fn tell_systemd(state: NotifyState<'_>) {
    sd_notify::notify(&[state]).unwrap_or_else(|error| tracing::warn!("cannot notify the service manager: {error}"));
}

fn reload(tls: Option<&Tls>) {
    match tls.map(Tls::reload) {
        Some(Ok(())) => tracing::info!("reloaded the certificates"),
        Some(Err(error)) => tracing::error!("keeping the old certificates: {error:#}"),
        None => tracing::info!("there are no certificates to reload"),
    }
}

fn start_logging(level: tracing::Level) {
    let filter = EnvFilter::new(format!("error,openraft=off,leveret={level}"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).log_internal_errors(false);
    logs.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
    // A core that has panicked takes its queues with it, so nothing may go on.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

/// The CPUs, and how many cores to run on them.
fn choose_cpus(args: &Args) -> anyhow::Result<(Vec<usize>, usize)> {
    let allowed = machine::allowed_cpus()?;
    let cpus = args.cpus.as_ref().map_or(&allowed, |cpus| &cpus.0);
    let foreign = cpus.iter().find(|cpu| !allowed.contains(cpu));
    ensure!(foreign.is_none(), "--cpus names CPU {}, and this process may use only {allowed:?}", foreign.unwrap_or(&0));
    machine::confine_to(cpus)?;
    let usable = std::thread::available_parallelism()?.get().min(CORES_MAX);
    let count = args.cores.map_or(usable, usize::from);
    if count > usable {
        tracing::warn!("{count} cores share {usable} CPUs, which is slower than one core a CPU");
    }
    Ok((cpus.clone(), count))
}

fn recover(args: &Args, cores: usize, clock: Clock) -> anyhow::Result<(Vec<Shard>, Option<Saved>)> {
    let (disk, secret) = (|| Box::new(Files::default()) as _, u32::from_le_bytes(machine::entropy()?));
    let mut stores =
        store::open(&Setup { root: &args.data_dir, disk: &disk, tuning: Tuning::for_cores(cores), secret }, cores)?;
    let salt = machine::entropy()?;
    let first = || args.first_start.request(salt);
    let (seed, unfinished_bytes) = (u128::from_le_bytes(machine::entropy()?), args.memory_limit.0 as usize / 8 / cores);
    let settings = Settings { now: clock.now(), seed, unfinished_bytes: unfinished_bytes.max(MIB), first: &first };
    let saved = Saved::load(&mut stores, args.cluster.cluster.as_deref())?;
    Ok((shard::start_member(stores, &settings, saved.as_ref().map(Saved::membership))?, saved))
}
