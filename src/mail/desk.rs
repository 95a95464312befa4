//! What the connections and queues of one core share in order to route and to write mail.

use std::collections::VecDeque;

use sha2::{Digest, Sha256};

use super::{Notice, Outbox, Staging};
use crate::base::{ConnectionId, CoreId, Hasher, NodeId, Time, hasher};
use crate::message::Editor;
use crate::stats::{Churn, Flow, FlowMeter, Stats};
use crate::topology::{Routes, Topology};

pub struct Desk {
    pub node: NodeId,
    pub core: CoreId,
    pub cores: usize,
    pub now: Time,
    /// A finer clock, for durations only.
    pub now_us: u64,
    pub topology: Topology,
    pub outbox: Outbox,
    pub notices: Vec<Notice>,
    /// The connections that hold their output back, and until when.
    pub silences: VecDeque<(Time, ConnectionId)>,
    pub stats: Stats,
    pub routes: Routes,
    /// Empty between inputs.
    pub staging: Staging,
    pub editor: Editor,
    pub hasher: Hasher,
    secret: u128,
    draws: u64,
}

impl Desk {
    /// `seed` is all the entropy that the core gets.
    pub fn new(core: CoreId, cores: usize, topology: Topology, now: Time, seed: u128) -> Self {
        let hasher = hasher(seed as u64);
        let (routes, staging) = (Routes::new(hasher.clone()), Staging::new(hasher.clone()));
        let (outbox, editor) = (Outbox::new(core, cores), Editor::default());
        let (node, notices, silences, stats, now_us, draws) = Default::default();
        Self {
            node,
            core,
            cores,
            now,
            now_us,
            topology,
            outbox,
            notices,
            silences,
            stats,
            routes,
            staging,
            editor,
            hasher,
            secret: seed,
            draws,
        }
    }

    /// Counts messages for a channel, and for the core.
    #[inline]
    pub fn count(&mut self, channel: &mut FlowMeter, flow: Flow, count: u64) {
        channel.add(flow, count, self.now);
        self.stats.flow.add(flow, count, self.now);
    }

    pub fn count_churn(&mut self, event: Churn) {
        self.stats.churn.add(event, 1, self.now);
    }

    /// Bytes that tell nothing about the next ones.
    pub fn unguessable(&mut self) -> [u8; 16] {
        self.draws += 1;
        let digest = Sha256::new().chain_update(self.secret.to_le_bytes()).chain_update(self.core.0.to_le_bytes());
        *digest.chain_update(self.draws.to_le_bytes()).finalize().first_chunk().expect("a digest has 32 bytes")
    }
}
