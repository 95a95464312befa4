//! The event loop of one generator thread: read, publish what the window and the schedule allow, write.

use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use anyhow::bail;
use mio::{Events, Interest, Poll, Token, Waker};

use super::audit::Audit;
use super::consumer::Consumer;
use super::meter::{Meter, PATIENCE, Phase, Trace};
use super::publisher::Publisher;
use crate::client::Connection;

/// epoll sleeps in whole milliseconds and wakes late, so the last stretch before a paced send is spun.
const SPIN_NS: u64 = 2_000_000;
/// How often a sleeping worker looks for an interrupt or a stall.
const SLEEP_NS_MAX: u64 = 100_000_000;
const WAKER: Token = Token(usize::MAX);

/// Runs a phase until publishing is over and all has arrived, including `backlog` deliveries of older messages.
/// Without consumers, the meter counts confirms in place of deliveries.
pub fn drive(
    meter: &Meter<'_>,
    audit: &mut Audit,
    publishers: &mut [Publisher],
    consumers: &mut [Consumer],
    backlog: u64,
) -> anyhow::Result<Phase> {
    let threads = meter.plan.settings.threads.min(publishers.len() + consumers.len());
    let polls = (0..threads).map(|_| Poll::new()).collect::<Result<Vec<_>, _>>()?;
    let crew = &Crew {
        meter,
        wakers: polls.iter().map(|poll| Waker::new(poll.registry(), WAKER)).collect::<Result<_, _>>()?,
        sent: AtomicU64::new(0),
        publishing: AtomicUsize::new(threads.min(publishers.len())),
        copies: if consumers.is_empty() { 0 } else { meter.plan.settings.copies() },
        backlog,
    };
    let mut workers: Vec<_> =
        polls.into_iter().enumerate().map(|(index, poll)| Worker::new(crew, index, poll)).collect();
    let roles = publishers.iter_mut().map(Role::Publisher).chain(consumers.iter_mut().map(Role::Consumer));
    for (index, role) in roles.enumerate() {
        workers[index % threads].adopt(role)?;
    }
    meter.run(audit, workers.into_iter().map(|worker| |trace: &mut Trace| worker.run(trace)))
}

/// What the workers of a phase share.
struct Crew<'a> {
    meter: &'a Meter<'a>,
    wakers: Vec<Waker>,
    sent: AtomicU64,
    /// The workers that may yet publish.
    publishing: AtomicUsize,
    /// Deliveries to wait for, a message.
    copies: u64,
    backlog: u64,
}

impl Crew<'_> {
    /// Takes as much of `wanted` as the window has room for, or nothing. Only the very last batch is smaller.
    fn claim(&self, wanted: RangeInclusive<u64>) -> u64 {
        let settings = self.meter.plan.settings;
        let window = settings.backlog + settings.in_flight();
        let ceiling = self.meter.done.load(SeqCst).checked_div(self.copies).map_or(u64::MAX, |n| n + window);
        let mut granted = 0;
        let claimed = self.sent.try_update(SeqCst, SeqCst, |sent| {
            let left = settings.limit() - sent;
            granted = ceiling.saturating_sub(sent).min(left).min(*wanted.end());
            (granted >= left.min(*wanted.start()).max(1)).then_some(sent + granted)
        });
        claimed.map_or(0, |_| granted)
    }

    /// Whether consumers must stop reading, to leave the broker its `--backlog`.
    fn holds_back(&self) -> bool {
        let (backlog, done) = (self.meter.plan.settings.backlog, self.meter.done.load(SeqCst));
        backlog > 0
            && self.publishing.load(SeqCst) > 0
            && self.sent.load(SeqCst) * self.copies <= done + backlog * self.copies
    }

    fn awaits_deliveries(&self) -> bool {
        self.meter.done.load(SeqCst) < self.backlog + self.sent.load(SeqCst) * self.copies
    }
}

enum Role<'a> {
    Publisher(&'a mut Publisher),
    Consumer(&'a mut Consumer),
}

impl Role<'_> {
    fn connection(&mut self) -> &mut Connection {
        match self {
            Self::Publisher(publisher) => &mut publisher.connection,
            Self::Consumer(consumer) => &mut consumer.connection,
        }
    }
}

/// A connection, and what edge-triggered epoll last said of it.
struct Link<'a> {
    role: Role<'a>,
    readable: bool,
    writable: bool,
    hung_up: bool,
}

impl Link<'_> {
    fn write(&mut self) -> anyhow::Result<bool> {
        let connection = self.role.connection();
        let ready = self.writable && connection.has_output();
        if ready {
            self.writable = connection.write()?;
        }
        Ok(ready)
    }
}

struct Worker<'a> {
    crew: &'a Crew<'a>,
    index: usize,
    poll: Poll,
    links: Vec<Link<'a>>,
    /// The link that is offered credit first.
    turn: usize,
    publishing: bool,
    unconfirmed: u64,
}

impl<'a> Worker<'a> {
    fn new(crew: &'a Crew<'a>, index: usize, poll: Poll) -> Self {
        Self { crew, index, poll, links: Vec::new(), turn: 0, publishing: false, unconfirmed: 0 }
    }

    fn adopt(&mut self, mut role: Role<'a>) -> std::io::Result<()> {
        let (token, socket) = (Token(self.links.len()), &mut role.connection().socket);
        self.poll.registry().register(socket, token, Interest::READABLE | Interest::WRITABLE)?;
        self.publishing |= matches!(role, Role::Publisher(_));
        self.links.push(Link { role, readable: true, writable: true, hung_up: false });
        Ok(())
    }

