//! The methods of the `exchange` and `queue` classes. A request is decided on this core's replica first, so only one
//! that changes something goes to the sequencer.

use std::sync::Arc;

use base64::Engine;

use super::Cx;
use super::channel::{Channel, Then};
use super::consume::REPLY_TO;
use crate::base::{Name, QueueId};
use crate::mail::{Command, Desk, Reply};
use crate::stats::Churn;
use crate::topology::{Binding, Destination, ExchangeDef, ExchangeKind, QueueDef, QueueType, Request, Resource, Right};
use crate::wire::{Code, Error, Method, Table};

/// A name that nobody can guess, after a prefix.
pub(super) fn made_up_name(prefix: &str, desk: &mut Desk) -> Name {
    let random = desk.unguessable();
    format!("{prefix}{}", base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(random)).as_str().into()
}

/// As in RabbitMQ, line breaks in a name are dropped.
fn cleaned(name: &[u8]) -> Name {
    let is_break = |byte: &u8| matches!(byte, b'\n' | b'\r');
    if name.iter().any(is_break) {
        name.iter().copied().filter(|it| !is_break(it)).collect::<Vec<_>>()[..].into()
    } else {
        name.into()
    }
}

impl Channel {
    /// The empty name stands for the queue that the channel declared last.
    pub(super) fn queue_name(&self, given: &[u8]) -> Result<Name, Error> {
        match given {
            [] => self.last_queue.clone().ok_or_else(|| Code::NotFound.because("no previously declared queue")),
            name => Ok(cleaned(name)),
        }
    }

    /// Refuses what a stream cannot do.
    pub(super) fn check_not_stream(&self, def: &QueueDef, kind: QueueType) -> Result<(), Error> {
        if kind == QueueType::Stream {
            return Err(Code::NotImplemented.because(format_args!(
                "{} not supported by stream {}",
                self.current,
                def.resource()
            )));
        }
        Ok(())
    }

