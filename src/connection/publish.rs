//! Checking, routing and staging a published message, and sending what is staged.

use super::Cx;
use super::channel::Channel;
use super::consume::REPLY_TO;
use super::input::malformed;
use super::output::Kind;
use crate::base::limits::KIB;
use crate::mail::Mail;
use crate::message::{BCC, Batch, CC, DEDUPLICATION, Editor, Envelope, Traits, expiration_ms, routing_keys};
use crate::stats::Flow;
use crate::wire::{Code, Error, Properties, Table, TableBuf, Value};

/// A message of this size that is in a buffer of its own stays there.
const SHARED_BYTES: usize = 16 * KIB;

/// The fields of `basic.publish`.
#[derive(Clone, Copy)]
pub struct Publication<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub mandatory: bool,
}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    Borrowed(&'a [u8]),
    /// The message has been encoded already, as it was published.
    Of(&'a Batch),
}

/// The exchange and the key that the desk's routes are right for, and the headers if they matter.
#[derive(Default)]
pub struct LastRoute<'a> {
    names: Option<(&'a [u8], &'a [u8])>,
    headers: Option<Table<'a>>,
}

/// What the broker changes in a message before it takes it.
#[derive(Default)]
struct Edits {
    properties: Vec<u8>,
    annex: TableBuf,
}

