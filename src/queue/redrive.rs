//! Sending dead letters back to where they died. A message leaves only once its target has it safely, as in
//! forwarding; but one that the target refuses takes its old place again, since somebody is there to be told.
//! The host takes a [`Redrive`] to the queue's core turn after turn, until it is done.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Context, Progress, Queue};
use crate::base::limits::MIB;
use crate::base::{LaneNumber, Name, QueueId, RangeSet, Seq};
use crate::mail::{Desk, Mail, Receipt, Sender, Span, Verdict};
use crate::message::{Batch, Envelope, Message, Traits, death};
use crate::topology::{Access, Identity, Resource, Right, Vhost};
use crate::wire::{Code, Error, Table, Value};

const WINDOW_BYTES: u64 = 4 * MIB as u64;
/// The forwarder numbers its messages below this.
const FIRST_NUMBER: u64 = 1 << 63;

/// Which messages go, and where.
#[derive(Default)]
pub struct Selection {
    pub count: Option<u64>,
    /// These two are of a message's latest death.
    pub reason: Option<Name>,
    pub origin: Option<Name>,
    /// Without it, each goes to its origin.
    pub destination: Option<Name>,
}

/// What became of the selected messages. All but the moved ones are where they were.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Redriven {
    pub moved: u64,
    pub never_died: u64,
    pub origin_missing: u64,
    pub not_permitted: u64,
    pub refused: u64,
}

/// What a redrive hears from its flights, which outlive it if it is dropped.
#[derive(Default)]
struct Landings {
    flying_bytes: AtomicU64,
    moved: AtomicU64,
    refused: AtomicU64,
}

pub struct Redrive {
    identity: Identity,
    selection: Selection,
    /// What is left to look at, with the current line last. It is fixed in the first turn, so that a message that
    /// dies again is not chased in circles.
    ahead: Option<Vec<Span>>,
    sent: u64,
    left: Redriven,
    landings: Arc<Landings>,
}

/// A batch on its way to one queue.
struct Flight {
    lane: LaneNumber,
    /// The place here of each of its messages.
    seqs: Vec<Seq>,
    bytes: u64,
    refused: Vec<Range<u64>>,
    landings: Arc<Landings>,
}

#[derive(Default)]
pub struct Flights {
    /// By the number of their first message.
    open: BTreeMap<u64, Flight>,
    numbered: u64,
}

impl Flights {
    pub fn are_meant_by(verdict: &Verdict) -> bool {
        let (Verdict::Refused(Range { start: number, .. }) | Verdict::Handled { first: number }) = verdict;
        *number >= FIRST_NUMBER
    }
}

impl Redrive {
    pub fn new(identity: Identity, selection: Selection) -> Self {
        Self { identity, selection, ahead: None, sent: 0, left: Redriven::default(), landings: Arc::default() }
    }

    pub fn outcome(&self) -> Redriven {
        Redriven { moved: self.landings.moved.load(Relaxed), refused: self.landings.refused.load(Relaxed), ..self.left }
    }

    fn is_satisfied(&self) -> bool {
        self.selection.count.is_some_and(|count| self.sent >= count)
    }

    /// The queue that a message goes to, if it is selected and may. Any publisher can write `x-death`.
    fn target(&mut self, death: Option<Table<'_>>, vhost: &Vhost, access: &Access) -> Option<QueueId> {
        let field = |name| death.map(|entry| death::field(entry, name));
        let fits = |wanted: &Option<Name>, name| wanted.is_none() || wanted.as_deref() == field(name);
        if !fits(&self.selection.reason, "reason") || !fits(&self.selection.origin, "queue") {
            return None;
        }
        let name = self.selection.destination.as_deref().or(field("queue"));
        let hindrance = match name.map(|name| (access.check_queue(Right::Write, name), vhost.find_queue(name))) {
            Some((Ok(()), Some(queue))) => return Some(queue.id),
            Some((Ok(()), None)) => &mut self.left.origin_missing,
            Some((Err(_), _)) => &mut self.left.not_permitted,
            None => &mut self.left.never_died,
        };
        *hindrance += 1;
        None
    }
}

/// The exchange and the routing key that a message had when it died.
fn address_before(death: Table<'_>) -> Option<(&[u8], &[u8])> {
    let Value::Array(keys) = death.get("routing-keys")? else { return None };
    let (exchange, key) = (death::field(death, "exchange"), keys.iter().next()?.text()?);
    (exchange.len().max(key.len()) <= usize::from(u8::MAX)).then_some((exchange, key))
}

impl Queue {
    /// Permissions are checked in every turn. A [`run`](Self::run) must follow.
    pub fn redrive(&mut self, redrive: &mut Redrive, cx: &mut Context) -> Result<Progress, Error> {
        let mut access = self.admit(redrive, &cx.desk)?;
        self.last_used = cx.desk.now;
        let whole = |lane| Some(Span { lane, seqs: 0..cx.store.next(self.lines.lane(lane)?) });
        let mut ahead = redrive.ahead.take().unwrap_or_else(|| (0..self.lines.levels()).filter_map(whole).collect());
        let progress = loop {
            let flying_bytes = redrive.landings.flying_bytes.load(Relaxed);
            let Some(Span { lane, seqs: rest }) = ahead.last_mut().filter(|_| !redrive.is_satisfied()) else {
                break if flying_bytes == 0 { Progress::Done } else { Progress::Waiting };
            };
            let Some(seqs) = self.lines.ready(*lane).first_within(rest.clone()) else {
                ahead.pop();
                continue;
            };
            let (first, id) = (seqs.start, self.lines.line(*lane).lane);
            let Some(Ok(batch)) = (flying_bytes < WINDOW_BYTES).then(|| cx.read(id, seqs, usize::MAX)) else {
                break Progress::Waiting;
            };
            rest.start = first + u64::from(batch.count);
            self.stage_redriven(redrive, &batch, &mut access, &mut cx.desk)?;
            self.launch_redriven(&redrive.landings, *lane, first, cx);
            if cx.is_half_spent() {
                break Progress::More;
            }
        };
        redrive.ahead = Some(ahead);
        Ok(progress)
    }