    pub(super) fn handle_declaration(&mut self, method: Method<'_>, cx: &mut Cx<'_>) -> Result<(), Error> {
        let (vhost, user) = (cx.link.access.vhost().clone(), cx.link.id);
        let between = |source, destination, key: &[u8], arguments: Table<'_>| {
            Arc::new(Binding {
                vhost: vhost.clone(),
                source: cleaned(source),
                destination,
                key: key.into(),
                arguments: arguments.sorted(),
            })
        };
        match method {
            Method::ExchangeDeclare { exchange, passive: true, no_wait, .. } => {
                if exchange.is_empty() {
                    return Err(Code::AccessRefused.because("operation not permitted on the default exchange"));
                }
                cx.vhost()?.exchange(&cleaned(exchange))?;
                self.answer(no_wait, &Method::ExchangeDeclareOk, cx);
                Ok(())
            }
            Method::ExchangeDeclare { exchange, kind, durable, auto_delete, internal, no_wait, arguments, .. } => {
                let (name, kind, arguments) = (cleaned(exchange), ExchangeKind::parse(kind)?, arguments.sorted());
                let def = ExchangeDef { vhost, name, kind, durable, auto_delete, internal, arguments, holder: None };
                self.request(Request::DeclareExchange(def.into()), no_wait, &Method::ExchangeDeclareOk, cx)
            }
            Method::ExchangeDelete { exchange, if_unused, no_wait } => self.request(
                Request::DeleteExchange { vhost, name: cleaned(exchange), if_unused },
                no_wait,
                &Method::ExchangeDeleteOk,
                cx,
            ),
            Method::ExchangeBind { destination, source, routing_key, no_wait, arguments } => {
                let binding = between(source, Destination::Exchange(cleaned(destination)), routing_key, arguments);
                self.request(Request::Bind(binding), no_wait, &Method::ExchangeBindOk, cx)
            }
            Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments } => {
                let binding = between(source, Destination::Exchange(cleaned(destination)), routing_key, arguments);
                self.request(Request::Unbind(binding), no_wait, &Method::ExchangeUnbindOk, cx)
            }
            Method::QueueBind { queue, exchange, routing_key, arguments, .. }
            | Method::QueueUnbind { queue, exchange, routing_key, arguments } => {
                let name = self.queue_name(queue)?;
                cx.vhost()?.find_queue(&name).map(|def| def.check_access(user)).transpose()?;
                let key = if queue.is_empty() && routing_key.is_empty() { &name } else { routing_key };
                let binding = between(exchange, Destination::Queue(name.clone()), key, arguments);
                match method {
                    Method::QueueBind { no_wait, .. } => {
                        self.request(Request::Bind(binding), no_wait, &Method::QueueBindOk, cx)
                    }
                    _ => self.request(Request::Unbind(binding), false, &Method::QueueUnbindOk, cx),
                }
            }
            Method::QueueDeclare { queue, passive, no_wait, .. } if passive || queue.starts_with(REPLY_TO) => {
                self.count_queue(queue, no_wait, cx)
            }
            Method::QueueDeclare { queue, durable, exclusive, auto_delete, no_wait, arguments, .. } => {
                let name = if queue.is_empty() { made_up_name("amq.gen-", cx.desk) } else { cleaned(queue) };
                if !queue.is_empty() {
                    Resource::queue(&vhost, &name).check_new_name()?;
                }
                let (id, owner, arguments) = (QueueId::TOPOLOGY, exclusive.then_some(user), arguments.sorted());
                let def = QueueDef { id, vhost, name, durable, auto_delete, owner, arguments };
                cx.link.access.check_declare_queue(&def)?;
                cx.count_churn(Churn::QueueDeclared);
                self.declare_queue(def.into(), no_wait, cx)
            }
            Method::QueuePurge { queue, no_wait } => {
                let name = self.queue_name(queue)?;
                cx.link.access.check_queue(Right::Read, &name)?;
                let def = cx.vhost()?.queue(&name, user)?;
                self.check_not_stream(def, cx.desk.topology.queue_options(def).kind)?;
                self.command(def.id, Command::Purge(self.id), cx.desk);
                self.wait_for(Then::PurgeOk { name, no_wait });
                Ok(())
            }
            Method::QueueDelete { queue, if_unused, if_empty, no_wait } => {
                let name = self.queue_name(queue)?;
                cx.link.access.check_queue(Right::Configure, &name)?;
                let Some(def) = cx.vhost()?.find_queue(&name) else {
                    self.answer(no_wait, &Method::QueueDeleteOk { messages: 0 }, cx);
                    return Ok(());
                };
                def.check_access(user)?;
                self.command(def.id, Command::Delete { from: self.id, if_unused, if_empty }, cx.desk);
                self.wait_for(Then::DeleteOk { no_wait });
                Ok(())
            }
            other => Err(Code::CommandInvalid.because(format_args!("unexpected method {}", other.id()))),
        }
    }

    fn request(&mut self, request: Request, no_wait: bool, ok: &Method<'_>, cx: &mut Cx<'_>) -> Result<(), Error> {
        match &request {
            Request::DeclareExchange(def) => cx.link.access.check_declare_exchange(def)?,
            Request::DeleteExchange { name, .. } => cx.link.access.check_exchange(Right::Configure, name)?,
            Request::Bind(binding) | Request::Unbind(binding) => cx.link.access.check_binding(cx.vhost()?, binding)?,
            _ => unreachable!("a channel makes its other requests elsewhere"),
        }
        if cx.desk.topology.decide(&request)?.is_empty() {
            self.answer(no_wait, ok, cx);
        } else {
            cx.desk.outbox.request(request, Some((self.id, Reply::Done)));
            self.wait_for(Then::Send(self.encode(no_wait, ok)));
        }
        Ok(())
    }

    /// Asks the sequencer for a queue that does not exist yet.
    pub(super) fn create_queue(&mut self, asked: Arc<QueueDef>, cx: &mut Cx<'_>) {
        if asked.owner.is_some() {
            cx.link.exclusive.insert(asked.name.clone());
        }
        cx.desk.outbox.request(Request::DeclareQueue(asked), Some((self.id, Reply::Done)));
    }

    pub(super) fn declare_queue(&mut self, asked: Arc<QueueDef>, no_wait: bool, cx: &mut Cx<'_>) -> Result<(), Error> {
        cx.desk.topology.decide(&Request::DeclareQueue(asked.clone()))?;
        match cx.vhost()?.find_queue(&asked.name) {
            Some(def) => {
                self.command(def.id, Command::Count(self.id), cx.desk);
                self.wait_for(Then::DeclareOk { name: asked.name.clone(), asked: Some(asked), no_wait });
            }
            None => {
                self.create_queue(asked.clone(), cx);
                self.wait_for(Then::Count { asked, no_wait });
            }
        }
        Ok(())
    }

    /// Anybody may ask whether a reply address still has its consumer, and the bare prefix always has.
    fn count_queue(&mut self, given: &[u8], no_wait: bool, cx: &mut Cx<'_>) -> Result<(), Error> {
        if given == REPLY_TO {
            self.answer(no_wait, &Method::QueueDeclareOk { queue: given, messages: 0, consumers: 1 }, cx);
            return Ok(());
        }
        let (name, vhost) = (self.queue_name(given)?, cx.vhost()?);
        let owner = vhost.find_queue(&name).and_then(|def| def.owner).filter(|_| name.starts_with(REPLY_TO));
        let queue = vhost.queue(&name, owner.unwrap_or(cx.link.id))?.id;
        self.command(queue, Command::Count(self.id), cx.desk);
        self.wait_for(Then::DeclareOk { name, asked: None, no_wait });
        Ok(())
    }

    pub(super) fn declared(&mut self, name: Name, no_wait: bool, (messages, consumers): (u32, u32), cx: &mut Cx<'_>) {
        self.answer(no_wait, &Method::QueueDeclareOk { queue: &name, messages, consumers }, cx);
        self.last_queue = Some(name);
    }
}
