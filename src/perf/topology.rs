//! Declares a run's exchange, queues and bindings, and remembers what to delete.

use std::collections::BTreeSet;

use anyhow::Context;
use clap::ValueEnum;

use super::feature::Feature;
use super::plan::Plan;
use crate::client::Connection;
use crate::wire::{Method, TableBuf, Value};

pub struct Topology<'a> {
    plan: &'a Plan<'a>,
    pub connection: Connection,
    durable: bool,
    arguments: TableBuf,
    /// Those that may exist.
    queues: BTreeSet<usize>,
}

impl<'a> Topology<'a> {
    pub fn open(plan: &'a Plan<'a>) -> anyhow::Result<Self> {
        let settings = plan.settings;
        let kind = settings.queue_type.iter().map(|kind| ("x-queue-type", Value::Text(kind.as_bytes())));
        let own = settings.queue_args.iter().map(|(key, text)| (&**key, typed(text)));
        let arguments = kind.chain(own).chain(settings.feature_arguments()).collect();
        let durable = settings.persistent || settings.queue_type.is_some() || settings.feature == Some(Feature::Stream);
        Ok(Self { plan, connection: plan.connect(1)?, durable, arguments, queues: BTreeSet::new() })
    }

    pub fn declare_all(&mut self) -> anyhow::Result<()> {
        self.declare_exchange()?;
        for route in 0..self.plan.routes() {
            self.plan.check_interrupt()?;
            let queue = route % self.plan.settings.queues;
            if queue == route {
                self.declare_queue(queue)?;
            }
            self.bind(queue, route)?;
        }
        Ok(())
    }

    pub fn declare_exchange(&mut self) -> anyhow::Result<()> {
        let exchange = self.plan.exchange().as_bytes();
        let Some(kind) = self.plan.settings.exchange.to_possible_value().filter(|_| !exchange.is_empty()) else {
            return Ok(());
        };
        let (mut kind, mut arguments) = (kind.get_name().as_bytes(), TableBuf::default());
        if self.plan.settings.active() == Some(Feature::Delay) {
            arguments.push("x-delayed-type", Value::Text(std::mem::replace(&mut kind, b"x-delayed-message")));
        }
        self.call(&Method::ExchangeDeclare {
            exchange,
            kind,
            passive: false,
            durable: self.durable,
            auto_delete: false,
            internal: false,
            no_wait: false,
            arguments: arguments.as_table(),
        })
    }

    pub fn declare_queue(&mut self, index: usize) -> anyhow::Result<()> {
        let name = self.plan.queue(index);
        self.queues.insert(index);
        self.declare(&name, &self.arguments.clone())?;
        let Some(anteroom) = self.plan.anteroom(index) else { return Ok(()) };
        let mut arguments = self.arguments.clone();
        arguments.push("x-message-ttl", Value::I64(self.plan.settings.wait as i64));
        arguments.push("x-dead-letter-exchange", Value::Text(b""));
        arguments.push("x-dead-letter-routing-key", Value::Text(name.as_bytes()));
        self.declare(&anteroom, &arguments)
    }

    fn declare(&mut self, name: &str, arguments: &TableBuf) -> anyhow::Result<()> {
        self.call(&Method::QueueDeclare {
            queue: name.as_bytes(),
            passive: false,
            durable: self.durable,
            exclusive: false,
            auto_delete: false,
            no_wait: false,
            arguments: arguments.as_table(),
        })
    }

    pub fn bind(&mut self, queue: usize, route: usize) -> anyhow::Result<()> {
        let (exchange, queue, route) =
            (self.plan.exchange().as_bytes(), self.plan.queue(queue), self.plan.route(route));
        if exchange.is_empty() {
            return Ok(());
        }
        let (queue, routing_key, arguments) = (queue.as_bytes(), route.pattern.as_bytes(), route.headers.as_table());
        self.call(&Method::QueueBind { queue, exchange, routing_key, no_wait: false, arguments })
    }

    pub fn delete_queue(&mut self, index: usize) -> anyhow::Result<()> {
        for name in self.plan.anteroom(index).into_iter().chain([self.plan.queue(index)]) {
            self.call(&Method::QueueDelete {
                queue: name.as_bytes(),
                if_unused: false,
                if_empty: false,
                no_wait: false,
            })?;
        }
        self.queues.remove(&index);
        Ok(())
    }

    /// Uses a new connection, since whatever ended the run may have taken the old one with it.
    pub fn delete_all(mut self) -> anyhow::Result<()> {
        let spent = std::mem::replace(&mut self.connection, self.plan.connect(1)?);
        spent.close().ok();
        while let Some(&index) = self.queues.last() {
            self.delete_queue(index)?;
        }
        let exchange = self.plan.exchange().as_bytes();
        if !exchange.is_empty() {
            self.call(&Method::ExchangeDelete { exchange, if_unused: false, no_wait: false })?;
        }
        Ok(self.connection.close()?)
    }

    fn call(&mut self, method: &Method<'_>) -> anyhow::Result<()> {
        self.connection.call(1, method).with_context(|| method.id())
    }
}

fn typed(text: &str) -> Value<'_> {
    text.parse().map(Value::I64).or(text.parse().map(Value::Bool)).unwrap_or(Value::Text(text.as_bytes()))
}
