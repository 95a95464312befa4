//! The phases that do one thing at a time and wait for it: rpc, get and churn.

use std::sync::atomic::Ordering;
use std::time::Instant;

use super::audit::Audit;
use super::consumer::Consumer;
use super::message::Messages;
use super::meter::{Meter, PATIENCE, Phase, Trace};
use super::plan::Plan;
use super::topology::Topology;

/// A requester and a responder, each with its own connection and queue.
pub fn rpc(plan: &Plan<'_>, audit: &mut Audit) -> anyhow::Result<Phase> {
    let party = |outgoing: usize| {
        let mut consumer = Consumer::open(plan, &[vec![1 - outgoing]])?;
        consumer.subscribe(false)?;
        anyhow::Ok((Messages::new(plan, 0, 1, consumer.connection.terms.frame_max, &[outgoing])?, consumer))
    };
    let ((mut requests, mut requester), (mut replies, mut responder)) = (party(0)?, party(1)?);
    let phase = repeat(plan, audit, |trace| {
        pass(&mut requests, &mut requester, &mut responder, trace)?;
        pass(&mut replies, &mut responder, &mut requester, trace)
    })?;
    requester.connection.close()?;
    responder.connection.close()?;
    Ok(phase)
}

pub fn get(plan: &Plan<'_>, audit: &mut Audit, consumer: &mut Consumer) -> anyhow::Result<Phase> {
    repeat(plan, audit, |trace| {
        consumer.get();
        await_message(consumer, trace)
    })
}

pub fn churn(plan: &Plan<'_>, audit: &mut Audit, topology: &mut Topology<'_>) -> anyhow::Result<Phase> {
    topology.declare_exchange()?;
    let mut queue = 0;
    repeat(plan, audit, |_| {
        queue += 1;
        topology.declare_queue(queue)?;
        topology.bind(queue, 0)?;
        topology.delete_queue(queue)
    })
}

/// Counts and times `step` until the run is over.
fn repeat(
    plan: &Plan<'_>,
    audit: &mut Audit,
    mut step: impl FnMut(&mut Trace) -> anyhow::Result<()> + Send,
) -> anyhow::Result<Phase> {
    let meter = Meter::start(plan, "", plan.settings.span());
    let job = |trace: &mut Trace| {
        let (mut now_ns, mut done) = (meter.now_ns(), 0);
        while now_ns < meter.deadline_ns && done < plan.settings.limit() && meter.may_go_on()? {
            step(trace)?;
            trace.latency.record(std::mem::replace(&mut now_ns, meter.now_ns()), now_ns);
            done += 1;
            meter.done.store(done, Ordering::Relaxed);
        }
        Ok(())
    };
    meter.run(audit, [job])
}

fn pass(messages: &mut Messages, from: &mut Consumer, to: &mut Consumer, trace: &mut Trace) -> anyhow::Result<()> {
    messages.append(0, &mut from.connection.outbox, &mut trace.audit);
    from.connection.flush()?;
    await_message(to, trace)
}

fn await_message(consumer: &mut Consumer, trace: &mut Trace) -> anyhow::Result<()> {
    consumer.connection.flush()?;
    let started = Instant::now();
    while consumer.receive(None, trace)? == 0 {
        match started.elapsed() < PATIENCE {
            true => {
                // In case the broker shares this CPU.
                std::thread::yield_now();
                consumer.connection.read()?;
            }
            false => consumer.connection.wait()?,
        }
    }
    trace.waited += started.elapsed();
    Ok(())
}