impl Channel {
    #[inline(always)]
    pub(super) fn publish<'a>(
        &mut self,
        publication: Publication<'a>,
        encoded: &'a [u8],
        body: Body<'_>,
        last_route: &mut LastRoute<'a>,
        cx: &mut Cx<'_>,
    ) -> Result<(), Error> {
        let Publication { exchange, routing_key, mandatory } = publication;
        let properties = Properties::decode(encoded).map_err(|cause| malformed("the properties", cause))?;
        let has_copies =
            properties.headers.is_some_and(|headers| headers.iter().any(|(name, _)| name == CC || name == BCC));
        let needs_look = has_copies || properties.user_id.or(properties.expiration).or(properties.reply_to).is_some();
        let edits = if needs_look { self.vet(&properties, cx)? } else { None };
        // Were it to overtake an ack, it could count as a duplicate of the message that has left.
        if self.settlement.is_some() && properties.headers.is_some_and(|it| it.get(DEDUPLICATION).is_some()) {
            self.flush(cx);
        }

        let desk = &mut *cx.desk;
        let is_known = last_route.names == Some((exchange, routing_key))
            && (desk.routes.by_key_alone || last_route.headers == properties.headers);
        if has_copies || !is_known {
            let keys = routing_keys(routing_key, properties.headers.filter(|_| has_copies));
            let vhost = desk.topology.vhost(cx.link.access.vhost())?;
            cx.link.access.check_publish(vhost, exchange, &keys)?;
            vhost.route_published(exchange, &keys, &properties, &mut desk.routes)?;
            let names = (desk.routes.by_headers_alone && !has_copies).then_some((exchange, routing_key));
            *last_route = LastRoute { names, headers: properties.headers };
        }

        let mut envelope =
            Envelope { time: desk.now, exchange, routing_key, properties: encoded, ..Envelope::default() };
        if let Some(edits) = &edits {
            (envelope.properties, envelope.annex) = (&edits.properties, edits.annex.as_table());
        }
        let (body, own_buffer) = match body {
            Body::Borrowed(body) => (body, None),
            Body::Of(batch) => {
                (batch.first().body(), Some(batch).filter(|it| edits.is_none() && it.bytes.len() >= SHARED_BYTES))
            }
        };
        if cx.link.traced_as.is_some() {
            self.trace_publish(&envelope, body, cx);
        }
        let desk = &mut *cx.desk;
        let (queues, traits, bytes) =
            (&desk.routes.queues, Traits::of(&properties), envelope.encoded_bytes() + body.len());
        if let Some(transaction) = &mut self.transaction {
            transaction.count(bytes, &properties)?;
        }
        let number = self.confirms.as_mut().map(|confirms| confirms.next_number());
        self.uncounted += 1;
        desk.stats.message_bytes.add(body.len() as u64, 1);
        match own_buffer {
            _ if queues.is_empty() && !mandatory => desk.count(&mut self.flow, Flow::Dropped, 1),
            _ if queues.is_empty() => {
                self.give_back(own_buffer.cloned().unwrap_or_else(|| Batch::of(&envelope, body)), cx)
            }
            Some(batch) => desk.staging.push_single(queues, traits, batch.clone(), number),
            None => desk.staging.builder(queues, traits, bytes, number).push(&envelope, body),
        }
        Ok(())
    }

    /// Checks the properties that mean something to the broker.
    fn vet(&self, properties: &Properties<'_>, cx: &Cx<'_>) -> Result<Option<Box<Edits>>, Error> {
        let refuse = |reason: std::fmt::Arguments<'_>| Err(Code::PreconditionFailed.because(reason));
        let text = String::from_utf8_lossy;
        properties.user_id.map(|claimed| cx.link.access.check_user_id(claimed)).transpose()?;
        if let Some(expiration) = properties.expiration.filter(|it| expiration_ms(it).is_none()) {
            return refuse(format_args!(
                "invalid expiration '{}': expected a number of milliseconds",
                text(expiration)
            ));
        }
        let mut blind = None;
        for (name, value) in properties.headers.unwrap_or_default().iter() {
            match (name, value) {
                (BCC, Value::Array(_)) => blind = Some(value),
                (CC, Value::Array(_)) => {}
                (CC | BCC, _) => {
                    return refuse(format_args!("invalid message: the header {} is not an array", text(name)));
                }
                _ => {}
            }
        }
        let mut edited = *properties;
        if properties.reply_to == Some(REPLY_TO) {
            let Some((address, _)) = &self.reply_queue else {
                return refuse(format_args!("fast reply consumer does not exist"));
            };
            edited.reply_to = Some(address);
        } else if blind.is_none() {
            return Ok(None);
        }
        let (mut edits, headers) = (Box::<Edits>::default(), Editor::replaced(properties.headers, BCC, None));
        edited.headers = properties.headers.map(|_| headers.as_table());
        edited.encode(&mut edits.properties);
        blind.into_iter().for_each(|keys| edits.annex.push(BCC, keys));
        Ok(Some(edits))
    }

    fn give_back(&mut self, batch: Batch, cx: &mut Cx<'_>) {
        cx.desk.count(&mut self.flow, Flow::Returned, 1);
        match &mut self.transaction {
            Some(transaction) => transaction.returns.push(batch),
            None => cx.link.output.messages(self.id.number, Kind::Returned, batch),
        }
    }

    /// Sends the staged publishes, and then the staged acks.
    pub(super) fn flush(&mut self, cx: &mut Cx<'_>) {
        if self.uncounted > 0 {
            self.flush_publishes(cx);
        }
        self.flush_settlement(cx.desk);
    }

    fn flush_publishes(&mut self, cx: &mut Cx<'_>) {
        let (link, desk) = (&mut *cx.link, &mut *cx.desk);
        let (outbox, cores, mut routed) = (&mut desk.outbox, desk.cores, 0);
        let mut round = self.confirms.as_mut().and_then(|confirms| confirms.start_round(desk.now_us));
        desk.staging.drain(|parcel| {
            routed += u64::from(parcel.batch.count) * parcel.queues.len() as u64;
            let receipt = round.as_mut().map(|round| round.receipt(self.id, parcel.numbers));
            parcel.for_each_core(cores, receipt, |core, publish| {
                if let Some(transaction) = &mut self.transaction {
                    return transaction.publishes.entry(core).or_default().push(publish);
                }
                if let Some(round) = &mut round {
                    round.open += 1;
                }
                link.unpinged_bytes += publish.batch.bytes.len() + 64 * publish.queues.len();
                link.unpinged_cores.insert(core);
                self.touched.insert(core);
                outbox.send(core, Mail::Publish(publish));
            });
        });
        let published = std::mem::take(&mut self.uncounted);
        desk.count(&mut self.flow, Flow::Publish, published);
        desk.count(&mut self.flow, Flow::Routed, routed);
        if let Some((confirms, round)) = self.confirms.as_mut().zip(round) {
            desk.count(&mut self.flow, Flow::PublishConfirmed, published);
            confirms.end_round(round);
            self.confirm(cx);
        }
    }
}
