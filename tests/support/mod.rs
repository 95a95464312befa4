//! Runs the real `leveret serve` for the end-to-end tests, on free ports and in a directory of its own.
//!
//! ```ignore
//! let mut broker = Broker::new(2).env("LEVERET_HTTP", "127.0.0.1:0").started();
//! let http = broker.address("HTTP");
//! broker.kill();
//! broker.start();
//! ```

#![allow(dead_code, reason = "each test binary uses a different part")]

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_leveret");

/// How long anything may take before a test gives up. It ends hangs, and measures nothing.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A directory on the disk that holds the build, since `/tmp` may be a small one in memory.
pub fn directory() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// The binary, deaf to the `LEVERET_*` variables of whoever runs the tests. `BINARY` may name another build.
pub fn command() -> Command {
    deaf(Command::new(std::env::var_os("BINARY").unwrap_or(BINARY.into())))
}

fn deaf(mut command: Command) -> Command {
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LEVERET_")) {
        command.env_remove(name);
    }
    command
}

/// Asks until there is an answer.
#[track_caller]
pub fn eventually<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A data directory, and at times a process on it. Dropping it kills the one and deletes the other.
pub struct Broker {
    /// These three take effect at the next start. A flag beats its variable.
    pub cores: usize,
    pub flags: Vec<OsString>,
    pub environment: BTreeMap<OsString, OsString>,
    /// A hard limit on open files for the next start.
    pub files_max: Option<u64>,
    home: TempDir,
    process: Option<Child>,
}

impl Broker {
    /// One that has not started yet. It will serve only AMQP, on a free port.
    pub fn new(cores: usize) -> Self {
        let broker = Self {
            cores,
            flags: Vec::new(),
            environment: BTreeMap::new(),
            files_max: None,
            home: directory(),
            process: None,
        };
        broker.env("LEVERET_AMQP", "127.0.0.1:0").env("LEVERET_HTTP", "off").env("LEVERET_METRICS", "off")
    }

    pub fn flags(mut self, flags: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.flags.extend(flags.into_iter().map(|flag| flag.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.insert(name.into(), value.as_ref().to_owned());
        self
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    /// The process's working directory, which has room for a test's own files.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn data(&self) -> PathBuf {
        self.home().join("data")
    }

    /// Starts the process with an empty log, and does not wait for it.
    pub fn spawn(&mut self) {
        assert!(!self.is_running(), "the broker runs already");
        let mut command = self.files_max.map_or_else(command, |most| {
            let mut shell = deaf(Command::new("sh"));
            shell.args(["-c", &format!("ulimit -n {most} && exec \"$0\" \"$@\""), BINARY]);
            shell
        });
        command.env("LEVERET_CORES", self.cores.to_string()).env("LEVERET_DATA_DIR", self.data());
        command.arg("serve").args(&self.flags).envs(&self.environment).current_dir(self.home());
        command.stdin(Stdio::null()).stderr(File::create(self.home().join("log")).unwrap());
        self.process = Some(command.spawn().unwrap());
    }

    /// Waits until it listens for AMQP. The error is the log of a broker that ended instead.
    pub fn try_start(&mut self) -> Result<(), String> {
        self.spawn();
        eventually("the broker to start", || match self.is_running() {
            true => self.listening("AMQP").map(|_| Ok(())),
            false => Some(Err(self.log())),
        })
    }

    pub fn start(&mut self) {
        self.try_start().expect("the broker should start");
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.wait();
        assert!(status.success(), "the broker ended with {status}");
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process()), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        let process = self.process.as_mut().expect("the broker has been started");
        let status = eventually("the broker to end", || process.try_wait().unwrap());
        self.process = None;
        status
    }

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| process.try_wait().unwrap().is_none())
    }

    pub fn pid(&self) -> u32 {
        self.process().id()
    }

    /// What the latest process has logged.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.home().join("log")).unwrap_or_default()).into_owned()
    }

    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("'{text}' in the log"), || self.log().contains(text).then_some(()));
    }

    /// Waits for the line `listening on ADDRESS for WHAT`.
    pub fn address(&self, what: &str) -> SocketAddr {
        eventually(&format!("a listener for {what}"), || self.listening(what))
    }

    /// The user guest on the virtual host `/`.
    pub fn uri(&self) -> String {
        format!("amqp://guest:guest@{}/%2f", self.address("AMQP"))
    }

    /// A figure of `/proc/PID/status`, such as `RssAnon`.
    pub fn memory_bytes(&self, field: &str) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
        line.split_whitespace().next().unwrap().parse::<usize>().unwrap() * 1024
    }

    fn process(&self) -> &Child {
        self.process.as_ref().expect("the broker has been started")
    }

    fn listening(&self, what: &str) -> Option<SocketAddr> {
        self.log().split_inclusive('\n').find_map(|line| {
            let (address, purpose) = line.split_once("listening on ")?.1.split_once(" for ")?;
            let rest = purpose.strip_prefix(what)?;
            (rest == "\n" || rest.starts_with(" (")).then(|| address.parse().unwrap())
        })
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            _ = process.kill().and_then(|()| process.wait());
        }
        if std::thread::panicking() {
            eprintln!("the broker's log:\n{}", self.log());
        }
    }
}
