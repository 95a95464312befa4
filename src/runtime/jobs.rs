//! The store's slow work. Syncs go through the core's ring, and the rest to side threads.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::mpsc::{Sender, channel};
use std::task::{Context, Poll};

use glommio::io::BufferedFile;

use super::cores::{Control, Handle};
use super::disk::{Files, warm};
use super::{fail, spawn};
use crate::shard::Shard;
use crate::store::{Disk, During, Job};

/// The file that was synced last. A log never uses a name twice.
type Kept = Option<(PathBuf, BufferedFile)>;

/// A core's ways to the side threads.
pub struct Helpers {
    warmer: Sender<(PathBuf, Range<u64>)>,
    remover: Sender<PathBuf>,
}

impl Helpers {
    /// Each core has its own reader, so that a cold backlog waits for no other. They share the one that deletes.
    pub fn start(cores: &[Handle]) -> io::Result<Vec<Self>> {
        let (remover, doomed) = channel::<PathBuf>();
        let remove =
            |path: PathBuf| Files::default().remove(&path).during("remove", &path).unwrap_or_else(|it| fail(it));
        spawn("remover", move || doomed.into_iter().for_each(remove))?;
        let start = |core: &Handle| {
            let ((warmer, wanted), core) = (channel::<(PathBuf, Range<u64>)>(), core.clone());
            let fetch = move |(path, range): (PathBuf, Range<u64>)| {
                warm(&path, range.clone()).during("read", &path).unwrap_or_else(|it| fail(it));
                core.send(Control::Run(Box::new(|shard| shard.warmed(path, range))));
            };
            spawn("reader", || wanted.into_iter().for_each(fetch)).map(|()| Self { warmer, remover: remover.clone() })
        };
        cores.iter().map(start).collect()
    }
}

enum Syncer {
    Idle(Kept),
    Running(Pin<Box<dyn Future<Output = Kept>>>),
    Done(Kept),
}

pub struct Jobs {
    helpers: Helpers,
    syncer: Syncer,
    sync_began_us: u64,
}

async fn sync(paths: Vec<PathBuf>, mut kept: Kept) -> Kept {
    for path in paths {
        let file = match kept.take_if(|(known, _)| *known == path) {
            Some((_, file)) => file,
            None => {
                let file = File::open(&path).during("open", &path).unwrap_or_else(|it| fail(it));
                // SAFETY: the descriptor is open, and its ownership passes on.
                unsafe { BufferedFile::from_raw_fd(file.into_raw_fd()) }
            }
        };
        file.fdatasync().await.map_err(io::Error::from).during("sync", &path).unwrap_or_else(|it| fail(it));
        if let Some((_, earlier)) = kept.replace((path, file)) {
            earlier.close().await.ok();
        }
    }
    kept
}

impl Jobs {
    pub fn new(helpers: Helpers) -> Self {
        Self { helpers, syncer: Syncer::Idle(None), sync_began_us: 0 }
    }

    pub fn start(&mut self, shard: &mut Shard, now_us: u64) {
        for job in shard.take_jobs() {
            match job {
                Job::Sync(paths) => {
                    let Syncer::Idle(kept) = &mut self.syncer else { unreachable!("one sync runs at a time") };
                    (self.syncer, self.sync_began_us) = (Syncer::Running(Box::pin(sync(paths, kept.take()))), now_us);
                }
                Job::Warm(path, range) => drop(self.helpers.warmer.send((path, range))),
                Job::Remove(path) => drop(self.helpers.remover.send(path)),
            }
        }
    }

    pub fn is_syncing(&self) -> bool {
        !matches!(self.syncer, Syncer::Idle(_))
    }

    /// Moves the running sync on, and says whether it is over.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> bool {
        if let Syncer::Running(running) = &mut self.syncer
            && let Poll::Ready(kept) = running.as_mut().poll(cx)
        {
            self.syncer = Syncer::Done(kept);
        }
        matches!(self.syncer, Syncer::Done(_))
    }

    pub fn finish(&mut self, shard: &mut Shard, now_us: u64) {
        if let Syncer::Done(kept) = &mut self.syncer {
            self.syncer = Syncer::Idle(kept.take());
            shard.stats().sync_us.add(now_us - self.sync_began_us, 1);
            shard.synced();
        }
    }
}
