//! The queues of one run, each with a random mix of features, and the methods that declare them.

use fastrand::Rng;
use leveret::topology::QueueType;
use leveret::wire::{Method, TableBuf, Value};

pub const FANOUT: &[u8] = b"everyone";
pub const DELAYED: &[u8] = b"later";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Ordinary,
    /// It gets the dead letters of the queue before it, and nothing else.
    Graveyard,
    /// It is fed through the delayed exchange.
    Delayed,
    /// It is purged and deleted, and has no consumer until the end.
    Scratch,
    /// Its consumers may go without acks.
    Careless,
}

#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub name: String,
    pub role: Role,
    pub kind: QueueType,
    pub durable: bool,
    /// Whether it is bound to the fanout exchange.
    pub fanned: bool,
    pub dead_letters: bool,
    pub ttl_ms: Option<u64>,
    pub max_length: Option<u64>,
    pub overflow: &'static str,
    pub max_priority: u8,
    pub delivery_limit: Option<u64>,
    pub retry_ms: Option<u64>,
    pub deduplicates: bool,
    /// Whether a key is known for longer than the run lasts.
    pub keeps_keys: bool,
    pub grouped: bool,
    pub single_active: bool,
}

impl Queue {
    fn random(name: String, rng: &mut Rng) -> Self {
        let plain = Self { name, durable: true, fanned: rng.bool(), ..Self::default() };
        let mut queue = match rng.u8(0..16) {
            0..2 => return plain,
            2 => return Self { durable: false, ..plain },
            3 => return Self { kind: QueueType::Stream, ..plain },
            4 => return Self { role: Role::Delayed, fanned: false, ..plain },
            5 => return Self { role: Role::Scratch, fanned: false, ..plain },
            6 => return Self { role: Role::Careless, ..plain },
            7..10 => Self { kind: QueueType::Quorum, ..plain },
            _ => plain,
        };
        let mut sometimes = |values| (rng.u8(0..4) == 0).then(|| rng.u64(values));
        (queue.ttl_ms, queue.max_length) = (sometimes(0..300), sometimes(0..12));
        (queue.delivery_limit, queue.retry_ms) = (sometimes(0..3), sometimes(1..100));
        (queue.deduplicates, queue.grouped) = (sometimes(0..1).is_some(), sometimes(0..1).is_some());
        if queue.kind == QueueType::Classic && !queue.grouped {
            queue.max_priority = sometimes(1..4).unwrap_or(0) as u8;
        }
        (queue.keeps_keys, queue.single_active) = (queue.deduplicates && rng.bool(), rng.u8(0..8) == 0);
        queue.overflow = ["drop-head", "reject-publish", "reject-publish-dlx"][rng.usize(0..3)];
        queue.dead_letters = queue.ttl_ms.or(queue.max_length).or(queue.delivery_limit).is_some() || rng.bool();
        queue.fanned &= !queue.refuses() && !queue.deduplicates;
        queue
    }

    pub fn refuses(&self) -> bool {
        self.max_length.is_some() && self.overflow != "drop-head"
    }

    /// Messages keep their order within a line.
    pub fn line_of(&self, priority: u8) -> u8 {
        if self.kind == QueueType::Quorum && !self.grouped {
            u8::from(priority > 4)
        } else {
            priority.min(self.max_priority)
        }
    }

    pub fn counts_returns(&self) -> bool {
        self.kind == QueueType::Quorum || self.delivery_limit.or(self.retry_ms).is_some()
    }

    /// Whether its messages are passed on by another queue, which may repeat them after a restart.
    pub fn is_forwarded_to(&self) -> bool {
        matches!(self.role, Role::Graveyard | Role::Delayed)
    }

    fn arguments(&self) -> TableBuf {
        let (kind, graveyard) = (self.kind.to_string(), format!("{}.dead", self.name));
        let number = |value: Option<u64>| value.map(|value| Value::I64(value as i64));
        let text = |wanted: bool, text| wanted.then_some(Value::Text(str::as_bytes(text)));
        let unlimited = (self.kind == QueueType::Quorum).then_some(Value::I64(-1));
        let all = [
            ("x-queue-type", text(true, &kind)),
            ("x-dead-letter-exchange", text(self.dead_letters, "")),
            ("x-dead-letter-routing-key", text(self.dead_letters, &graveyard)),
            ("x-message-ttl", number(self.ttl_ms)),
            ("x-max-length", number(self.max_length)),
            ("x-overflow", text(self.max_length.is_some(), self.overflow)),
            ("x-max-priority", number(Some(self.max_priority.into()).filter(|max| *max > 0))),
            ("x-delivery-limit", number(self.delivery_limit).or(unlimited)),
            ("x-delayed-retry-type", text(self.retry_ms.is_some(), "all")),
            ("x-delayed-retry-min", number(self.retry_ms)),
            ("x-delayed-retry-max", number(self.retry_ms.map(|ms| 3 * ms))),
            ("x-message-deduplication", self.deduplicates.then_some(Value::Bool(true))),
            ("x-cache-ttl", number(self.keeps_keys.then_some(1 << 30))),
            ("x-group-header", text(self.grouped, "group")),
            ("x-single-active-consumer", self.single_active.then_some(Value::Bool(true))),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// Appends the methods that make the queue and its bindings. Only the last has a reply.
    pub fn declare(&self, passive: bool, out: &mut Vec<u8>) {
        let (queue, arguments, no) = (self.name.as_bytes(), self.arguments(), false);
        let exchange = [(self.fanned, FANOUT), (self.role == Role::Delayed, DELAYED)];
        let declare = |no_wait| {
            let (durable, arguments) = (self.durable, arguments.as_table());
            Method::QueueDeclare { queue, passive, durable, exclusive: no, auto_delete: no, no_wait, arguments }
        };
        for (_, exchange) in exchange.into_iter().filter(|(bound, _)| *bound && !passive) {
            declare(true).encode(1, out);
            let arguments = Default::default();
            Method::QueueBind { queue, exchange, routing_key: queue, no_wait: true, arguments }.encode(1, out);
        }
        declare(false).encode(1, out);
    }
}

pub fn declare_exchanges(out: &mut Vec<u8>) {
    let delayed = TableBuf::from_iter([("x-delayed-type", Value::Text(b"direct"))]);
    let exchanges = [(FANOUT, "fanout", Default::default()), (DELAYED, "x-delayed-message", delayed.as_table())];
    for (exchange, kind, arguments) in exchanges {
        let (kind, passive, durable, auto_delete, internal) = (kind.as_bytes(), false, true, false, false);
        let no_wait = true;
        Method::ExchangeDeclare { exchange, kind, passive, durable, auto_delete, internal, no_wait, arguments }
            .encode(1, out);
    }
}

pub fn random_queues(rng: &mut Rng) -> Vec<Queue> {
    let mut queues = Vec::new();
    for number in 0..rng.usize(1..5) {
        let queue = Queue::random(format!("q{number}-{}", rng.u8(..)), rng);
        let name = format!("{}.dead", queue.name);
        let graveyard = Queue { name, role: Role::Graveyard, durable: true, ..Queue::default() };
        let graveyard = queue.dead_letters.then_some(graveyard);
        queues.extend([queue].into_iter().chain(graveyard));
    }
    queues
}
