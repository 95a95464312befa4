//! One non-blocking socket on the reactor. A call that cannot go on arms it, and it then reports itself as woken.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_lite::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown};

/// The sockets of this thread that have woken, and the task that serves them all.
#[derive(Default)]
struct Woken {
    tokens: Vec<usize>,
    task: Option<Waker>,
}

thread_local! {
    static WOKEN: RefCell<Woken> = RefCell::default();
}

/// Only its own thread's reactor ever wakes it.
struct Token(usize);

impl Wake for Token {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        WOKEN.with_borrow_mut(|woken| {
            woken.tokens.push(self.0);
            woken.task.iter().for_each(Waker::wake_by_ref);
        });
    }
}

pub fn wake_with(task: Option<Waker>) {
    WOKEN.with_borrow_mut(|woken| woken.task = task);
}

pub fn any_woken() -> bool {
    WOKEN.with_borrow(|woken| !woken.tokens.is_empty())
}

/// Moves the tokens of the woken sockets into `tokens`, which is empty.
pub fn take_woken(tokens: &mut Vec<usize>) {
    WOKEN.with_borrow_mut(|woken| std::mem::swap(&mut woken.tokens, tokens));
}

pub struct Socket {
    stream: TcpStream,
    waker: Waker,
}

impl Socket {
    pub fn new(descriptor: OwnedFd, token: usize) -> Self {
        // SAFETY: the descriptor is an open stream socket, and its ownership passes on.
        let stream = unsafe { TcpStream::from_raw_fd(descriptor.into_raw_fd()) };
        Self { stream, waker: Arc::new(Token(token)).into() }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the stream keeps it open for as long as it is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.stream.as_raw_fd()) }
    }

    /// Reads what is there. Unless that fills the buffer, the socket is armed. Its end is an error.
    /// `early` is for input that the reactor has not seen yet.
    pub fn receive(&mut self, buffer: &mut [u8], early: bool) -> io::Result<usize> {
        let (mut cx, mut filled) = (Context::from_waker(&self.waker), 0);
        if early && !buffer.is_empty() {
            filled = match rustix::net::recv(self.descriptor(), &mut *buffer, RecvFlags::DONTWAIT) {
                Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(Errno::AGAIN) => 0,
                other => other?.0,
            };
        }
        // After a short read, the next call only registers the waker.
        while filled < buffer.len() {
            match Pin::new(&mut self.stream).poll_read(&mut cx, &mut buffer[filled..])? {
                // The end is still there for the next call.
                Poll::Ready(0) if filled > 0 => {
                    self.waker.wake_by_ref();
                    break;
                }
                Poll::Ready(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Poll::Ready(count) => filled += count,
                Poll::Pending => break,
            }
        }
        Ok(filled)
    }

    /// Writes what fits. Unless that is everything, the socket is armed.
    pub fn send(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let mut sent = match slices {
            [_] => 0,
            _ => match rustix::net::sendmsg(self.descriptor(), slices, &mut SendAncillaryBuffer::default(), flags) {
                Err(Errno::AGAIN) => 0,
                other => other?,
            },
        };
        let (mut cx, mut start) = (Context::from_waker(&self.waker), 0);
        for slice in slices {
            while sent < start + slice.len() {
                let Poll::Ready(count) = Pin::new(&mut self.stream).poll_write(&mut cx, &slice[sent - start..])? else {
                    return Ok(sent);
                };
                sent += count;
            }
            start += slice.len();
        }
        Ok(sent)
    }

    /// Closing at once could reset the connection, and the client would lose the last words.
    pub fn stop_sending(&self) {
        rustix::net::shutdown(self.descriptor(), Shutdown::Write).ok();
    }
}
