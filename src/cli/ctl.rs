//! `leveret ctl`: where the broker is, who asks, and the exit code.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use url::Url;

use crate::admin::printable;
use crate::ctl::{Api, Error, Session, Target, Verb};

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
#[command(
    after_help = "Exit codes: 0 done, 1 refused or failed, 2 wrong usage, 3 unreachable or unhealthy, 4 not allowed, 5 not found"
)]
pub struct Args {
    /// The broker's management API [default: http://127.0.0.1:15672]
    // A string, because clap would repeat a URL that fails to parse, password and all.
    #[arg(long, global = true, env = "LEVERET_URL", hide_env_values = true)]
    url: Option<String>,
    /// Who to log in as [default: guest]
    #[arg(long, short, global = true, env = "LEVERET_USER")]
    user: Option<String>,
    /// Other users of the host can see a flag, so prefer the variable
    #[arg(long, global = true, env = "LEVERET_PASSWORD", hide_env_values = true, default_value = "guest")]
    password: String,
    /// On the broker's host: go through its data directory, which needs no password [default without --url and
    /// --user: LEVERET_DATA_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The authorities to trust for https
    #[arg(
        long,
        global = true,
        env = "LEVERET_CA",
        value_name = "FILE",
        default_value = "/etc/ssl/certs/ca-certificates.crt"
    )]
    ca: PathBuf,
    /// The virtual host [default: /]
    #[arg(long, short = 'p', global = true)]
    vhost: Option<String>,
    /// Print JSON in place of tables
    #[arg(long, global = true)]
    json: bool,
    /// Print tables without their first row
    #[arg(long, short = 's', global = true, visible_alias = "silent")]
    no_table_headers: bool,
    /// Accepted as by rabbitmqctl; there is no chatter to turn off
    #[arg(long, short, global = true, hide = true)]
    quiet: bool,
    /// How long to wait for an answer
    #[arg(long, short, global = true, value_name = "SECONDS", default_value_t = 120)]
    timeout: u64,
    #[command(subcommand)]
    verb: Verb,
}

pub fn run(args: Args) -> ExitCode {
    let Err(error) = execute(args).and_then(|text| Ok(super::print(text.as_bytes()).context("cannot print")?)) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("leveret: {}", printable(&error.to_string()));
    error.exit_code().into()
}

fn parse_url(text: &str) -> anyhow::Result<Url> {
    let whole = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let url = Url::parse(&whole).context("--url")?;
    ensure!(!text.contains('@'), "--url takes no user; give --user and --password");
    Ok(url)
}

fn execute(args: Args) -> Result<String, Error> {
    let own = std::env::var_os("LEVERET_DATA_DIR").filter(|_| args.url.is_none() && args.user.is_none());
    let target = match args.data_dir.or(own.map(PathBuf::from)) {
        Some(directory) => Target::DataDir(directory),
        None => Target::Url {
            url: parse_url(args.url.as_deref().unwrap_or("http://127.0.0.1:15672"))?,
            user: args.user.unwrap_or_else(|| "guest".to_owned()),
            password: args.password,
            authorities: args.ca,
        },
    };
    let api = Api { target, timeout: Duration::from_secs(args.timeout) };
    let session = Session { api, vhost: args.vhost, json: args.json, headers: !args.no_table_headers };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start")?;
    runtime.block_on(session.run(args.verb))
}
