//! A whole run in each mode: declare, connect, measure the phases, audit, clean up.

use std::time::Duration;

use anyhow::Context;

use super::audit::Audit;
use super::consumer::Consumer;
use super::meter::{Meter, Phase, Trace};
use super::plan::{Plan, Target};
use super::publisher::Publisher;
use super::settings::{Mode, Span};
use super::topology::Topology;
use super::worker::drive;
use super::{Process, Row, Settings, lockstep};
use crate::client::Connection;

/// How long to look out for duplicates after the last message that was due.
const LINGER: Duration = Duration::from_millis(50);

/// Runs one workload, and gives a row for each phase that it measures. The last carries any violations.
pub fn run(target: &Target, workload: &str, settings: &Settings) -> anyhow::Result<Vec<Row>> {
    let plan = Plan::new(target, workload, settings);
    let (mut topology, mut audit) = (Topology::open(&plan)?, Audit::new(settings));
    let broker = topology.connection.terms.broker.clone();
    let phases = play(&plan, &mut audit, &mut topology);
    let cleaned = topology.delete_all().with_context(|| format!("cannot delete {} and its kin", plan.queue(0)));
    let mut rows: Vec<_> = phases?.into_iter().map(|phase| Row::new(phase, &broker, settings)).collect();
    if let Some(last) = rows.last_mut() {
        last.violations = audit.violations(settings);
    }
    cleaned.map(|()| rows)
}

fn play(plan: &Plan<'_>, audit: &mut Audit, topology: &mut Topology<'_>) -> anyhow::Result<Vec<Phase>> {
    let settings = plan.settings;
    if !matches!(settings.mode, Mode::Churn | Mode::Idle) {
        topology.declare_all()?;
    }
    Ok(match settings.mode {
        Mode::Flow => vec![flow(plan, audit)?],
        Mode::Backlog => {
            let filled = fill(plan, audit)?;
            let drained = drain(plan, audit, consumers(plan)?, filled.total * settings.copies())?;
            vec![filled, drained]
        }
        Mode::Get => {
            let (filled, mut consumers) = (fill(plan, audit)?, consumers(plan)?);
            let got = lockstep::get(plan, audit, &mut consumers[0])?;
            drain(plan, audit, consumers, filled.total.saturating_sub(got.total))?;
            vec![got]
        }
        Mode::Rpc => vec![lockstep::rpc(plan, audit)?],
        Mode::Churn => vec![lockstep::churn(plan, audit, topology)?],
        Mode::Idle => vec![idle(plan, audit)?],
    })
}

fn flow(plan: &Plan<'_>, audit: &mut Audit) -> anyhow::Result<Phase> {
    let (mut publishers, mut consumers) = (publishers(plan)?, consumers(plan)?);
    consumers.iter_mut().try_for_each(|consumer| consumer.subscribe(false))?;
    let meter = Meter::start(plan, "", plan.settings.span());
    let phase = drive(&meter, audit, &mut publishers, &mut consumers, 0)?;
    linger(&meter, audit, consumers)?;
    close(publishers.into_iter().map(|publisher| publisher.connection));
    Ok(phase)
}

fn fill(plan: &Plan<'_>, audit: &mut Audit) -> anyhow::Result<Phase> {
    let mut publishers = publishers(plan)?;
    let phase = drive(&Meter::start(plan, "-fill", Span::default()), audit, &mut publishers, &mut [], 0)?;
    close(publishers.into_iter().map(|publisher| publisher.connection));
    Ok(phase)
}

fn drain(plan: &Plan<'_>, audit: &mut Audit, mut consumers: Vec<Consumer>, backlog: u64) -> anyhow::Result<Phase> {
    consumers.iter_mut().try_for_each(|consumer| consumer.subscribe(true))?;
    let meter = Meter::start(plan, "-drain", Span::default());
    let phase = drive(&meter, audit, &mut [], &mut consumers, backlog)?;
    linger(&meter, audit, consumers).map(|()| phase)
}

/// Its first sample carries the broker's memory from before the connections were opened.
fn idle(plan: &Plan<'_>, audit: &mut Audit) -> anyhow::Result<Phase> {
    let before = plan.target.process.map(Process::usage).transpose()?;
    let connections = open(plan, plan.settings.connections, |_| plan.connect(plan.settings.channels))?;
    let meter = Meter::start(plan, "", plan.settings.span());
    let rest = |_: &mut Trace| {
        while meter.now_ns() < meter.deadline_ns && meter.may_go_on()? {
            std::thread::sleep(LINGER);
        }
        Ok(())
    };
    let mut phase = meter.run(audit, [rest])?;
    if let (Some(first), Some(before)) = (&mut phase.first.broker, before) {
        first.resident_bytes = before.resident_bytes;
    }
    // A connection that the broker dropped took no memory, so each must still answer.
    connections.into_iter().try_for_each(Connection::close).context("an idle connection did not last")?;
    Ok(phase)
}

fn publishers(plan: &Plan<'_>) -> anyhow::Result<Vec<Publisher>> {
    open(plan, plan.settings.publishers, |index| Publisher::open(plan, index))
}

fn consumers(plan: &Plan<'_>) -> anyhow::Result<Vec<Consumer>> {
    let Settings { consumers, queues, .. } = *plan.settings;
    open(plan, consumers, |index| Consumer::open(plan, &plan.deal(queues, index, consumers)))
}

fn open<T>(plan: &Plan<'_>, count: usize, one: impl Fn(usize) -> anyhow::Result<T>) -> anyhow::Result<Vec<T>> {
    (0..count).map(|index| plan.check_interrupt().and_then(|()| one(index))).collect()
}

fn linger(meter: &Meter<'_>, audit: &mut Audit, mut consumers: Vec<Consumer>) -> anyhow::Result<()> {
    std::thread::sleep(LINGER);
    let mut trace = meter.trace();
    for consumer in &mut consumers {
        consumer.connection.read()?;
        consumer.receive(None, &mut trace)?;
    }
    audit.merge(&trace.audit);
    close(consumers.into_iter().map(|consumer| consumer.connection));
    Ok(())
}

/// A broker that has stalled will not answer this either: the rest are dropped, and the audit tells the story.
fn close(mut connections: impl Iterator<Item = Connection>) {
    connections.try_for_each(Connection::close).ok();
}
