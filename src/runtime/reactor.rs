//! The one task of a core: turns of its shard, and the waits between them.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::task::Poll;
use std::time::Duration;

use glommio::timer::Timer;

use super::cores::{Control, Observer};
use super::jobs::Jobs;
use super::mailbox::{Bell, Mailbox};
use super::sockets::Sockets;
use super::{Clock, fail, socket};
use crate::base::Time;
use crate::shard::Shard;

/// glommio looks at its rings only when no task is runnable, and no yield brings that about. A timer does.
const YIELD: Duration = Duration::from_nanos(300);

/// How long a core that has had input waits for more before it sleeps.
const LINGER: Duration = Duration::from_micros(200);
/// While input keeps coming within this time, that much of the wait is spun: waking a CPU takes a good part of it.
const SPIN_US: u64 = 50;
/// How long it may go on without a look at its rings.
const ROUND_US: u64 = 250;
/// A side thread needs the CPU for less than this. Whoever kept it longer was somebody else.
const GIVE_WAY_US_MAX: u64 = 1000;
/// After that, the core keeps the CPU for this many times as long as it was lost.
const KEEP_FACTOR: u64 = 100;

/// What a core's thread is started with.
pub struct Parts {
    pub shard: Shard,
    pub jobs: Jobs,
    pub mailboxes: Vec<Mailbox>,
    pub bell: Arc<Bell>,
    pub controls: Receiver<Control>,
    pub observer: Observer,
    pub clock: Clock,
    pub busy_poll: bool,
    /// No other core shares its CPU.
    pub may_spin: bool,
}

struct Reactor {
    parts: Parts,
    sockets: Sockets,
    /// One that was taken to see whether there is any.
    control: Option<Control>,
    timer: (Time, Timer),
    had_input: bool,
    /// When the last turn with input ended.
    input_us: u64,
    /// When it last looked at its rings.
    round_us: u64,
    /// How long the last wait was.
    waited_us: u64,
    /// Until when it does not give way to its side threads.
    keeps_cpu_until_us: u64,
    is_ending: bool,
}

/// Runs until it is told to end, and gives back a shard that awaits nothing.
pub async fn run(parts: Parts) -> Shard {
    socket::wake_with(Some(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await));
    let (sockets, timer) = (Sockets::new(), (Time(0), Timer::new(Duration::ZERO)));
    let mut reactor = Reactor {
        parts,
        sockets,
        control: None,
        timer,
        had_input: false,
        input_us: 0,
        round_us: 0,
        waited_us: u64::MAX,
        keeps_cpu_until_us: 0,
        is_ending: false,
    };
    loop {
        let next = reactor.turn();
        if reactor.is_ending && !reactor.parts.shard.awaits_jobs() {
            socket::wake_with(None);
            return reactor.parts.shard;
        }
        let began_us = reactor.parts.clock.now_us();
        reactor.give_way(began_us);
        reactor.wait(next, began_us).await;
        reactor.waited_us = reactor.parts.clock.now_us() - began_us;
    }
}

impl Reactor {
    /// Says when the next turn is due without any input. `None` is at once.
    fn turn(&mut self) -> Option<Time> {
        let Parts { shard, jobs, mailboxes, controls, observer, clock, .. } = &mut self.parts;
        let began_us = clock.now_us();
        let now = Time(began_us / 1000);
        shard.start_turn(began_us);
        for control in self.control.take().into_iter().chain(controls.try_iter().take(64)) {
            self.had_input = true;
            match control {
                Control::Accept(arrival) => self.sockets.add(arrival, shard),
                Control::Run(run) => run(shard),
                Control::End => self.is_ending = true,
            }
        }
        if self.is_ending {
            return Some(now.plus_ms(100));
        }
        for mailbox in mailboxes.iter_mut() {
            let peer = mailbox.peer;
            self.had_input |= mailbox.has_mail();
            mailbox.receive().for_each(|mail| shard.receive_mail(peer, mail));
        }
        self.had_input |= self.sockets.read(shard, *clock, began_us);
        shard.finish_turn().unwrap_or_else(|failure| fail(failure));

        shard.take_jobs().for_each(|job| jobs.hand_over(job));
        shard.take_notices().for_each(&**observer);
        let mut send_mail =
            |shard: &mut Shard| mailboxes.iter_mut().fold(true, |all, it| it.send(shard.tray(it.peer)) & all);
        send_mail(shard);
        self.sockets.write(shard, began_us);
        // Writing gives credit back.
        let all_sent = send_mail(shard);
        shard.stats().busy.add(0usize, clock.now_us() - began_us, now);
        let next = shard.next_turn().filter(|_| !self.sockets.has_input());
        next.map(|time| if all_sent { time } else { time.min(now.plus_ms(1)) })
    }

