//! A file system in memory that is as unkind as a real one may be. A power loss keeps any subset of the sectors and
//! directory operations that were not synced, and a failed sync leaves its pages cached but never written.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use bytes::Bytes;
use fastrand::Rng;
use leveret::store::{Disk, Job, Setup, Tuning};

pub const ROOT: &str = "data";
/// Small, so that short logs get holes too. The store needs its sealed blocks to fit one.
const SECTOR_BYTES: usize = 128;

/// Counts the changes so far. A sync covers those before the moment at which it began.
pub type Moment = u64;

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

#[derive(Clone, Default)]
struct File {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<(Moment, Change)>,
    cold: bool,
    views: Vec<(Range<usize>, Weak<[u8]>)>,
}

impl Change {
    /// Applies the part of the change that lies in the sectors that `keep` chooses.
    fn apply(&self, bytes: &mut Vec<u8>, resize: bool, keep: impl Fn(usize) -> bool) {
        match self {
            Self::Resize(len) if resize => bytes.resize(*len, 0),
            Self::Resize(_) => {}
            Self::Write(start, new) => {
                let end = (start + new.len()).min(bytes.len());
                for sector in (start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES)).filter(|sector| keep(*sector)) {
                    let part = (sector * SECTOR_BYTES).max(*start)..((sector + 1) * SECTOR_BYTES).min(end);
                    if !part.is_empty() {
                        bytes[part.clone()].copy_from_slice(&new[part.start - start..part.end - start]);
                    }
                }
            }
        }
    }
}

impl File {
    fn change(&mut self, now: Moment, change: Change) {
        let touched = match &change {
            Change::Write(start, new) => *start..start + new.len(),
            Change::Resize(len) => *len..usize::MAX,
        };
        self.views.retain(|(_, view)| view.strong_count() > 0);
        let viewed = self.views.iter().any(|(range, _)| range.start < touched.end && touched.start < range.end);
        assert!(!viewed, "bytes were overwritten or cut off while a view of them was held");
        change.apply(&mut self.cached, true, |_| true);
        self.unsynced.push((now, change));
    }