    fn run(mut self, trace: &mut Trace) -> anyhow::Result<()> {
        let (crew, meter) = (self.crew, self.crew.meter);
        let timeout_ns = meter.plan.settings.timeout.as_nanos() as u64;
        let (mut events, mut progress, mut progress_ns) = (Events::with_capacity(1024), None, 0);
        let (mut busy_ns, mut worked_ns) = (0, 0);
        while meter.may_go_on()? {
            let now_ns = meter.now_ns();
            let worked = self.read(trace)? | self.publish(trace)?;
            let waiting = self.unconfirmed > 0 || crew.awaits_deliveries();
            let counters = Some((crew.sent.load(SeqCst), meter.done.load(SeqCst), self.unconfirmed));
            if std::mem::replace(&mut progress, counters) != counters || !waiting {
                progress_ns = now_ns;
            }
            // `publishing` is read first: once it is 0, nothing more can be sent.
            if crew.publishing.load(SeqCst) == 0 && self.unconfirmed == 0 && !crew.awaits_deliveries() {
                break;
            } else if now_ns - progress_ns > timeout_ns {
                self.explain_stall(trace)?;
                break;
            }
            if worked {
                worked_ns = meter.now_ns();
                busy_ns += worked_ns - now_ns;
            } else if waiting {
                // In case the broker shares this CPU.
                std::thread::yield_now();
            }
            let patient = now_ns < worked_ns + PATIENCE.as_nanos() as u64;
            self.poll(&mut events, if patient { Duration::ZERO } else { self.time_to_spare(now_ns) })?;
        }
        trace.waited = Duration::from_nanos(meter.now_ns() - busy_ns);
        self.wake_others()
    }

    /// Reads once from each ready link, so that a flooded one cannot keep the window from being refilled.
    fn read(&mut self, trace: &mut Trace) -> anyhow::Result<bool> {
        let (crew, meter, mut worked) = (self.crew, self.crew.meter, false);
        for link in self.links.iter_mut().filter(|link| link.readable) {
            if matches!(link.role, Role::Consumer(_)) && crew.holds_back() {
                continue;
            }
            link.readable = link.role.connection().read()? || link.hung_up;
            let done = match &mut link.role {
                Role::Consumer(consumer) => consumer.receive((crew.backlog == 0).then(|| meter.now_ns()), trace)?,
                Role::Publisher(publisher) => {
                    let settled = publisher.receive(&mut trace.audit)?;
                    self.unconfirmed -= settled;
                    if crew.copies == 0 { settled } else { 0 }
                }
            };
            meter.done.fetch_add(done, SeqCst);
            link.write()?;
            worked = true;
        }
        if worked {
            self.wake_others()?;
        }
        Ok(worked)
    }

    /// Offers credit to each publisher in turn, and writes whatever any link has waiting.
    fn publish(&mut self, trace: &mut Trace) -> anyhow::Result<bool> {
        let (crew, meter, mut worked) = (self.crew, self.crew.meter, false);
        let mut now_ns = meter.now_ns();
        if self.publishing && (now_ns >= meter.deadline_ns || crew.sent.load(SeqCst) == meter.plan.settings.limit()) {
            self.publishing = false;
            crew.publishing.fetch_sub(1, SeqCst);
            self.wake_others()?;
        }
        for index in (self.turn..self.links.len()).chain(0..self.turn) {
            let link = &mut self.links[index];
            if let (Role::Publisher(publisher), true) = (&mut link.role, self.publishing)
                && let count @ 1.. = publisher.publish(now_ns, |wanted| crew.claim(wanted), trace)
            {
                self.unconfirmed += if publisher.is_answered() { count } else { 0 };
                self.turn = index + 1;
            }
            if link.write()? {
                (worked, now_ns) = (true, meter.now_ns());
            }
        }
        Ok(worked)
    }

    fn time_to_spare(&self, now_ns: u64) -> Duration {
        let mut sleep_ns = SLEEP_NS_MAX;
        if self.publishing {
            sleep_ns = sleep_ns.min(self.crew.meter.deadline_ns.saturating_sub(now_ns));
            for link in &self.links {
                if let Role::Publisher(publisher) = &link.role
                    && let Some(due_ns) = publisher.next_due_ns()
                {
                    sleep_ns = sleep_ns.min(due_ns.saturating_sub(now_ns + SPIN_NS));
                }
            }
        }
        Duration::from_nanos(sleep_ns)
    }

    fn poll(&mut self, events: &mut Events, sleep: Duration) -> std::io::Result<()> {
        match self.poll.poll(events, Some(sleep)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        for event in events.iter() {
            if let Some(link) = self.links.get_mut(event.token().0) {
                link.hung_up |= event.is_read_closed() || event.is_error();
                link.readable |= event.is_readable() || link.hung_up;
                link.writable |= event.is_writable();
            }
        }
        Ok(())
    }

    fn wake_others(&self) -> anyhow::Result<()> {
        let mut others = self.crew.wakers.iter().enumerate().filter(|(index, _)| *index != self.index);
        Ok(others.try_for_each(|(_, waker)| waker.wake())?)
    }

    /// Unless the broker gave a reason, the audit will call what is missing lost.
    fn explain_stall(&mut self, trace: &mut Trace) -> anyhow::Result<()> {
        if let Some(reason) = self.links.iter_mut().find_map(|link| link.role.connection().inbox.blocked.take()) {
            bail!("the broker has blocked publishers: {reason}");
        }
        trace.audit.unconfirmed += self.unconfirmed;
        Ok(())
    }
}