    /// A sync needs a CPU to start and to end, and the kernel may keep it waiting for a busy core's whole time slice.
    fn give_way(&mut self, now_us: u64) {
        if self.parts.shard.awaits_jobs() && now_us >= self.keeps_cpu_until_us {
            std::thread::yield_now();
            let lost_us = self.parts.clock.now_us() - now_us;
            if lost_us > GIVE_WAY_US_MAX {
                self.keeps_cpu_until_us = now_us + KEEP_FACTOR * lost_us;
            }
        }
    }

    /// Waits for input, at most until `next`.
    async fn wait(&mut self, next: Option<Time>, now_us: u64) {
        let (busy_poll, had_input) = (self.parts.busy_poll, std::mem::take(&mut self.had_input));
        // Where input comes seldom, the wait would only add a wake-up.
        let is_lively = had_input && now_us < std::mem::replace(&mut self.input_us, now_us) + 2 * ROUND_US;
        let may_linger = is_lively || busy_poll || next.is_none() || self.parts.shard.awaits_jobs();
        if may_linger && now_us >= self.round_us + ROUND_US {
            self.poll_rings().await;
        }
        let is_busy = next.is_none() || self.sockets.has_input();
        match may_linger.then(|| self.linger(is_busy)).flatten() {
            Some(has_input) if has_input || is_busy || busy_poll => {}
            _ => match next.filter(|_| !busy_poll) {
                Some(time) => self.sleep_until(time).await,
                None => self.poll_rings().await,
            },
        }
    }

    fn has_mail(&mut self) -> bool {
        self.control = self.control.take().or_else(|| self.parts.controls.try_recv().ok());
        self.control.is_some() || self.parts.mailboxes.iter().any(Mailbox::has_mail)
    }

    /// Says whether input came. `None` means that only the rings can tell.
    fn linger(&mut self, is_busy: bool) -> Option<bool> {
        let Parts { clock, shard, busy_poll, may_spin, .. } = &self.parts;
        // A sync needs the CPU.
        let spins = *may_spin && self.waited_us <= SPIN_US && !shard.awaits_jobs();
        let (clock, busy_poll, began_us) = (*clock, *busy_poll, clock.now_us());
        let (spin_until_us, until_us) =
            (began_us + if spins { SPIN_US } else { 0 }, began_us + LINGER.as_micros() as u64);
        loop {
            let now_us = clock.now_us();
            let blocks = !is_busy && !busy_poll && now_us >= spin_until_us;
            if blocks {
                self.parts.bell.announce_lingering();
            }
            let (has_mail, bell) = (self.has_mail(), &self.parts.bell);
            let timeout = if blocks && !has_mail { LINGER } else { Duration::ZERO };
            let found = self.sockets.linger(bell.descriptor(), timeout, now_us);
            if blocks {
                bell.wake_up();
            }
            let (has_input, has_rung) = found?;
            if has_rung {
                bell.mute();
            }
            let has_any = has_input || has_mail || has_rung;
            if has_any || is_busy || blocks || now_us >= until_us {
                return Some(has_any);
            }
        }
    }

    async fn poll_rings(&mut self) {
        let (mut timer, mut has_waited) = (Timer::new(YIELD), false);
        poll_fn(|cx| {
            if std::mem::replace(&mut has_waited, true) {
                return Poll::Ready(());
            }
            while Pin::new(&mut timer).poll(cx).is_ready() {
                timer.reset(2 * YIELD);
            }
            Poll::Pending
        })
        .await;
        self.round_us = self.parts.clock.now_us();
    }

    async fn sleep_until(&mut self, time: Time) {
        if std::mem::replace(&mut self.timer.0, time) != time {
            self.timer.1.reset(self.parts.clock.until(time));
        }
        let mut has_slept = false;
        poll_fn(|cx| {
            self.parts.bell.announce_sleep(cx.waker());
            let is_due = Pin::new(&mut self.timer.1).poll(cx).is_ready();
            if self.has_mail() || is_due || self.sockets.has_input() {
                return Poll::Ready(());
            }
            has_slept = true;
            Poll::Pending
        })
        .await;
        self.parts.bell.wake_up();
        self.round_us = self.parts.clock.now_us();
        // Steady mail must not keep the sockets from being looked at.
        if !has_slept {
            self.poll_rings().await;
        }
    }
}
