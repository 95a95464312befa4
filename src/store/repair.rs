//! Checking every live byte of a stopped broker's data, and carrying on without what is damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;

use super::Store;
use super::disk::{Disk, During, Failure, read_or_empty};
use super::generation::{Setup, create_control, read_manifest};
use super::image::{Image, LaneImage};
use super::layout::{BLOCK_BYTES, Control, LogDir, Manifest, Place, Position, SegmentHeader, unseal};
use super::names::{Names, TOPOLOGY_LANE};
use super::record::{Entry, Messages, Record};
use super::recovery::{is_intact, read_checkpoint, replay};
use super::salvage::{guess_control, next_record, salvage};
use crate::base::{CoreId, LaneNumber, QueueId};
use crate::message::Batch;
use crate::topology::QueueDef;

const BLOCK: Range<u64> = 0..BLOCK_BYTES as u64;
/// The lanes in which queues keep notes, which are no messages to a user.
const NOTE_LANES: Range<LaneNumber> = 257..512;

/// One damaged stretch of a file.
#[derive(Debug)]
pub struct Finding {
    pub path: PathBuf,
    pub bytes: Range<u64>,
    /// How many messages each queue had there, as far as the rest of the log tells.
    pub lost: BTreeMap<QueueId, u64>,
    pub consequence: &'static str,
    /// The copy that a repair made.
    pub set_aside: Option<PathBuf>,
}

#[derive(Debug, Default)]
pub struct Report {
    pub cores: usize,
    /// The intact messages of each queue.
    pub messages: BTreeMap<QueueId, u64>,
    pub findings: Vec<Finding>,
    /// The queues that the intact definitions have, or that are adopted.
    pub queues: BTreeMap<QueueId, QueueDef>,
    /// The queues whose definitions are lost. A repair declares them as `recovered-ID`.
    pub adopted: Vec<QueueId>,
}

impl Report {
    fn found(&mut self, path: PathBuf, bytes: Range<u64>, consequence: &'static str) -> &mut Finding {
        self.findings.push_mut(Finding { path, bytes, lost: BTreeMap::new(), consequence, set_aside: None })
    }
}

/// Verifies a data directory. Only with `repair` is anything written.
pub fn check(setup: &Setup<'_>, repair: bool) -> Result<Report, Failure> {
    let (disk, mut report) = (&mut *(setup.disk)(), Report::default());
    let manifest = match read_manifest(disk, setup.root) {
        Err(Failure::Damaged { path, offset }) => {
            let rebuilt = rebuild_manifest(disk, setup)?.ok_or(Failure::Damaged { path: path.clone(), offset })?;
            report.found(path, BLOCK, "the manifest can be rebuilt from the logs");
            repair.then(|| rebuilt.write(disk, setup.root)).transpose()?;
            rebuilt
        }
        other => other?.unwrap_or(Manifest { generation: 0, cores: 0, secret: 0 }),
    };
    report.cores = manifest.cores.into();
    let mut logs = Vec::new();
    for (core, dir) in CoreId::all(report.cores).zip(manifest.logs(setup.root)) {
        let known = report.findings.len();
        let (mut image, has_control) = read_around_damage(disk, &dir, core, &mut report)?;
        drop_damaged_runs(disk, &dir, &mut image, &mut report)?;
        for (key, lane) in image.lanes.iter().filter(|(key, _)| !NOTE_LANES.contains(&key.number)) {
            *report.messages.entry(key.queue).or_default() += lane.live.len();
        }
        logs.push(Checked { dir, image, has_control, findings: known..report.findings.len() });
    }

    let Some(sequencer) = logs.first() else { return Ok(report) };
    let (mut names, mut mended) = (Names::read(disk, &sequencer.dir, &sequencer.image)?, None);
    if !sequencer.findings.is_empty() {
        report.adopted = names.adopt_orphans(logs.iter().map(|log| &log.image));
        mended = names.snapshot();
    }
    report.queues = names.queues();
    for log in logs.into_iter().filter(|log| repair && !log.findings.is_empty()) {
        report.findings[log.findings.clone()].iter_mut().try_for_each(|finding| set_aside(disk, setup, finding))?;
        log.rewrite(disk, setup, mended.take())?;
    }
    Ok(report)
}

/// What is intact of a log.
struct Checked {
    dir: LogDir,
    image: Image,
    has_control: bool,
    /// Which of the report's are this log's.
    findings: Range<usize>,
}

impl Checked {
    /// Makes the intact part the log's state, together with a new topology, in one step.
    fn rewrite(mut self, disk: &mut dyn Disk, setup: &Setup<'_>, topology: Option<Batch>) -> Result<(), Failure> {
        for path in self.image.segments().into_iter().map(|id| self.dir.segment(id)) {
            disk.sync(&path).during("sync", &path)?;
        }
        if !self.has_control {
            disk.create_directory(&self.dir.path).during("create", &self.dir.path)?;
            disk.sync(setup.root).during("sync", setup.root)?;
            create_control(disk, &self.dir)?;
        }
        self.image.assume_all_delivered();
        let mut store = Store::of((setup.disk)(), self.dir, self.image, setup.tuning)?;
        if let Some(snapshot) = topology {
            let lane = store.open_lane(TOPOLOGY_LANE.queue, TOPOLOGY_LANE.number, true);
            store.settle(lane, 0..store.next(lane));
            let appended = store.append(&[lane], &snapshot, true).map_err(|_| ErrorKind::StorageFull.into());
            appended.during("write the definitions in", setup.root)?;
        }
        store.start()?.close()
    }
}