    fn lose_power(&mut self, rng: &mut Rng) {
        let (changes, style) = (self.unsynced.len(), rng.u8(0..4));
        let mut reach = || match style {
            0 => 0,
            1 => rng.usize(0..=changes),
            _ if rng.u8(0..16) > 0 => changes,
            _ => rng.usize(0..=changes),
        };
        let resizes = reach();
        let sectors: Vec<_> = (0..=self.cached.len() / SECTOR_BYTES).map(|_| reach()).collect();
        for (at, (_, change)) in self.unsynced.drain(..).enumerate() {
            change.apply(&mut self.durable, at < resizes, |sector| at < sectors[sector % sectors.len()]);
        }
        (self.cached, self.cold) = (self.durable.clone(), true);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Node {
    File(usize),
    Directory(usize),
}

/// Names that change together. `None` removes one.
type Renaming = Vec<(String, Option<Node>)>;

#[derive(Clone, Default)]
struct Directory {
    cached: BTreeMap<String, Node>,
    durable: BTreeMap<String, Node>,
    unsynced: Vec<(Moment, Renaming)>,
}

fn rename_in(names: &mut BTreeMap<String, Node>, renaming: Renaming) {
    for (name, node) in renaming {
        match node {
            Some(node) => names.insert(name, node),
            None => names.remove(&name),
        };
    }
}

#[derive(Clone, Default)]
pub struct State {
    files: Vec<File>,
    /// The first is the root.
    directories: Vec<Directory>,
    pub now: Moment,
    /// How many more operations succeed.
    pub fail_after: Option<u64>,
    /// All operations after the failed one fail too, as if the process had ended there.
    pub stays_failed: bool,
    pub failures: u64,
    pub capacity_bytes: Option<usize>,
}

impl State {
    fn step(&mut self) -> io::Result<()> {
        self.now += 1;
        let fails = self.fail_after == Some(0);
        self.fail_after = self.fail_after.and_then(|left| left.checked_sub(1).or(self.stays_failed.then_some(0)));
        self.failures += u64::from(fails);
        if fails { Err(io::Error::other("a simulated I/O error")) } else { Ok(()) }
    }

    fn find(&self, path: &Path) -> io::Result<Node> {
        path.to_str().unwrap().split('/').skip(1).try_fold(Node::Directory(0), |node, name| match node {
            Node::Directory(at) => self.directories[at].cached.get(name).copied().ok_or(ErrorKind::NotFound.into()),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        })
    }

    fn file(&mut self, path: &Path) -> io::Result<&mut File> {
        let Node::File(at) = self.find(path)? else { return Err(ErrorKind::IsADirectory.into()) };
        Ok(&mut self.files[at])
    }

    fn directory(&mut self, path: &Path) -> io::Result<&mut Directory> {
        let Node::Directory(at) = self.find(path)? else { return Err(ErrorKind::NotADirectory.into()) };
        Ok(&mut self.directories[at])
    }

    /// Changes names of one directory.
    fn name(&mut self, names: &[(&Path, Option<Node>)]) -> io::Result<()> {
        self.step()?;
        let name_of = |path: &Path| path.file_name().unwrap().to_str().unwrap().to_owned();
        let renaming: Renaming = names.iter().map(|(path, node)| (name_of(path), *node)).collect();
        let (now, directory) = (self.now, self.directory(names[0].0.parent().unwrap())?);
        rename_in(&mut directory.cached, renaming.clone());
        directory.unsynced.push((now, renaming));
        Ok(())
    }

    fn resize(&mut self, path: &Path, len: usize) -> io::Result<()> {
        let (now, growth) = (self.now, len.saturating_sub(self.file(path)?.cached.len()));
        if growth > 0 && self.capacity_bytes.is_some_and(|capacity| self.used_bytes() + growth > capacity) {
            return Err(ErrorKind::StorageFull.into());
        }
        self.file(path)?.change(now, Change::Resize(len));
        Ok(())
    }

    /// The path of every file.
    pub fn paths(&self) -> Vec<String> {
        let mut found = Vec::new();
        self.walk(ROOT, 0, &mut |directory, name, _| found.push(format!("{directory}/{name}")));
        found
    }

    fn walk(&self, path: &str, at: usize, each: &mut dyn FnMut(&str, &str, usize)) {
        for (name, node) in &self.directories[at].cached {
            match node {
                Node::File(file) => each(path, name, *file),
                Node::Directory(at) => self.walk(&format!("{path}/{name}"), *at, each),
            }
        }
    }

    /// Hard links count once.
    pub fn used_bytes(&self) -> usize {
        let mut lengths = BTreeMap::new();
        self.walk(ROOT, 0, &mut |_, _, file| _ = lengths.insert(file, self.files[file].cached.len()));
        lengths.values().sum()
    }

    pub fn contents(&mut self, path: &str) -> &[u8] {
        &self.file(path.as_ref()).unwrap().cached
    }

    /// Changes what is on the device, behind the store's back.
    pub fn damage(&mut self, path: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let file = self.file(path.as_ref()).unwrap();
        change(&mut file.cached);
        (file.durable, file.unsynced) = (file.cached.clone(), Vec::new());
    }

    pub fn drop_caches(&mut self) {
        self.files.iter_mut().for_each(|file| file.cold = true);
    }

    pub fn lose_power(&mut self, rng: &mut Rng) {
        self.files.iter_mut().filter(|file| file.cached != file.durable).for_each(|file| file.lose_power(rng));
        self.files.iter_mut().for_each(|file| file.unsynced.clear());
        for Directory { cached, durable, unsynced } in &mut self.directories {
            unsynced.drain(..).filter(|_| rng.bool()).for_each(|(_, renaming)| rename_in(durable, renaming));
            *cached = durable.clone();
        }
    }

    fn sync(&mut self, path: &Path, began: Moment) -> io::Result<()> {
        let outcome = self.step();
        match self.find(path)? {
            Node::File(at) => {
                let File { durable, unsynced, .. } = &mut self.files[at];
                if outcome.is_ok() || !self.stays_failed {
                    let covered = unsynced.extract_if(.., |(moment, _)| *moment <= began);
                    covered.for_each(|(_, change)| change.apply(durable, true, |_| outcome.is_ok()));
                }
            }
            Node::Directory(at) if outcome.is_ok() => {
                let Directory { durable, unsynced, .. } = &mut self.directories[at];
                let covered = unsynced.extract_if(.., |(moment, _)| *moment <= began);
                covered.for_each(|(_, renaming)| rename_in(durable, renaming));
            }
            Node::Directory(_) => {}
        }
        outcome
    }
}

/// A handle on the file system. Clones share it.
#[derive(Clone)]
pub struct MemoryDisk(Arc<Mutex<State>>);

impl Default for MemoryDisk {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State { directories: vec![Directory::default()], ..State::default() })))
    }
}

