//! The topology as `check` sees it. It names the queues in a report, and a repair mends it, because a broker drops
//! the messages of any queue that its topology lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::disk::{Disk, Failure, read_or_empty};
use super::image::Image;
use super::layout::LogDir;
use super::record::LaneKey;
use crate::base::{Name, QueueId, hasher};
use crate::message::{Batch, BatchBuilder, Envelope};
use crate::topology::{Change, QueueDef, Setting, Topology, VhostDef};
use crate::wire::{TableBuf, Value};

pub const TOPOLOGY_LANE: LaneKey = LaneKey { queue: QueueId::TOPOLOGY, number: 0 };

pub struct Names {
    topology: Topology,
    /// Every queue that the intact records mention, deleted ones too.
    declared: BTreeSet<QueueId>,
}

impl Names {
    /// Applies the changes that the sequencer's log still has.
    pub fn read(disk: &mut dyn Disk, dir: &LogDir, image: &Image) -> Result<Self, Failure> {
        let mut names = Self { topology: Topology::new(1, hasher(dir.secret.into())), declared: BTreeSet::new() };
        let Some(lane) = image.lanes.get(&TOPOLOGY_LANE) else { return Ok(names) };
        for run in &lane.runs {
            let place = run.extent.place;
            let bytes = read_or_empty(disk, &dir.segment(place.at.segment), place.range())?;
            let batch = Batch { bytes: bytes.slice(run.extent.within_record()), count: run.count, body_bytes: 0 };
            for (_, message) in
                run.seqs().zip(batch.iter()).filter(|(seq, _)| lane.live.first_within(*seq..seq + 1).is_some())
            {
                let changes: Vec<Change> = postcard::from_bytes(message.body()).map_err(|_| dir.damaged(place.at))?;
                changes.iter().for_each(|change| names.apply(change));
            }
        }
        Ok(names)
    }

    fn apply(&mut self, change: &Change) {
        // The record that added the vhost may be among the lost ones.
        if let Some(vhost) = change.vhost().filter(|vhost| self.topology.vhost(vhost).is_err()) {
            let def = VhostDef { name: vhost.clone(), ..VhostDef::default() };
            self.topology.apply(&Change::Set(Setting::Vhost(def.into())));
        }
        self.topology.apply(change);
        match change {
            Change::AddQueue(def) => self.declared.extend([def.id]),
            Change::Place(queue, _) => self.declared.extend([*queue]),
            Change::AddExchange(def) => self.declared.extend(def.holder),
            _ => {}
        }
    }

    /// Declares a queue for all messages that no record explains, and says which queues those are.
    pub fn adopt_orphans<'a>(&mut self, images: impl Iterator<Item = &'a Image>) -> Vec<QueueId> {
        let mut priorities = BTreeMap::new();
        for (key, lane) in images.flat_map(|image| &image.lanes) {
            if !lane.live.is_empty() && key.queue.serial() > 0 && !self.declared.contains(&key.queue) {
                // The lanes up to 255 are those of priorities, and come in order.
                let highest = priorities.entry(key.queue).or_insert(0);
                *highest = u8::try_from(key.number).unwrap_or(*highest);
            }
        }
        for (&id, &highest) in &priorities {
            let (vhost, name) = (Name::from("/"), format!("recovered-{}", id.0).as_str().into());
            let arguments: TableBuf =
                (highest > 0).then_some(("x-max-priority", Value::I64(highest.into()))).into_iter().collect();
            let def = QueueDef { id, vhost, name, durable: true, auto_delete: false, owner: None, arguments };
            self.apply(&Change::AddQueue(Arc::new(def)));
        }
        priorities.into_keys().collect()
    }

    /// A message for the topology's lane that supersedes those before it.
    pub fn snapshot(&self) -> Option<Batch> {
        // With a lone reset, the broker would not create its defaults.
        let changes = Some(self.topology.snapshot()).filter(|changes| changes.len() > 1)?;
        let mut builder = BatchBuilder::default();
        builder.push(&Envelope::default(), &postcard::to_vec(&changes).expect("a vector takes any changes"));
        builder.finish()
    }

    /// The queues, and the holders of delayed exchanges.
    pub fn queues(&self) -> BTreeMap<QueueId, QueueDef> {
        let holders = self.topology.exchanges().filter_map(|def| def.holder_def());
        self.topology.queues().map(|def| QueueDef::clone(def)).chain(holders).map(|def| (def.id, def)).collect()
    }
}
