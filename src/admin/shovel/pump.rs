//! Moving messages: publish what the source delivers, ack it there once the destination confirms it, and connect
//! again when either end fails.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::plan::Until;
use super::source::Source;
use super::{Shovel, State};
use crate::admin::link::Link;
use crate::admin::lock;
use crate::client::Incoming;
use crate::wire::Method;

const BACKOFF_MAX: Duration = Duration::from_secs(30);
/// How long a destination that refuses messages is left alone.
const REFUSAL_PAUSE: Duration = Duration::from_millis(250);

/// Its sender is dropped when the shovel is to stop.
pub type Stop = watch::Receiver<()>;

enum Fault {
    Source(anyhow::Error),
    Destination(anyhow::Error),
}

struct Destination {
    link: Link,
    published: u64,
    /// The source's tags, by the numbers that they were published under.
    unconfirmed: BTreeMap<u64, u64>,
    /// After a refusal, when to publish again.
    paused_until: Option<Instant>,
    /// While it refuses, one message at a time tries it.
    is_full: bool,
}

impl Destination {
    fn new(link: Link) -> Self {
        Self { link, published: 0, unconfirmed: BTreeMap::new(), paused_until: None, is_full: false }
    }

    fn publish(&mut self, source: &mut Source) {
        while self.paused_until.is_none()
            && (!self.is_full || self.unconfirmed.is_empty())
            && let Some(tag) = source.unsent.pop_front()
        {
            let Some(parcel) = source.held.get(&tag) else { continue };
            let (exchange, routing_key) = (&*parcel.exchange, &*parcel.routing_key);
            self.link.send(&Method::BasicPublish { exchange, routing_key, mandatory: true, immediate: false });
            self.link.send_content(&parcel.content.properties, &parcel.content.body);
            self.published += 1;
            self.unconfirmed.insert(self.published, tag);
        }
    }

    /// Takes the answers out of the link's inbox.
    fn take_in(&mut self, source: &mut Source, shovel: &Shovel) -> anyhow::Result<()> {
        let mut status = lock(&shovel.status);
        while let Some((_, incoming)) = self.link.inbox.take()? {
            let (number, multiple, is_safe) = match incoming {
                Incoming::Method(Method::BasicAck { tag, multiple }) => (tag, multiple, true),
                Incoming::Method(Method::BasicNack { tag, multiple, .. }) => (tag, multiple, false),
                // A return comes before its confirm, which is then never read.
                Incoming::Method(Method::BasicReturn { .. }) if shovel.plan.destination.queue.is_some() => {
                    bail!("the queue is gone")
                }
                Incoming::Method(Method::BasicReturn { .. }) => {
                    status.unroutable += 1;
                    continue;
                }
                Incoming::Header(_) | Incoming::Body(_) => continue,
                other => return Err(other.unexpected().into()),
            };
            for (_, tag) in self.unconfirmed.extract_if(if multiple { 0 } else { number }..=number, |_, _| true) {
                if is_safe {
                    source.settle(tag);
                    status.forwarded += 1;
                } else {
                    source.unsent.insert(source.unsent.partition_point(|other| *other < tag), tag);
                    self.paused_until = Some(Instant::now() + REFUSAL_PAUSE);
                }
            }
            self.is_full = !is_safe;
        }
        status.is_blocked = self.is_full || self.link.inbox.blocked.is_some();
        status.pending = source.held.len() as u64;
        status.remaining = source.left.map(|left| left + status.pending);
        Ok(())
    }
}

