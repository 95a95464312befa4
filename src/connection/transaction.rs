//! Transactions. A commit makes the publishes durable first and the acks after, so a crash between the two repeats
//! work and never loses it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::channel::{Channel, Then, Wait};
use super::output::Kind;
use super::{Connection, Cx};
use crate::base::limits::TRANSACTION_BYTES_MAX;
use crate::base::{CoreId, CoreSet, QueueId};
use crate::mail::{Command, Mail, Outcome, Publish, Receipt, Reply, Sender, Verdict};
use crate::message::{Batch, DEDUPLICATION};
use crate::wire::{Code, Error, Method, Properties};

#[derive(Default)]
pub struct Transaction {
    pub publishes: BTreeMap<CoreId, Vec<Publish>>,
    pub returns: Vec<Batch>,
    pub settled: Vec<(Range<u64>, Outcome)>,
    bytes: usize,
    /// Whether a publish has a deduplication key.
    has_keys: bool,
    /// During a commit: how many cores have not answered, and whether any refused something.
    open: usize,
    refused: bool,
}

impl Transaction {
    pub fn count(&mut self, bytes: usize, properties: &Properties<'_>) -> Result<(), Error> {
        self.bytes += bytes;
        self.has_keys |= properties.headers.is_some_and(|headers| headers.get(DEDUPLICATION).is_some());
        if self.bytes > TRANSACTION_BYTES_MAX {
            return Err(Code::PreconditionFailed
                .because(format_args!("a transaction may publish {TRANSACTION_BYTES_MAX} bytes")));
        }
        Ok(())
    }
}

impl Channel {
    pub(super) fn handle_transaction(&mut self, method: Method<'_>, cx: &mut Cx<'_>) -> Result<(), Error> {
        match (method, &mut self.transaction) {
            (Method::TxSelect, _) if self.confirms.is_some() => {
                return Err(Code::PreconditionFailed.because("cannot switch from confirm to tx mode"));
            }
            (Method::TxSelect, transaction) => {
                transaction.get_or_insert_default();
                self.answer(false, &Method::TxSelectOk, cx);
            }
            (_, None) => return Err(Code::PreconditionFailed.because("channel is not transactional")),
            (Method::TxRollback, _) => {
                self.roll_back();
                self.answer(false, &Method::TxRollbackOk, cx);
            }
            (_, Some(transaction)) if self.is_severed && !transaction.settled.is_empty() => return Err(severed()),
            (_, Some(transaction)) => {
                transaction
                    .returns
                    .drain(..)
                    .for_each(|batch| cx.link.output.messages(self.id.number, Kind::Returned, batch));
                // A publish must not count as the duplicate of a message that the commit goes on to remove.
                let leaving =
                    transaction.settled.iter().filter(|(_, it)| matches!(it, Outcome::Acked | Outcome::Rejected));
                for (tags, _) in leaving.filter(|_| transaction.has_keys) {
                    for (queue, span) in self.unacked.spans(tags.clone()) {
                        cx.desk.outbox.command(queue, Command::Release(span));
                    }
                }
                (transaction.open, transaction.bytes, transaction.has_keys) = (transaction.publishes.len(), 0, false);
                for (core, mut publishes) in std::mem::take(&mut transaction.publishes) {
                    // A time to live and a delay run from the commit.
                    for publish in publishes.iter_mut().filter(|it| it.batch.first().time() != cx.desk.now) {
                        publish.batch = publish.batch.restamped(cx.desk.now);
                    }
                    cx.desk
                        .outbox
                        .send(core, Mail::Commit(publishes, Receipt { to: Sender::Channel(self.id), first: 0 }));
                }
                if transaction.open > 0 { self.wait_for(Then::Settle) } else { self.commit_settlements(cx) }
            }
        }
        Ok(())
    }

    pub(super) fn roll_back(&mut self) {
        if let Some(transaction) = &mut self.transaction {
            std::mem::take(&mut **transaction).settled.into_iter().for_each(|(tags, _)| self.unacked.open.insert(tags));
        }
    }

    pub(super) fn handle_commit_verdict(&mut self, verdict: &Verdict, cx: &mut Cx<'_>) -> Result<(), Error> {
        let Some(transaction) = &mut self.transaction else { return Ok(()) };
        match verdict {
            Verdict::Refused(_) => transaction.refused = true,
            Verdict::Handled { .. } => transaction.open -= 1,
        }
        let partial = || {
            Code::PreconditionFailed
                .because("partial tx completion: a queue or the disk is full, or a queue cannot be reached")
        };
        match (transaction.open, transaction.refused) {
            (0, true) => self.handle_reply(Reply::Failed(partial()), cx),
            (0, false) => self.handle_reply(Reply::Done, cx),
            _ => Ok(()),
        }
    }

    pub(super) fn commit_settlements(&mut self, cx: &mut Cx<'_>) {
        let (mut told, settled) = (Vec::new(), self.transaction.as_mut().map(|it| std::mem::take(&mut it.settled)));
        for (tags, outcome) in settled.into_iter().flatten() {
            self.release_tags(tags, outcome, Some(&mut told), cx.desk);
        }
        let mut cores = CoreSet::default();
        told.iter().for_each(|queue| cores.insert(queue.core(cx.desk.cores)));
        self.raise_barriers(cores, true, cx.desk);
        if told.is_empty() { self.answer(false, &Method::TxCommitOk, cx) } else { self.wait_for(Then::CommitOk(told)) }
    }
}

impl Connection {
    /// These queues have lost touch with this node, and deliver anew all that was unacknowledged.
    pub fn sever(&mut self, is_meant: impl Fn(QueueId) -> bool) {
        for channel in self.channels.iter_mut().filter(|channel| channel.transaction.is_some()) {
            let told = if let Some(Wait { then: Then::CommitOk(told), .. }) = &channel.wait { &told[..] } else { &[] };
            channel.is_severed |= told.iter().copied().chain(channel.unacked.queues()).any(&is_meant);
        }
    }
}

pub fn severed() -> Error {
    Code::PreconditionFailed
        .because("the acks of this transaction may be lost: their queue has changed its leader or cannot be reached")
}
