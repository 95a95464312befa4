//! openraft's own suite, on a real core and a real disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tokio::sync::mpsc;

use super::*;
use crate::base::{NodeId, Slot};
use crate::cluster::machine::Machine;
use crate::mail::Notice;
use crate::mail::cluster::Dispatch;
use crate::runtime::disk::Files;
use crate::runtime::{Clock, Cores, Plan, machine};
use crate::shard::{self, Membership, Settings};
use crate::store::{self, Setup, Tuning};
use crate::topology::Request;

impl From<u64> for NodeId {
    fn from(number: u64) -> Self {
        Self(number as u32)
    }
}

thread_local! {
    static HOST: RefCell<Option<Rc<Host>>> = RefCell::default();
}

/// Each log that it builds has a group of its own.
struct Builder(AtomicU64);

impl StoreBuilder<Types, Log, Machine> for Builder {
    async fn build(&self) -> Result<((), Log, Machine), StorageError<Types>> {
        let (group, host) =
            (Group::Data(Slot::from_hash(self.0.fetch_add(1, Relaxed))), HOST.with_borrow(Clone::clone).unwrap());
        let log = Log { group, host, ledger: Rc::default() };
        Ok(((), log.clone(), Machine::new(log)))
    }
}

#[tokio::test]
async fn passes_the_storage_suite_of_openraft() {
    let (directory, clock, (sender, mut tickets)) =
        (tempfile::tempdir().unwrap(), Clock::start(), mpsc::unbounded_channel());
    let setup =
        Setup { root: directory.path(), disk: &|| Box::new(Files::default()), tuning: Tuning::for_cores(2), secret: 1 };
    let settings = Settings { now: clock.now(), seed: 1, unfinished_bytes: MIB, first: &|| Request::All(Vec::new()) };
    let membership = Some(Membership { node: NodeId(1), incarnation: 1 });
    let shards = shard::start_member(store::open(&setup, 2).unwrap(), &settings, membership).unwrap();
    let observer = Arc::new(move |notice| {
        let Notice::Cluster(dispatches) = notice else { return };
        for dispatch in dispatches {
            if let Dispatch::Kept(ticket) = dispatch {
                sender.send(ticket).ok();
            }
        }
    });
    let cores =
        Cores::start(shards, &Plan { cpus: machine::allowed_cpus().unwrap(), busy_poll: false, clock, observer })
            .unwrap();
    let host = Rc::new(Host::new(cores.clone()));
    HOST.set(Some(host.clone()));
    let local = tokio::task::LocalSet::new();
    local.spawn_local(async move {
        while let Some(ticket) = tickets.recv().await {
            host.kept(ticket);
        }
    });
    local.run_until(Suite::test_all(Builder(AtomicU64::new(0)))).await.unwrap();
    cores.stop();
}