impl Shovel {
    /// Says whether the shovel has moved all that it was to.
    pub(super) async fn run(&self, mut stop: Stop) -> bool {
        let (mut source, mut delay, mut source_failed) = (None::<Source>, Duration::ZERO, false);
        for attempt in 0.. {
            let (began, forwarded) = (Instant::now() + delay, lock(&self.status).forwarded);
            let open = async {
                sleep(delay).await;
                self.open_destination(attempt).await.map_err(Fault::Destination)
            };
            let opened = tokio::select! {
                opened = open => opened,
                fault = hold(source.as_mut()) => Err(fault),
                _ = stop.changed() => break,
            };
            let outcome = match opened {
                Ok(link) => self.serve(attempt, Destination::new(link), &mut source, &mut stop).await,
                Err(fault) => Err(fault),
            };
            let error = match outcome {
                Ok(()) if stop.has_changed().is_err() => break,
                // What a lost connection held may have come back after the queue was measured.
                Ok(()) if self.plan.until == Until::QueueLength && std::mem::take(&mut source_failed) => continue,
                Ok(()) => return true,
                Err(Fault::Destination(error)) => error,
                Err(Fault::Source(error)) => {
                    (source, source_failed) = (None, true);
                    error
                }
            };
            let was_well = lock(&self.status).forwarded > forwarded || began.elapsed() > BACKOFF_MAX;
            delay = if was_well { Duration::ZERO } else { (2 * delay).min(BACKOFF_MAX) }.max(self.plan.reconnect_delay);
            self.enter(State::Terminated(format!("{error:#}")));
            if delay.is_zero() {
                break;
            }
        }
        false
    }

    async fn serve(
        &self,
        attempt: usize,
        mut destination: Destination,
        kept: &mut Option<Source>,
        stop: &mut Stop,
    ) -> Result<(), Fault> {
        let source = match kept {
            Some(source) => source,
            None => {
                let forwarded = lock(&self.status).forwarded;
                let left = if let Until::Count(count) = self.plan.until {
                    Some(count.saturating_sub(forwarded))
                } else {
                    None
                };
                let (link, left) = self.open_source(attempt, left).await.map_err(Fault::Source)?;
                kept.insert(Source::new(link, left))
            }
        };
        source.unsent = source.held.keys().copied().collect();
        self.enter(State::Running);
        self.pump(source, &mut destination, stop).await?;
        // RabbitMQ may drop a channel's last acks when its connection closes first.
        let close = Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 };
        source.link.call(&close).await.context("source").map_err(Fault::Source)?;
        for link in kept.take().map(|source| source.link).into_iter().chain([destination.link]) {
            link.close().await.ok();
        }
        Ok(())
    }

    /// Ends when the source is to give no more, and all that it gave is confirmed.
    async fn pump(&self, source: &mut Source, destination: &mut Destination, stop: &mut Stop) -> Result<(), Fault> {
        let of_source = |error: anyhow::Error| Fault::Source(error.context("source"));
        let of_destination = |error: anyhow::Error| Fault::Destination(error.context("destination"));
        loop {
            source.take_in(self).map_err(of_source)?;
            let answered = destination.take_in(source, self);
            source.send_acks();
            answered.map_err(of_destination)?;
            if source.left == Some(0) && source.held.is_empty() {
                return Ok(());
            }
            destination.publish(source);
            // The admin thread has others to serve.
            tokio::task::yield_now().await;
            let (pause, has_room, is_taking) = (destination.paused_until, source.has_room(), source.left != Some(0));
            let from_source =
                async { if has_room { source.link.receive().await } else { Err(source.link.hold().await) } };
            tokio::select! {
                outcome = from_source => outcome.map_err(|error| of_source(error.into()))?,
                outcome = destination.link.receive() => outcome.map_err(|error| of_destination(error.into()))?,
                () = sleep_until(pause.unwrap_or_else(Instant::now)), if pause.is_some() => destination.paused_until = None,
                _ = stop.changed(), if is_taking => source.left = Some(0),
            }
        }
    }
}

/// Keeps the source connected, if there is one.
async fn hold(source: Option<&mut Source>) -> Fault {
    match source {
        Some(source) => Fault::Source(anyhow::Error::from(source.link.hold().await).context("source")),
        None => std::future::pending().await,
    }
}
