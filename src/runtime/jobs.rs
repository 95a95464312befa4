//! The store's slow work, on side threads. The kernel would hand a sync on the ring to a thread of its own as well, but
//! only at the core's next round through the rings, and the answer would need another.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc::{Sender, channel};
use std::time::Instant;

use super::cores::{Control, Handle};
use super::disk::{Files, warm};
use super::{fail, spawn};
use crate::store::{Disk, During, Failure, Job};

/// A core's ways to the side threads.
pub struct Jobs {
    syncer: Sender<Vec<PathBuf>>,
    warmer: Sender<(PathBuf, Range<u64>)>,
    remover: Sender<PathBuf>,
}

/// A thread that does one kind of job. A failed one ends the process.
fn worker<T: Send + 'static>(
    name: &str,
    work: impl FnMut(T) -> Result<(), Failure> + Send + 'static,
) -> io::Result<Sender<T>> {
    let (sender, jobs) = channel();
    let run = move || jobs.into_iter().try_for_each(work).unwrap_or_else(|failure| fail(failure));
    spawn(name, run).map(|()| sender)
}

fn syncer(core: Handle) -> impl FnMut(Vec<PathBuf>) -> Result<(), Failure> {
    // The file that was synced last. A log never uses a name twice.
    let mut kept: Option<(PathBuf, File)> = None;
    move |paths| {
        let began = Instant::now();
        for path in paths {
            let open = kept.take().filter(|(known, _)| *known == path).map(|(_, file)| file);
            let file = open.map_or_else(|| File::open(&path), Ok).during("open", &path)?;
            file.sync_data().during("sync", &path)?;
            kept = Some((path, file));
        }
        let took_us = began.elapsed().as_micros() as u64;
        core.send(Control::Run(Box::new(move |shard| {
            shard.stats().sync_us.add(took_us, 1);
            shard.synced();
        })));
        Ok(())
    }
}

fn warmer(core: Handle) -> impl FnMut((PathBuf, Range<u64>)) -> Result<(), Failure> {
    move |(path, range)| {
        warm(&path, range.clone()).during("read", &path)?;
        core.send(Control::Run(Box::new(|shard| shard.warmed(path, range))));
        Ok(())
    }
}

impl Jobs {
    /// Each core has its own threads to sync and to read, so that it waits for no other. They share the one that deletes.
    pub fn start(cores: &[Handle]) -> io::Result<Vec<Self>> {
        let remover = worker("remover", |path: PathBuf| Files::default().remove(&path).during("remove", &path))?;
        let start = |core: &Handle| {
            let (syncer, warmer) = (worker("syncer", syncer(core.clone()))?, worker("reader", warmer(core.clone()))?);
            Ok(Self { syncer, warmer, remover: remover.clone() })
        };
        cores.iter().map(start).collect()
    }

    pub fn hand_over(&self, job: Job) {
        match job {
            Job::Sync(paths) => drop(self.syncer.send(paths)),
            Job::Warm(path, range) => drop(self.warmer.send((path, range))),
            Job::Remove(path) => drop(self.remover.send(path)),
        }
    }
}
