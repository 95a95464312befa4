//! `leveret perf`: runs workloads one after another and prints what they measured.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::perf::{self, Overrides, Process, Target};

#[derive(clap::Args)]
pub struct Args {
    /// Named workloads, which flags override. With none, the flags alone describe the load
    #[arg(value_name = "WORKLOAD", value_parser = perf::workload_names())]
    workloads: Vec<String>,
    /// The broker. The user and the password default to guest. For TLS: amqps://HOST?cacertfile=FILE
    // A string, because clap would repeat a URI that fails to parse, password and all.
    #[arg(long, env = "LEVERET_URI", hide_env_values = true, default_value = "amqp://127.0.0.1:5672/%2f")]
    uri: String,
    /// The broker's process on this machine, to report its CPU time and memory
    #[arg(long)]
    pid: Option<u32>,
    /// Print one JSON object a line in place of the table
    #[arg(long)]
    json: bool,
    /// Write each latency histogram to DIR/WORKLOAD.hgrm, in milliseconds
    #[arg(long, value_name = "DIR")]
    hgrm: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Load")]
    overrides: Overrides,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let workloads = args.overrides.apply(&args.workloads)?;
    let target = Target {
        uri: args.uri.parse().context("--uri")?,
        process: args.pid.map(Process::find).transpose()?,
        interrupted: catch_signals()?,
    };
    if let Some(directory) = &args.hgrm {
        std::fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
    }
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let (mut out, mut table, mut failed) = (std::io::stdout(), perf::Table::default(), Vec::new());
    for (name, settings) in &workloads {
        for row in perf::run(&target, name, settings).context(name.clone())? {
            writeln!(out, "{}", if args.json { serde_json::to_string(&row)? } else { table.format(&row) })?;
            if let Some(directory) = &args.hgrm {
                row.write_hgrm(directory)?;
            }
            failed.extend(row.violations.iter().map(|violation| format!("{name}: {violation}")));
        }
    }
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(())
}

/// The first signal sets the flag, so that the run can clean up. A second one ends the process.
fn catch_signals() -> std::io::Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, flag.clone())?;
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag)
}
