//! The command line.

mod check;
mod perf;
mod serve;
mod values;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "leveret", version, about)]
enum Command {
    /// Run the broker
    Serve(serve::Args),
    /// Put load on any AMQP 0-9-1 broker and measure it
    Perf(perf::Args),
    /// Verify a stopped broker's data, and repair it
    Check(check::Args),
}

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::run(args),
        Command::Perf(args) => perf::run(args),
        Command::Check(args) => check::run(args),
    };
    outcome.inspect_err(|error| eprintln!("leveret: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