impl MemoryDisk {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Another file system in the same state.
    pub fn fork(&self) -> Self {
        let mut state = self.state().clone();
        state.files.iter_mut().for_each(|file| file.views.clear());
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn with_setup<T>(&self, tuning: Tuning, work: impl FnOnce(&Setup<'_>) -> T) -> T {
        work(&Setup { root: ROOT.as_ref(), disk: &|| Box::new(self.clone()), tuning, secret: 0x5EC2E7 })
    }

    /// Does a job that a store asked for at the moment `began`.
    pub fn run(&mut self, job: &Job, began: Moment) -> io::Result<()> {
        match job {
            Job::Sync(paths) => paths.iter().try_for_each(|path| self.state().sync(path, began)),
            Job::Warm(path, _) => {
                _ = self.state().file(path).map(|file| file.cold = false);
                Ok(())
            }
            Job::Remove(path) => self.remove(path),
        }
    }
}

impl Disk for MemoryDisk {
    fn list(&mut self, directory: &Path) -> io::Result<Vec<(String, u64)>> {
        let mut state = self.state();
        let names = state.directory(directory)?.cached.clone();
        let len = |node| if let Node::File(at) = node { state.files[at].cached.len() as u64 } else { 0 };
        Ok(names.into_iter().map(|(name, node)| (name, len(node))).collect())
    }

    fn create_directory(&mut self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        if state.find(path).is_ok() {
            return Ok(());
        }
        let node = Node::Directory(state.directories.len());
        state.directories.push(Directory::default());
        state.name(&[(path, Some(node))])
    }

    fn create(&mut self, path: &Path) -> io::Result<()> {
        let mut state = self.state();
        let node = Node::File(state.files.len());
        state.files.push(File::default());
        state.name(&[(path, Some(node))])
    }

    fn allocate(&mut self, path: &Path, range: Range<u64>) -> io::Result<()> {
        let len = self.state().file(path)?.cached.len() as u64;
        self.truncate(path, len.max(range.end))
    }

    fn truncate(&mut self, path: &Path, len: u64) -> io::Result<()> {
        let mut state = self.state();
        state.step()?;
        state.resize(path, len as usize)
    }

    fn write(&mut self, path: &Path, offset: u64, parts: [&[u8]; 2]) -> io::Result<()> {
        let (mut state, mut bytes) = (self.state(), parts.concat());
        let outcome = state.step();
        if outcome.is_err() {
            // A write that fails may have done part of its work.
            bytes.truncate(bytes.len() / 2 / SECTOR_BYTES * SECTOR_BYTES);
        }
        let (now, end) = (state.now, offset as usize + bytes.len());
        if end > state.file(path)?.cached.len() {
            state.resize(path, end)?;
        }
        state.file(path)?.change(now, Change::Write(offset as usize, bytes));
        outcome
    }

    fn read(&mut self, path: &Path, range: Range<u64>) -> io::Result<Bytes> {
        let mut state = self.state();
        state.step()?;
        let file = state.file(path)?;
        let end = file.cached.len().min(range.end as usize);
        let range = end.min(range.start as usize)..end;
        let view: Arc<[u8]> = file.cached[range.clone()].into();
        file.views.push((range, Arc::downgrade(&view)));
        Ok(Bytes::from_owner(view))
    }

    fn try_read(&mut self, path: &Path, range: Range<u64>) -> io::Result<Option<Bytes>> {
        let cold = self.state().file(path)?.cold;
        (!cold).then(|| self.read(path, range)).transpose()
    }

    fn link(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.state();
        assert!(state.find(to).is_err(), "{} exists", to.display());
        let node = state.find(from)?;
        state.name(&[(to, Some(node))])
    }

    fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.state();
        let node = state.find(from)?;
        state.name(&[(from, None), (to, Some(node))])
    }

    fn remove(&mut self, path: &Path) -> io::Result<()> {
        for (name, _) in self.list(path).unwrap_or_default() {
            self.remove(&path.join(name))?;
        }
        self.state().name(&[(path, None)])
    }

    fn release(&mut self, _: Option<&Path>) {}

    fn is_viewed(&mut self, path: &Path) -> bool {
        self.state().file(path).is_ok_and(|file| file.views.iter().any(|(_, view)| view.strong_count() > 0))
    }

    fn sync(&mut self, path: &Path) -> io::Result<()> {
        self.state().sync(path, Moment::MAX)
    }
}
