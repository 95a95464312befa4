//! Publisher confirms. The publishes of one flush make a round, which is answered when every core that got a share
//! has handled it. Rounds are answered in order, so that one ack covers many.

use std::collections::VecDeque;

use super::Cx;
use super::channel::Channel;
use crate::base::ChannelId;
use crate::mail::{Receipt, Sender, Verdict};
use crate::stats::Flow;
use crate::wire::Method;

pub struct Round {
    first_tag: u64,
    count: u32,
    /// How many shares are not handled yet.
    pub open: u32,
    /// Receipts number the messages in the order of their batches. This many have been numbered.
    numbered: u32,
    /// The place in the round of each, unless that is its number.
    places: Vec<u32>,
    refused_tags: Vec<u64>,
    started_us: u64,
}

impl Round {
    /// The receipt for a batch of the messages at these places.
    pub fn receipt(&mut self, channel: ChannelId, places: &[u32]) -> Receipt {
        let (start, end) = (self.numbered, self.numbered + places.len() as u32);
        if !self.places.is_empty() || places.first() != Some(&start) || places.last() != Some(&(end - 1)) {
            self.places.extend(self.places.len() as u32..start);
            self.places.extend_from_slice(places);
        }
        self.numbered = end;
        Receipt { to: Sender::Channel(channel), first: self.first_tag + u64::from(start) }
    }

    fn end_tag(&self) -> u64 {
        self.first_tag + u64::from(self.count)
    }
}

#[derive(Default)]
pub struct Confirms {
    /// How many publishes are in rounds, and how many since.
    counted: u64,
    staged: u32,
    rounds: VecDeque<Round>,
}

impl Confirms {
    /// The place of a new publish in its round.
    #[inline]
    pub fn next_number(&mut self) -> u32 {
        self.staged += 1;
        self.staged - 1
    }

    pub fn unconfirmed(&self) -> u64 {
        self.rounds.iter().map(|round| u64::from(round.count)).sum()
    }

    pub fn start_round(&mut self, started_us: u64) -> Option<Round> {
        let (first_tag, count) = (self.counted + 1, std::mem::take(&mut self.staged));
        self.counted += u64::from(count);
        (count > 0).then(|| Round {
            first_tag,
            count,
            open: 0,
            numbered: 0,
            places: Vec::new(),
            refused_tags: Vec::new(),
            started_us,
        })
    }

    pub fn end_round(&mut self, round: Round) {
        self.rounds.push_back(round);
    }

    pub fn handle(&mut self, verdict: Verdict) {
        let (Verdict::Refused(std::ops::Range { start: number, .. }) | Verdict::Handled { first: number }) = verdict;
        let at = self.rounds.partition_point(|round| round.end_tag() <= number);
        let Some(round) = self.rounds.get_mut(at) else { return };
        match verdict {
            Verdict::Refused(numbers) => {
                let place = |number: u64| round.places.get((number - round.first_tag) as usize);
                round
                    .refused_tags
                    .extend(numbers.map(|number| place(number).map_or(number, |it| round.first_tag + u64::from(*it))));
            }
            Verdict::Handled { .. } => round.open -= 1,
        }
    }
}

impl Channel {
    /// Answers the rounds that are over.
    pub(super) fn confirm(&mut self, cx: &mut Cx<'_>) {
        let (channel, output, Some(confirms)) = (self.id.number, &mut cx.link.output, &mut self.confirms) else {
            return;
        };
        while let Some(mut round) = confirms.rounds.pop_front_if(|round| round.open == 0) {
            round.refused_tags.sort_unstable();
            round.refused_tags.dedup();
            let mut next = round.first_tag;
            for refused in round.refused_tags.chunk_by(|a, b| a + 1 == *b) {
                output.ack(channel, next..refused[0]);
                next = refused[0] + refused.len() as u64;
                output
                    .method(channel, &Method::BasicNack { tag: next - 1, multiple: refused.len() > 1, requeue: false });
            }
            output.ack(channel, next..round.end_tag());
            let confirmed = u64::from(round.count) - round.refused_tags.len() as u64;
            cx.desk.count(&mut self.flow, Flow::Confirm, confirmed);
            cx.desk.stats.confirm_us.add(cx.desk.now_us - round.started_us, confirmed);
        }
    }
}