/// Possible when the logs of exactly one generation are there.
fn rebuild_manifest(disk: &mut dyn Disk, setup: &Setup<'_>) -> Result<Option<Manifest>, Failure> {
    let names = disk.list(setup.root).during("list", setup.root)?;
    let logs: BTreeSet<_> = names.iter().filter_map(|(name, _)| Manifest::parse_log_name(name)).collect();
    let Some(&(generation, last)) = logs.last().filter(|(_, last)| logs.len() == usize::from(*last) + 1) else {
        return Ok(None);
    };
    let manifest = Manifest { generation, cores: last + 1, secret: 0 };
    for dir in manifest.logs(setup.root) {
        for (id, _) in dir.segments(disk)? {
            if let Ok(SegmentHeader { secret, .. }) = unseal(disk, &dir.segment(id)) {
                return Ok(Some(Manifest { secret, ..manifest }));
            }
        }
    }
    Ok(None)
}

/// Recovers a log, stepping over damage. Also says whether its control file is sound.
fn read_around_damage(
    disk: &mut dyn Disk,
    dir: &LogDir,
    core: CoreId,
    report: &mut Report,
) -> Result<(Image, bool), Failure> {
    const REBUILT: &str = "the index can be rebuilt from the records, and acknowledged messages may come back";
    let (control, has_control) = match unseal::<Control>(disk, &dir.control()) {
        Err(Failure::Damaged { .. })
            if disk.list(&dir.path).is_err_and(|error| error.kind() == ErrorKind::NotFound) =>
        {
            report.found(dir.control(), 0..0, "the whole directory is missing, and its messages are lost");
            return Ok((Image::default(), false));
        }
        Err(Failure::Damaged { path, .. }) => {
            let Some(guess) = guess_control(disk, dir)? else {
                report.found(path, BLOCK, REBUILT);
                return Ok((salvage(disk, dir, core, report.cores)?, false));
            };
            report.found(path, BLOCK, "the file can be rebuilt from the log");
            (guess, false)
        }
        other => (other?, true),
    };
    let mut image = match read_checkpoint(disk, dir, control.checkpoint) {
        Err(Failure::Damaged { path, .. }) => {
            report.found(path, control.checkpoint.range(), REBUILT);
            return Ok((salvage(disk, dir, core, report.cores)?, has_control));
        }
        other => other?,
    };
    let mut at = replay(disk, dir, &mut image, control.checkpoint.end(), control.synced)?;
    while at < control.synced {
        let path = dir.segment(at.segment);
        let bytes = read_or_empty(disk, &path, 0..u32::MAX.into())?;
        let next = next_record(dir, at, &bytes).map(|record| record.place.at);
        let last = if at.segment == control.synced.segment { control.synced.offset } else { bytes.len() as u32 };
        let end = next.map_or(last, |next| next.offset).max(at.offset);
        let finding =
            report.found(path, at.offset.into()..end.into(), "the messages or acknowledgements there are lost");
        finding.lost = legible_appends(at, bytes.get(at.offset as usize..end as usize).unwrap_or_default());
        at = replay(disk, dir, &mut image, next.unwrap_or(Position::start_of(at.segment.next())), control.synced)?;
    }
    image.prune();
    Ok((image, has_control))
}

/// How many messages the damaged records say they held. Damage mostly hits the bodies and spares the entries.
fn legible_appends(at: Position, mut bytes: &[u8]) -> BTreeMap<QueueId, u64> {
    let mut counts = BTreeMap::new();
    while let Some(Record { place, entry, payload }) = Record::unverified(at, bytes) {
        if let Entry::Append(Messages { count, lanes, .. }) = entry
            && count as usize <= payload.len()
        {
            lanes.iter().for_each(|(key, _)| *counts.entry(key.queue).or_default() += u64::from(count));
        }
        bytes = &bytes[place.len as usize..];
    }
    counts
}

fn drop_damaged_runs(disk: &mut dyn Disk, dir: &LogDir, image: &mut Image, report: &mut Report) -> Result<(), Failure> {
    let mut damaged: BTreeMap<Place, usize> = BTreeMap::new();
    for place in image.places() {
        if !is_intact(disk, dir, place)? {
            damaged.insert(place, report.findings.len());
            report.found(dir.segment(place.at.segment), place.range(), "the messages there are lost");
        }
    }
    for (key, LaneImage { live, runs, .. }) in &mut image.lanes {
        for (run, finding) in runs.iter().filter_map(|run| Some((run, *damaged.get(&run.extent.place)?))) {
            let before = live.len();
            live.remove(run.seqs());
            *report.findings[finding].lost.entry(key.queue).or_default() += before - live.len();
        }
    }
    image.prune();
    Ok(())
}

fn set_aside(disk: &mut dyn Disk, setup: &Setup<'_>, finding: &mut Finding) -> Result<(), Failure> {
    let bytes = read_or_empty(disk, &finding.path, finding.bytes.clone())?;
    let name = finding.path.strip_prefix(setup.root).unwrap_or(&finding.path).to_string_lossy().replace('/', "-");
    let copy = setup.root.join(format!("damaged-{name}-{}", finding.bytes.start));
    disk.create(&copy).during("create", &copy)?;
    disk.write(&copy, 0, [&bytes, &[]]).during("write", &copy)?;
    disk.sync(&copy).during("sync", &copy)?;
    finding.set_aside = Some(copy);
    disk.sync(setup.root).during("sync", setup.root)
}
