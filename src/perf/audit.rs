//! Checks for loss, duplicates and order in constant memory, however long a run lasts.
//!
//! Each queue must give out as many messages as went in, with the same sum of hashed ids. That holds in any
//! order, so competing consumers need not confer. Each consumer must also see every lane's ids ascend,
//! within each priority, group or delay.

use super::Settings;
use super::message::Id;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    count: u64,
    checksum: u64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, id: Option<Id>) {
        // Folding the product makes the hash nonlinear, so that errors do not cancel out.
        let product = u128::from(id.unwrap_or_default().0) * 0x9E37_79B9_7F4A_7C15;
        self.merge(Self { count: 1, checksum: product as u64 ^ (product >> 64) as u64 });
    }

    #[inline]
    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.checksum = self.checksum.wrapping_add(other.checksum);
    }
}

/// One consumer's view of one queue.
pub struct Subscription {
    queue: usize,
    /// The highest id from each lane, for each of its orders.
    latest: Vec<u64>,
    orders: usize,
}

impl Subscription {
    pub fn new(queue: usize, settings: &Settings) -> Self {
        Self { queue, latest: vec![0; settings.lanes() * settings.orders()], orders: settings.orders() }
    }
}

pub struct Audit {
    pub sent: Vec<Tally>,
    received: Vec<Tally>,
    disordered: u64,
    pub damaged: u64,
    pub early: u64,
    pub nacked: u64,
    pub unconfirmed: u64,
}

impl Audit {
    pub fn new(settings: &Settings) -> Self {
        let tallies = vec![Tally::default(); settings.queues];
        Self {
            sent: tallies.clone(),
            received: tallies,
            disordered: 0,
            damaged: 0,
            early: 0,
            nacked: 0,
            unconfirmed: 0,
        }
    }

    #[inline]
    pub fn receive(&mut self, subscription: &mut Subscription, id: Option<Id>) {
        self.received[subscription.queue].add(id);
        let Some(id) = id else { return };
        match subscription.latest.get_mut(id.lane() * subscription.orders + id.key(subscription.orders)) {
            Some(latest) if id.0 >= *latest => *latest = id.0,
            Some(_) => self.disordered += 1,
            None => self.damaged += 1,
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (ours, theirs) in [(&mut self.sent, &other.sent), (&mut self.received, &other.received)] {
            ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| ours.merge(*theirs));
        }
        self.disordered += other.disordered;
        self.damaged += other.damaged;
        self.early += other.early;
        self.nacked += other.nacked;
        self.unconfirmed += other.unconfirmed;
    }

    pub fn violations(&self, settings: &Settings) -> Vec<String> {
        let mut all = Tally::default();
        self.sent.iter().for_each(|tally| all.merge(*tally));
        let (mut lost, mut duplicated, mut mixed) = (0, 0, 0);
        for (&routed, received) in self.sent.iter().zip(&self.received) {
            let sent = if settings.copies() > 1 { all } else { routed };
            lost += sent.count.saturating_sub(received.count);
            duplicated += received.count.saturating_sub(sent.count);
            mixed += u64::from(sent.count == received.count && sent.checksum != received.checksum);
        }
        let counts = [
            (lost, "lost"),
            (duplicated, "duplicated"),
            (mixed, "queues gave other messages than they were sent"),
            (self.disordered, "out of order"),
            (self.damaged, "damaged"),
            (self.early, "early"),
            (self.nacked, "nacked"),
            (self.unconfirmed, "never confirmed"),
        ];
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    /// Sends 1 to 4 to a queue, and gives each of its consumers a list.
    fn violations(consumers: &[&[u64]]) -> Vec<String> {
        let settings = Settings::parse_from([""; 0]);
        let mut audit = Audit::new(&settings);
        (1..=4).for_each(|id| audit.sent[0].add(Some(Id(id))));
        for ids in consumers {
            let (mut part, mut subscription) = (Audit::new(&settings), Subscription::new(0, &settings));
            ids.iter().for_each(|&id| part.receive(&mut subscription, Some(Id(id))));
            audit.merge(&part);
        }
        audit.violations(&settings)
    }

    #[test]
    fn competing_consumers_may_split_a_queue_any_way() {
        assert!(violations(&[&[2, 4], &[1, 3]]).is_empty());
    }

    #[test]
    fn each_fault_is_named() {
        assert_eq!(violations(&[&[1, 2, 4]]), ["1 lost"]);
        assert_eq!(violations(&[&[1, 2], &[2, 3, 4]]), ["1 duplicated"]);
        assert_eq!(violations(&[&[1, 3, 2, 4]]), ["1 out of order"]);
    }

    #[test]
    fn duplicates_do_not_make_up_for_losses() {
        assert_eq!(violations(&[&[1, 4], &[1, 4]]), ["1 queues gave other messages than they were sent"]);
    }
}
