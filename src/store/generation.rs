//! Opening a data directory for any number of cores. A new number makes a new generation of logs, which get their
//! queues' share of the index and hard links to the segments; compaction later sorts the bytes out.

use std::path::Path;

use super::disk::{Disk, During, Failure};
use super::image::Image;
use super::layout::{BLOCK_BYTES, LogDir, Manifest, unseal};
use super::recovery::Recovered;
use super::{Store, Tuning};
use crate::base::limits::MIB;

/// How much of the backlog is checked before the broker starts.
const VERIFY_BYTES: u64 = 256 * MIB as u64;

pub struct Setup<'a> {
    pub root: &'a Path,
    /// Gives a handle on the file system. Each store gets its own.
    pub disk: &'a dyn Fn() -> Box<dyn Disk>,
    pub tuning: Tuning,
    /// Random. It is used only when the directory is new.
    pub secret: u32,
}

/// Recovers the directory and starts a store for each core. Nothing is changed until all logs have been read.
pub fn open(setup: &Setup<'_>, cores: usize) -> Result<Vec<Store>, Failure> {
    let (disk, root) = (&mut *(setup.disk)(), setup.root);
    let mut manifest = match read_manifest(disk, root)? {
        Some(manifest) => manifest,
        None => {
            let empty = Manifest { generation: 0, cores: 0, secret: setup.secret };
            empty.write(disk, root).map(|()| empty)?
        }
    };
    let read = |disk: &mut dyn Disk, manifest: Manifest, verify_bytes| -> Result<Vec<_>, _> {
        manifest.logs(root).map(|dir| Recovered::read(disk, dir, verify_bytes / u64::from(manifest.cores))).collect()
    };
    let mut logs = read(disk, manifest, VERIFY_BYTES)?;
    // A kill may have come between the last change of the manifest and its sync.
    disk.sync(root).during("sync", root)?;
    remove_other_generations(disk, root, manifest)?;
    if logs.len() != cores {
        manifest = Manifest { generation: manifest.generation + 1, cores: cores as u16, ..manifest };
        repartition(setup, logs, manifest)?;
        remove_other_generations(disk, root, manifest)?;
        logs = read(disk, manifest, 0)?;
    }
    let start = |log: Recovered| {
        log.seal(disk).and_then(|()| Store::of((setup.disk)(), log.dir, log.image, setup.tuning)?.start())
    };
    logs.into_iter().map(start).collect()
}

/// `None` if the directory is new.
pub(super) fn read_manifest(disk: &mut dyn Disk, root: &Path) -> Result<Option<Manifest>, Failure> {
    let names = disk.list(root).during("list", root)?;
    let used = names.iter().any(|(name, _)| name == "manifest" || Manifest::parse_log_name(name).is_some());
    used.then(|| unseal(disk, &Manifest::path(root))).transpose()
}

fn remove_other_generations(disk: &mut dyn Disk, root: &Path, current: Manifest) -> Result<(), Failure> {
    for (name, _) in disk.list(root).during("list", root)? {
        if Manifest::parse_log_name(&name).is_some_and(|(generation, _)| generation != current.generation) {
            let path = root.join(name);
            disk.remove(&path).during("remove", &path)?;
        }
    }
    Ok(())
}

fn repartition(setup: &Setup<'_>, old: Vec<Recovered>, manifest: Manifest) -> Result<(), Failure> {
    let (disk, cores) = (&mut *(setup.disk)(), usize::from(manifest.cores));
    let mut images = vec![Image::default(); cores];
    let mut sources = std::collections::BTreeMap::new();
    let old_cores = old.len();
    for log in old {
        log.seal(disk)?;
        sources.extend(log.image.segments().into_iter().map(|id| (id, log.dir.segment(id))));
        for (key, lane) in log.image.lanes {
            images[key.queue.core(cores).index()].lanes.insert(key, lane);
        }
    }
    for (done, (dir, image)) in manifest.logs(setup.root).zip(images).enumerate() {
        if old_cores > 0 {
            tracing::info!("moving the queues of {old_cores} cores to {cores}: core {} of {cores}", done + 1);
        }
        disk.create_directory(&dir.path).during("create", &dir.path)?;
        for id in image.segments() {
            disk.link(&sources[&id], &dir.segment(id)).during("link", &sources[&id])?;
        }
        create_control(disk, &dir)?;
        Store::of((setup.disk)(), dir, image, setup.tuning)?.start()?.close()?;
    }
    disk.sync(setup.root).during("sync", setup.root)?;
    manifest.write(disk, setup.root)
}

/// Makes a blank control file, for a store that is about to start.
pub(super) fn create_control(disk: &mut dyn Disk, dir: &LogDir) -> Result<(), Failure> {
    let control = dir.control();
    disk.create(&control).during("create", &control)?;
    disk.allocate(&control, 0..BLOCK_BYTES as u64).during("allocate space for", &control)
}
