//! Counters that know their own recent rate, so that nothing has to sample them while nobody asks.

use std::ops::AddAssign;

use crate::base::Time;

/// A rate covers the window that is running and the whole one before it.
const WINDOW_MS: u64 = 2500;

/// What is counted of messages. A queue, a channel and a virtual host each count those that concern them.
#[derive(Clone, Copy, Debug)]
pub enum Flow {
    Publish,
    /// Published on a channel in confirm mode.
    PublishConfirmed,
    /// One for each queue that a message went to.
    Routed,
    Confirm,
    Returned,
    Dropped,
    /// Published without confirms to a queue that could not be reached.
    Undeliverable,
    Deliver,
    DeliverNoAck,
    Get,
    GetNoAck,
    GetEmpty,
    Redeliver,
    Ack,
}

impl Flow {
    pub fn delivered(no_ack: bool) -> Self {
        if no_ack { Self::DeliverNoAck } else { Self::Deliver }
    }

    pub fn got(no_ack: bool) -> Self {
        if no_ack { Self::GetNoAck } else { Self::Get }
    }
}

/// What is counted of objects.
#[derive(Clone, Copy, Debug)]
pub enum Churn {
    ConnectionOpened,
    ConnectionClosed,
    ChannelOpened,
    ChannelClosed,
    QueueDeclared,
    QueueCreated,
    QueueDeleted,
}

pub type FlowMeter = Meter<{ Flow::Ack as usize + 1 }>;
pub type FlowReading = Reading<{ Flow::Ack as usize + 1 }>;
pub type ChurnMeter = Meter<{ Churn::QueueDeleted as usize + 1 }>;
pub type ChurnReading = Reading<{ Churn::QueueDeleted as usize + 1 }>;

impl From<Flow> for usize {
    fn from(flow: Flow) -> Self {
        flow as Self
    }
}

impl From<Churn> for usize {
    fn from(churn: Churn) -> Self {
        churn as Self
    }
}

#[derive(Clone, Debug)]
pub struct Meter<const N: usize> {
    window_end: Time,
    totals: [u64; N],
    /// The low halves of the totals at the start of this window and of the one before.
    marks: [[u32; N]; 2],
}

impl<const N: usize> Default for Meter<N> {
    fn default() -> Self {
        Self { window_end: Time(0), totals: [0; N], marks: [[0; N]; 2] }
    }
}

impl<const N: usize> Meter<N> {
    #[inline]
    pub fn add(&mut self, counter: impl Into<usize>, count: u64, now: Time) {
        if now >= self.window_end {
            self.roll(now);
        }
        self.totals[counter.into()] += count;
    }

    #[cold]
    fn roll(&mut self, now: Time) {
        let mark = self.totals.map(|total| total as u32);
        self.marks = [mark, if now.ms_since(self.window_end) < WINDOW_MS { self.marks[0] } else { mark }];
        self.window_end = Time((now.0 / WINDOW_MS + 1) * WINDOW_MS);
    }

    pub fn read(&self, now: Time) -> Reading<N> {
        let mut meter = self.clone();
        if now >= meter.window_end {
            meter.roll(now);
        }
        let seconds = (WINDOW_MS + now.0 % WINDOW_MS) as f32 / 1000.0;
        let rate = |at: usize| (meter.totals[at] as u32).wrapping_sub(meter.marks[1][at]) as f32 / seconds;
        Reading { totals: meter.totals, rates: std::array::from_fn(rate) }
    }

    pub fn total(&self, counter: impl Into<usize>) -> u64 {
        self.totals[counter.into()]
    }

    /// The count of about the last two windows.
    pub fn lately(&self, counter: impl Into<usize>, now: Time) -> u64 {
        let at = counter.into();
        if now < self.window_end { (self.totals[at] as u32).wrapping_sub(self.marks[1][at]).into() } else { 0 }
    }

    /// When the last window with a count in it ended, if there was one.
    pub fn quiet_since(&self) -> Option<Time> {
        Some(self.window_end).filter(|end| end.0 > 0)
    }
}

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
#[serde(from = "Vec<(u64, f32)>", into = "Vec<(u64, f32)>")]
pub struct Reading<const N: usize> {
    totals: [u64; N],
    rates: [f32; N],
}

impl<const N: usize> Reading<N> {
    pub fn total(&self, counter: impl Into<usize>) -> u64 {
        self.totals[counter.into()]
    }

    pub fn per_second(&self, counter: impl Into<usize>) -> f64 {
        self.rates[counter.into()].into()
    }
}

impl<const N: usize> From<Vec<(u64, f32)>> for Reading<N> {
    fn from(pairs: Vec<(u64, f32)>) -> Self {
        let pair = |at: usize| pairs.get(at).copied().unwrap_or_default();
        Self { totals: std::array::from_fn(|at| pair(at).0), rates: std::array::from_fn(|at| pair(at).1) }
    }
}

impl<const N: usize> From<Reading<N>> for Vec<(u64, f32)> {
    fn from(reading: Reading<N>) -> Self {
        reading.totals.into_iter().zip(reading.rates).collect()
    }
}

impl<const N: usize> Default for Reading<N> {
    fn default() -> Self {
        Self { totals: [0; N], rates: [0.0; N] }
    }
}

impl<const N: usize> AddAssign<&Self> for Reading<N> {
    fn add_assign(&mut self, other: &Self) {
        for at in 0..N {
            self.totals[at] += other.totals[at];
            self.rates[at] += other.rates[at];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_flow_reads_as_its_rate_and_then_fades() {
        let mut meter = FlowMeter::default();
        (0..1100).for_each(|tick| meter.add(Flow::Ack, 3, Time(1_000_000 + tick * 10)));
        assert_eq!(meter.read(Time(1_011_000)).per_second(Flow::Ack), 300.0);
        let later = meter.read(Time(1_015_000));
        assert_eq!((later.per_second(Flow::Ack), later.total(Flow::Ack)), (0.0, 3300));
    }
}