    fn admit(&self, redrive: &Redrive, desk: &Desk) -> Result<Access, Error> {
        let (access, resource) =
            (Access::open(&desk.topology, &redrive.identity, &self.def.vhost)?, self.def.resource());
        access.check_queue(Right::Read, &self.def.name)?;
        if self.is_stream() {
            return Err(
                Code::PreconditionFailed.because(format_args!("{resource} is a stream, which messages never leave"))
            );
        }
        if let Some(name) = &redrive.selection.destination {
            access.check_queue(Right::Write, name)?;
            let missing = || Resource::queue(&self.def.vhost, name).not_found();
            if desk.topology.vhost(&self.def.vhost)?.find_queue(name).ok_or_else(missing)?.id == self.def.id {
                return Err(Code::PreconditionFailed.because(format_args!("{resource} cannot be its own destination")));
            }
        }
        Ok(access)
    }

    /// Stages the selected messages of a batch, each under its place in it.
    fn stage_redriven(
        &self,
        redrive: &mut Redrive,
        batch: &Batch,
        access: &mut Access,
        desk: &mut Desk,
    ) -> Result<(), Error> {
        let vhost = desk.topology.vhost(&self.def.vhost)?;
        let is_alive = |(_, message): &(u32, Message<'_>)| self.deadline(*message) > desk.now;
        for (place, message) in (0..).zip(batch.iter()).filter(is_alive) {
            if redrive.is_satisfied() {
                break;
            }
            let properties = message.properties();
            let death = properties.headers.and_then(|headers| death::history(headers).next());
            let Some(target) = redrive.target(death, vhost, access) else { continue };
            let mut envelope = Envelope { time: desk.now, ..message.envelope() };
            // Consumers trust the address, so it is put back only for one who could publish to it.
            if let Some((exchange, key)) = death.and_then(address_before)
                && access.check_publish(vhost, exchange, &[key]).is_ok()
            {
                (envelope.exchange, envelope.routing_key) = (exchange, key);
            }
            let traits = Traits::of(&properties);
            let traits = Traits { persistent: traits.persistent || self.keeps_all(), ..traits };
            let bytes = envelope.encoded_bytes() + message.body().len();
            desk.staging.builder(&[target], traits, bytes, Some(place)).push(&envelope, message.body());
            redrive.sent += 1;
        }
        Ok(())
    }

    fn launch_redriven(&mut self, landings: &Arc<Landings>, lane: LaneNumber, first: Seq, cx: &mut Context) {
        let (flights, mut taken) = (self.redriven.get_or_insert_default(), RangeSet::default());
        flights.numbered = flights.numbered.max(cx.first_number());
        let Desk { staging, outbox, cores, .. } = &mut cx.desk;
        staging.drain(|parcel| {
            let seqs: Vec<_> = parcel.numbers.iter().map(|place| first + u64::from(*place)).collect();
            seqs.iter().for_each(|seq| taken.insert(*seq..seq + 1));
            let (number, bytes) = (FIRST_NUMBER + flights.numbered, parcel.batch.bytes.len() as u64);
            flights.numbered += seqs.len() as u64;
            flights.open.insert(number, Flight { lane, seqs, bytes, refused: Vec::new(), landings: landings.clone() });
            landings.flying_bytes.fetch_add(bytes, Relaxed);
            let receipt = Some(Receipt { to: Sender::Queue(self.def.id), first: number });
            parcel.for_each_core(*cores, receipt, |core, publish| outbox.send(core, Mail::Publish(publish)));
        });
        taken.iter().for_each(|seqs| self.take(&Span { lane, seqs }, None, cx));
    }

    pub(super) fn land_redriven(&mut self, verdict: Verdict, cx: &mut Context) {
        let Some(flights) = &mut self.redriven else { return };
        let flight = match verdict {
            Verdict::Handled { first } => flights.open.remove(&first),
            Verdict::Refused(numbers) => {
                if let Some((first, flight)) = flights.open.range_mut(..=numbers.start).next_back() {
                    flight.refused.push(numbers.start - first..numbers.end - first);
                }
                None
            }
        };
        let Some(Flight { lane, seqs, bytes, refused, landings }) = flight else { return };
        let (mut moved, mut back): (RangeSet, RangeSet) = Default::default();
        for (place, seq) in (0..).zip(seqs) {
            let is_refused = refused.iter().any(|places| places.contains(&place));
            if is_refused { &mut back } else { &mut moved }.insert(seq..seq + 1);
        }
        moved.iter().for_each(|seqs| self.remove(Span { lane, seqs }, cx));
        back.iter().for_each(|seqs| self.restore(Span { lane, seqs }, cx));
        landings.moved.fetch_add(moved.len(), Relaxed);
        landings.refused.fetch_add(back.len(), Relaxed);
        landings.flying_bytes.fetch_sub(bytes, Relaxed);
    }
}
