//! The link between two nodes: one connection for votes, heartbeats and status, and one for everything bulky. The node
//! with the lower address dials both. If either fails, the link ends, and both nodes take that as a loss of all mail.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::Instant;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::{spawn_local, yield_now};

use super::gossip::Status;
use super::greeting::{Hello, Stream};
use super::network::Call;
use super::node::Node;
use super::types::Blob;
use crate::base::limits::{KIB, MIB};
use crate::mail::cluster::{Letter, Order};

/// A transaction is one entry, and may go to several queues.
const FRAME_BYTES_MAX: usize = 2048 * MIB;
/// A frame without a message fits in this.
const FRAME_BYTES_USUAL: usize = 256;
const BUFFER_BYTES: usize = 256 * KIB;

#[derive(Serialize, Deserialize)]
pub enum Frame {
    Status(Status),
    Letter(Letter),
    Call(u64, Call),
    Return(u64, Result<Blob, String>),
}

#[derive(Clone, Copy)]
pub enum Lane {
    Control,
    Bulk,
}

pub struct Link {
    pub peer: Hello,
    pub since: Instant,
    pub heard: Cell<Instant>,
    pub status: RefCell<Status>,
    lanes: [mpsc::UnboundedSender<Vec<u8>>; 2],
    last_call: Cell<u64>,
    calls: RefCell<HashMap<u64, oneshot::Sender<Result<Blob, String>>>>,
    is_closed: Cell<bool>,
    closing: Notify,
}

/// A value behind its length.
pub fn frame(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(FRAME_BYTES_USUAL);
    bytes.extend([0; 4]);
    postcard::to_extend(value, &mut bytes).expect("a vector takes any value");
    let length = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    bytes
}

/// The buffer grows with what arrives, not with what is announced.
pub async fn read_frame(
    stream: &mut (impl AsyncRead + Unpin),
    bytes: &mut Vec<u8>,
    bytes_max: usize,
) -> io::Result<()> {
    let length = stream.read_u32_le().await? as usize;
    if length > bytes_max {
        return Err(io::Error::other(format!("a frame of {length} bytes is past the limit")));
    }
    bytes.clear();
    bytes.shrink_to(4 * MIB);
    let count = stream.take(length as u64).read_to_end(bytes).await?;
    if count < length { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}

/// Whether the bytes are a frame of the link. It is public for fuzzing.
pub fn decode_frame(bytes: &[u8]) -> bool {
    postcard::from_bytes::<Frame>(bytes).is_ok()
}

impl Link {
    /// `streams` are for control and for bulk. The link works while the future runs.
    pub fn new(
        peer: Hello,
        streams: [Box<dyn Stream>; 2],
        node: Rc<Node>,
    ) -> (Rc<Self>, impl Future<Output = io::Error>) {
        let [(control, control_frames), (bulk, bulk_frames)] = [(); 2].map(|()| mpsc::unbounded_channel());
        let (since, (status, last_call, calls, is_closed, closing)) = (Instant::now(), Default::default());
        let lanes = [control, bulk];
        let link =
            Rc::new(Self { peer, since, heard: since.into(), status, lanes, last_call, calls, is_closed, closing });
        let [(control_in, control_out), (bulk_in, bulk_out)] = streams.map(tokio::io::split);
        (link.clone(), async move {
            let outcome = tokio::select! {
                biased;
                () = link.closing.notified() => Ok(()),
                outcome = link.read(control_in, Lane::Control, &node) => outcome,
                outcome = write(control_out, control_frames) => outcome,
                outcome = write(bulk_out, bulk_frames) => outcome,
                outcome = link.read(bulk_in, Lane::Bulk, &node) => outcome,
            };
            outcome.err().unwrap_or_else(|| io::ErrorKind::ConnectionAborted.into())
        })
    }

    /// Says whether it was open. Nothing is read from then on.
    pub fn close(&self) -> bool {
        self.closing.notify_one();
        self.calls.take();
        !self.is_closed.replace(true)
    }

    pub fn send(&self, lane: Lane, value: &Frame) {
        self.lanes[lane as usize].send(frame(value)).ok();
    }

    /// Waits for the answer as long as the link lasts.
    pub async fn call<T: DeserializeOwned>(&self, lane: Lane, call: Call) -> Result<T, String> {
        let (sender, answer) = oneshot::channel();
        if !self.is_closed.get() {
            self.last_call.update(|last| last + 1);
            self.calls.borrow_mut().insert(self.last_call.get(), sender);
            self.send(lane, &Frame::Call(self.last_call.get(), call));
        } else {
            drop(sender);
        }
        let Blob(bytes) = answer.await.map_err(|_| "the link is down")??;
        postcard::from_bytes(&bytes).map_err(|error| error.to_string())
    }

    async fn read(self: &Rc<Self>, stream: impl AsyncRead + Unpin, lane: Lane, node: &Rc<Node>) -> io::Result<()> {
        let (mut stream, mut bytes) = (BufReader::with_capacity(BUFFER_BYTES, stream), Vec::new());
        while read_frame(&mut stream, &mut bytes, FRAME_BYTES_MAX).await.map(|()| !self.is_closed.get())? {
            match postcard::from_bytes(&bytes).map_err(io::Error::other)? {
                Frame::Status(status) => node.hear_status(self, status),
                Frame::Letter(letter) => {
                    node.host.order(letter.slot.core(node.host.cores.count()), Order::Letter(self.peer.node, letter));
                }
                Frame::Call(number, call) => {
                    let (link, node) = (self.clone(), node.clone());
                    spawn_local(async move { link.send(lane, &Frame::Return(number, node.serve(call).await)) });
                }
                Frame::Return(number, answer) => {
                    drop(self.calls.borrow_mut().remove(&number).map(|it| it.send(answer)))
                }
            }
            // A full socket must not keep the other connection and the timers waiting.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }
}

async fn write(mut stream: impl AsyncWrite + Unpin, mut frames: mpsc::UnboundedReceiver<Vec<u8>>) -> io::Result<()> {
    while let Some(mut bytes) = frames.recv().await {
        // The groups that are about to speak share the write.
        yield_now().await;
        while let Some(more) = (bytes.len() < BUFFER_BYTES).then(|| frames.try_recv().ok()).flatten() {
            bytes.extend_from_slice(&more);
        }
        stream.write_all(&bytes).await?;
        stream.flush().await?;
    }
    Ok(())
}
