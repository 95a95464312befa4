//! A histogram of delays that costs one entry a batch, since the messages of a batch share their times.

use hdrhistogram::Histogram;

const DELAY_NS_MAX: u64 = 3600 * 1_000_000_000;

pub struct Latency {
    histogram: Histogram<u64>,
    /// What ended before this belongs to the warm-up.
    from_ns: u64,
    /// A delay, and how often in a row it has been seen.
    run: (u64, u64),
}

impl Latency {
    pub fn new(from_ns: u64) -> Self {
        let histogram = Histogram::new_with_bounds(1, DELAY_NS_MAX, 3).expect("the bounds are constant and valid");
        Self { histogram, from_ns, run: (0, 0) }
    }

    #[inline]
    pub fn record(&mut self, began_ns: u64, now_ns: u64) {
        if now_ns >= self.from_ns {
            let delay = now_ns.saturating_sub(began_ns);
            if delay != self.run.0 {
                self.start_run(delay);
            }
            self.run.1 += 1;
        }
    }

    fn start_run(&mut self, delay: u64) {
        if let (delay, count @ 1..) = std::mem::replace(&mut self.run, (delay, 0)) {
            self.histogram.saturating_record_n(delay, count);
        }
    }

    /// The delays in nanoseconds.
    pub fn finish(mut self) -> Histogram<u64> {
        self.start_run(0);
        self.histogram
    }
}
