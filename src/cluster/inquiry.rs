//! Calls between the nodes' admin threads. What they say is passed on unread.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use super::link::Lane;
use super::network::Call;
use super::node::Node;
use super::types::Blob;
use super::{Cluster, Input};
use crate::base::NodeId;

/// Another node's question, and the way back.
pub type Inquiry = (Bytes, oneshot::Sender<Vec<u8>>);

impl Cluster {
    /// The questions that come from now on. Those before were refused.
    pub fn inquiries(&self) -> mpsc::UnboundedReceiver<Inquiry> {
        let (sender, inquiries) = mpsc::unbounded_channel();
        self.0.send(Input::Run(Box::new(|node| drop(node.inquiries.set(sender))))).ok();
        inquiries
    }

    /// Asks at once. There is no answer after `patience`, or once the link has ended.
    pub fn inquire(
        &self,
        whom: NodeId,
        question: Vec<u8>,
        patience: Duration,
    ) -> impl Future<Output = Option<Bytes>> + use<> {
        let answer = self.ask(move |node: Rc<Node>| async move {
            let link = node.link(whom)?;
            let call = link.call::<Blob>(Lane::Bulk, Call::Inquiry(Blob(question.into())));
            tokio::time::timeout(patience, call).await.ok()?.ok()
        });
        async { Some(answer.await.ok()??.0) }
    }
}

impl Node {
    pub(super) async fn answer_inquiry(&self, Blob(question): Blob) -> Result<Blob, &'static str> {
        let (sender, answer) = oneshot::channel();
        self.inquiries.get().ok_or("the node is starting")?.send((question, sender)).ok();
        answer.await.map(|answer| Blob(answer.into())).map_err(|_| "the node does not understand the question")
    }
}
