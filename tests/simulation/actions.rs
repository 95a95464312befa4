//! What a client does, at random. Each action is noted in the ledger as it is sent.

use fastrand::Rng;
use leveret::topology::QueueType;
use leveret::wire::{Method, Properties, TableBuf, Value, frame};

use crate::client::{Awaited, Client, Consumer, Mode, Settlement};
use crate::ledger::{Ledger, Message, Status, Transaction, body};
use crate::plan::{DELAYED, FANOUT, Queue, Role};

fn pick(ledger: &Ledger, rng: &mut Rng, suits: impl Fn(&Queue) -> bool) -> Option<usize> {
    rng.choice(0..ledger.queues.len()).filter(|at| suits(&ledger.queues[*at]))
}

impl Client {
    /// Starts a session. Any earlier one has been closed.
    pub fn open_channel(&mut self, mode: Mode, prefetch: (u16, bool), draining: bool, ledger: &mut Ledger) {
        let Self { to_broker, from_broker, awaited, .. } = std::mem::take(self);
        let session = ledger.open_session(draining);
        *self = Self { to_broker, from_broker, awaited, session, mode, prefetch, ..Self::default() };
        let qos = Method::BasicQos { prefetch_size: 0, prefetch_count: prefetch.0, global: prefetch.1 };
        let select = [None, Some(Method::ConfirmSelect { no_wait: false }), Some(Method::TxSelect)][mode as usize];
        [Method::ChannelOpen, qos].iter().chain(&select).for_each(|method| self.call(method, Awaited::Nothing));
    }

