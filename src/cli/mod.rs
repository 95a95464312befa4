//! The command line.

mod check;
mod cluster;
mod config;
mod ctl;
mod first_start;
mod listeners;
mod perf;
mod serve;
mod values;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

#[derive(Parser)]
#[command(name = "leveret", version, about)]
enum Command {
    /// Run the broker
    Serve(Box<serve::Args>),
    /// Manage a running broker, with rabbitmqctl's verbs
    Ctl(ctl::Args),
    /// Put load on any AMQP 0-9-1 broker and measure it
    Perf(perf::Args),
    /// Verify a stopped broker's data, and repair it
    Check(check::Args),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => with_config(*args).and_then(serve::run),
        Command::Ctl(args) => return ctl::run(args),
        Command::Completions { shell } => print_completions(shell),
        Command::Perf(args) => perf::run(args),
        Command::Check(args) => check::run(args),
    };
    outcome.inspect_err(|error| eprintln!("leveret: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Reads the command line again, over the defaults that the configuration file gives.
fn with_config(args: serve::Args) -> anyhow::Result<serve::Args> {
    let Some(path) = &args.config else { return Ok(args) };
    let serve = config::apply(path, <serve::Args as clap::Args>::augment_args(clap::Command::new("serve")))?;
    Ok(serve::Args::from_arg_matches(&serve.get_matches_from(std::env::args_os().skip(1)))?)
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "leveret", &mut script);
    Ok(print(&script)?)
}

/// A reader such as `head` may leave early.
fn print(text: &[u8]) -> io::Result<()> {
    io::stdout()
        .write_all(text)
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}
