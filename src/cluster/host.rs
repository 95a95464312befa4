//! The cores as the cluster thread uses them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use serde::Serialize;
use tokio::sync::oneshot;
use tokio::task::{spawn_local, yield_now};

use super::types::encode;
use crate::base::{CoreId, Seq};
use crate::mail::cluster::{Book, Order};
use crate::message::{BatchBuilder, Envelope};
use crate::runtime::Cores;
use crate::shard::Shard;

pub struct Host {
    pub cores: Cores,
    /// For each core, the orders that it has not been sent yet.
    unsent: Rc<[RefCell<Vec<Order>>]>,
    last_ticket: Cell<u64>,
    waiting: RefCell<HashMap<u64, Box<dyn FnOnce()>>>,
}

/// Notes on their way into a book. Each is the body of one message.
#[derive(Default)]
pub struct Notes(BatchBuilder);

impl Notes {
    /// Says how large it is.
    pub fn push(&mut self, note: &impl Serialize) -> usize {
        let body = encode(note);
        self.0.push(&Envelope::default(), &body);
        body.len()
    }

    pub fn of(note: &impl Serialize) -> Self {
        let mut notes = Self::default();
        notes.push(note);
        notes
    }
}

fn send(cores: &Cores, core: CoreId, orders: Vec<Order>) {
    if !orders.is_empty() {
        cores.run(core, |shard| orders.into_iter().for_each(|order| shard.obey(order)));
    }
}

impl Host {
    pub fn new(cores: Cores) -> Self {
        let unsent = CoreId::all(cores.count()).map(|_| RefCell::default()).collect();
        Self { cores, unsent, last_ticket: Cell::new(0), waiting: RefCell::default() }
    }

    /// The orders of all tasks that are runnable now go together, so they wake the core once and share its next sync.
    pub fn order(&self, core: CoreId, order: Order) {
        let mut orders = self.unsent[core.index()].borrow_mut();
        if orders.is_empty() {
            let (cores, unsent) = (self.cores.clone(), self.unsent.clone());
            spawn_local(async move {
                yield_now().await;
                send(&cores, core, unsent[core.index()].take())
            });
        }
        orders.push(order);
    }

    pub fn order_all(&self, order: impl Fn() -> Order) {
        CoreId::all(self.cores.count()).for_each(|core| self.order(core, order()));
    }

    /// It follows the orders given so far. A core that has stopped never answers.
    pub async fn ask<T: Send + 'static>(&self, core: CoreId, ask: impl FnOnce(&mut Shard) -> T + Send + 'static) -> T {
        let (sender, answer) = oneshot::channel();
        send(&self.cores, core, self.unsent[core.index()].take());
        self.cores.run(core, |shard| drop(sender.send(ask(shard))));
        match answer.await {
            Ok(answer) => answer,
            Err(_) => std::future::pending().await,
        }
    }

    /// A ticket for an order, and what to do when that is synced.
    pub fn ticket(&self, then: impl FnOnce() + 'static) -> Option<u64> {
        self.last_ticket.update(|last| last + 1);
        self.waiting.borrow_mut().insert(self.last_ticket.get(), Box::new(then));
        Some(self.last_ticket.get())
    }

    pub fn awaited_ticket(&self) -> (Option<u64>, impl Future<Output = ()> + use<>) {
        let (sender, synced) = oneshot::channel();
        (self.ticket(move || _ = sender.send(())), async { _ = synced.await })
    }

    pub fn kept(&self, ticket: u64) {
        let then = self.waiting.borrow_mut().remove(&ticket);
        then.into_iter().for_each(|then| then());
    }

    /// Appends notes to a book, and drops those before `keep_from`.
    pub fn keep(&self, book: Book, Notes(mut notes): Notes, keep_from: Option<Seq>, ticket: Option<u64>) {
        match notes.finish() {
            Some(notes) => self.order(book.0.core(self.cores.count()), Order::Keep { book, notes, keep_from, ticket }),
            None => ticket.into_iter().for_each(|ticket| self.kept(ticket)),
        }
    }
}