    pub fn close_channel(&mut self, ledger: &mut Ledger) {
        if !std::mem::replace(&mut self.closing, true) {
            self.call(&Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 }, Awaited::Closed);
            self.release(ledger);
        }
    }

    fn readers(&self) -> impl Iterator<Item = &Consumer> {
        let gets = self.awaited.iter().filter_map(|it| if let Awaited::Get(get) = it { Some(get) } else { None });
        self.consumers.iter().chain(gets)
    }

    fn release(&mut self, ledger: &mut Ledger) {
        ledger.abandoned.extend(self.readers().map(|reader| reader.queue));
        for (copy, number) in std::mem::take(&mut self.held).into_values() {
            ledger.copy(copy).holder.take_if(|holder| *holder == (self.session, number));
        }
    }

    /// The connection is gone, with whatever was on its way in either direction.
    pub fn vanish(mut self, ledger: &mut Ledger) {
        self.release(ledger);
        if self.awaited.is_empty() && self.to_broker.is_empty() && self.closing {
            return;
        }
        if let Some(session) = ledger.sessions.get_mut(self.session) {
            session.broken = true;
        }
        self.readers().filter(|it| it.no_ack).for_each(|it| ledger.excuse(it.queue));
    }

    pub fn act(&mut self, ledger: &mut Ledger, rng: &mut Rng) {
        if self.closing {
            if self.awaited.is_empty() {
                let mode = [Mode::Plain, Mode::Confirming, Mode::Confirming, Mode::Transactional][rng.usize(0..4)];
                let may_share = ledger.queues.iter().all(|queue| queue.kind == QueueType::Classic);
                self.open_channel(
                    mode,
                    ([0, 1, 3, 20][rng.usize(0..4)], may_share && rng.u8(0..4) == 0),
                    false,
                    ledger,
                );
            }
            return;
        }
        match rng.u8(0..100) {
            0..30 => (0..rng.usize(1..5)).for_each(|_| self.publish(ledger, rng)),
            30..65 => (0..rng.usize(1..5)).for_each(|_| self.settle_any(ledger, rng)),
            65..71 => self.subscribe(ledger, rng),
            71..73 => self.cancel(rng),
            73..77 => self.get(ledger, rng),
            77..80 => self.empty_scratch(ledger, rng),
            80..82 => self.close_channel(ledger),
            82..84 if self.mode == Mode::Transactional => {
                (self.uncommitted, self.uncommitted_settlements) = Default::default();
                self.call(&Method::TxRollback, Awaited::Nothing);
            }
            _ if self.mode == Mode::Transactional => self.commit(ledger),
            _ => {}
        }
    }

    fn publish(&mut self, ledger: &mut Ledger, rng: &mut Rng) {
        let in_transaction = self.mode == Mode::Transactional;
        let suits = |queue: &Queue| queue.role != Role::Graveyard && !(in_transaction && queue.refuses());
        let Some(at) = pick(ledger, rng, suits) else { return };
        let (queue, id) = (&ledger.queues[at], ledger.messages.len());
        let (exchange, queues) = match queue.role {
            Role::Delayed => (DELAYED, vec![at]),
            _ if queue.fanned && rng.bool() => {
                (FANOUT, (0..ledger.queues.len()).filter(|at| ledger.queues[*at].fanned).collect())
            }
            _ => (&b""[..], vec![at]),
        };
        let message = Message {
            publisher: self.session,
            queues,
            status: if in_transaction { Status::Uncommitted } else { Status::Sent },
            sent_at: ledger.now,
            persistent: queue.deduplicates || rng.u8(0..4) > 0,
            priority: rng.u8(0..7),
            group: rng.u8(0..3),
            key: (id as u32).saturating_sub(rng.u32(0..12)) / 3,
            delay_ms: if exchange == DELAYED { rng.u64(0..400) } else { 0 },
            body_bytes: match rng.u8(0..50) {
                0..10 if ledger.bulky => rng.usize(4..200_000),
                0 => rng.usize(2000..5000),
                _ => rng.usize(4..100),
            },
            start: ledger.start,
        };
        let headers = [("group", message.group.into()), ("x-deduplication-header", message.key.into())];
        let headers = headers.into_iter().chain((message.delay_ms > 0).then_some(("x-delay", message.delay_ms as i64)));
        let headers: TableBuf = headers.map(|(name, number)| (name, Value::I64(number))).collect();
        let (delivery_mode, priority) = (Some(1 + u8::from(message.persistent)), Some(message.priority));
        let (mut properties, out) = (Vec::new(), &mut self.to_broker);
        Properties { headers: Some(headers.as_table()), delivery_mode, priority, ..Default::default() }
            .encode(&mut properties);
        Method::BasicPublish { exchange, routing_key: queue.name.as_bytes(), mandatory: false, immediate: false }
            .encode(1, out);
        frame::encode_header(1, message.body_bytes, &properties, out);
        frame::encode_body(1, &body(id, message.body_bytes), 4096, out, |out, piece| out.extend_from_slice(piece));

        ledger.messages.push(message);
        ledger.copy((at, id)).accounted_for = ledger.missing.contains(&at);
        self.published += 1;
        match self.mode {
            Mode::Plain => {}
            Mode::Confirming => _ = self.unconfirmed.insert(self.published, id),
            Mode::Transactional => self.uncommitted.push(id),
        }
    }

    fn settle_any(&mut self, ledger: &mut Ledger, rng: &mut Rng) {
        let open: Vec<_> = self.held.keys().filter(|tag| !self.uncommitted_settlements.contains_key(tag)).collect();
        let Some(&&tag) = (if rng.bool() { open.first() } else { rng.choice(&open) }) else { return };
        let how = match rng.u8(0..8) {
            _ if ledger.queues[self.held[&tag].0.0].kind == QueueType::Stream => Settlement::Ack,
            0 => Settlement::Reject,
            1 | 2 => Settlement::Requeue,
            _ => Settlement::Ack,
        };
        self.settle(tag, how, how == Settlement::Ack && rng.u8(0..4) == 0, ledger);
    }

    /// Says how many deliveries that were.
    pub fn ack_everything(&mut self, ledger: &mut Ledger) -> usize {
        let count = self.held.len();
        if let Some(&tag) = self.held.keys().rfind(|tag| !self.uncommitted_settlements.contains_key(tag)) {
            self.settle(tag, Settlement::Ack, true, ledger);
        }
        if self.mode == Mode::Transactional && count > 0 {
            self.commit(ledger);
        }
        count
    }

    fn settle(&mut self, tag: u64, how: Settlement, multiple: bool, ledger: &mut Ledger) {
        match how {
            Settlement::Ack => Method::BasicAck { tag, multiple },
            Settlement::Requeue if tag.is_multiple_of(2) => Method::BasicReject { tag, requeue: true },
            _ => Method::BasicNack { tag, multiple, requeue: how == Settlement::Requeue },
        }
        .encode(1, &mut self.to_broker);
        for (tag, _) in self.held.range(if multiple { 0 } else { tag }..=tag) {
            self.uncommitted_settlements.entry(*tag).or_insert(how);
        }
        if self.mode != Mode::Transactional {
            self.apply_settlements(ledger);
        }
    }

    /// Gives a transaction with the acks among them.
    fn apply_settlements(&mut self, ledger: &mut Ledger) -> Transaction {
        let mut acked = Vec::new();
        for (tag, how) in std::mem::take(&mut self.uncommitted_settlements) {
            let (copy, _) = self.held.remove(&tag).unwrap();
            ledger.settled(copy, how, self.session);
            acked.extend((how == Settlement::Ack).then(|| (copy, ledger.copy(copy).deliveries)));
        }
        Transaction { published: std::mem::take(&mut self.uncommitted), acked }
    }

    fn commit(&mut self, ledger: &mut Ledger) {
        let transaction = self.apply_settlements(ledger);
        transaction.published.iter().for_each(|id| ledger.messages[*id].status = Status::Sent);
        ledger.transactions.push(transaction.clone());
        self.call(&Method::TxCommit, Awaited::Commit(transaction));
    }

    fn reader(&self, ledger: &Ledger, rng: &mut Rng, takes_streams: bool) -> Option<Consumer> {
        let suits = |queue: &Queue| queue.role != Role::Scratch && (takes_streams || queue.kind != QueueType::Stream);
        let queue = pick(ledger, rng, suits)?;
        let no_ack = ledger.queues[queue].role == Role::Careless && rng.bool();
        Some(Consumer { queue, no_ack, asked_at: ledger.now, cancelled: false })
    }

    fn subscribe(&mut self, ledger: &Ledger, rng: &mut Rng) {
        if let Some(consumer) = self.reader(ledger, rng, self.prefetch.0 > 0) {
            let offsets =
                [Value::Text(b"first"), Value::Text(b"last"), Value::Text(b"next"), Value::I64(rng.i64(0..30))];
            self.consume(consumer, offsets[rng.usize(0..4)], ledger);
        }
    }

    pub fn consume(&mut self, consumer @ Consumer { no_ack, .. }: Consumer, offset: Value<'_>, ledger: &Ledger) {
        self.consumers.push(consumer);
        let (Queue { name, kind, .. }, tag) = (&ledger.queues[consumer.queue], self.consumers.len().to_string());
        let arguments: TableBuf =
            (*kind == QueueType::Stream).then_some(("x-stream-offset", offset)).into_iter().collect();
        let (queue, consumer_tag, arguments, no) = (name.as_bytes(), tag.as_bytes(), arguments.as_table(), false);
        let consume =
            Method::BasicConsume { queue, consumer_tag, no_local: no, no_ack, exclusive: no, no_wait: no, arguments };
        self.call(&consume, Awaited::Nothing);
    }

    fn cancel(&mut self, rng: &mut Rng) {
        let Some(at) = rng.choice(0..self.consumers.len()).filter(|at| !self.consumers[*at].cancelled) else { return };
        self.consumers[at].cancelled = true;
        let tag = (at + 1).to_string();
        self.call(&Method::BasicCancel { consumer_tag: tag.as_bytes(), no_wait: false }, Awaited::Nothing);
    }

    fn get(&mut self, ledger: &Ledger, rng: &mut Rng) {
        if let Some(get) = self.reader(ledger, rng, false).filter(|get| !ledger.queues[get.queue].single_active) {
            let queue = ledger.queues[get.queue].name.as_bytes();
            self.call(&Method::BasicGet { queue, no_ack: get.no_ack }, Awaited::Get(get));
        }
    }

    /// Purges a scratch queue, or deletes it, and then declares it again.
    fn empty_scratch(&mut self, ledger: &mut Ledger, rng: &mut Rng) {
        let scratch = pick(ledger, rng, |queue| queue.role == Role::Scratch);
        let Some(at) = scratch.filter(|at| !ledger.missing.contains(at)) else { return };
        let (queue, no) = (ledger.queues[at].name.as_bytes(), false);
        let delete = Method::QueueDelete { queue, if_unused: no, if_empty: no, no_wait: no };
        let removal = if rng.bool() { delete } else { Method::QueuePurge { queue, no_wait: no } };
        self.call(&removal, Awaited::Removed(at, ledger.confirmed_in(at)));
        ledger.excuse(at);
        ledger.missing.push(at);
        self.declare(&ledger.queues[at], false, Awaited::Restored(at));
    }

    pub fn declare(&mut self, queue: &Queue, passive: bool, awaited: Awaited) {
        queue.declare(passive, &mut self.to_broker);
        self.awaited.push_back(awaited);
    }
}
