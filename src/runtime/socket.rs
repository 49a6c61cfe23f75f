//! Non-blocking TCP sockets whose readiness comes through the shard's ring.
//!
//! A socket is watched once for its whole life, and a short read or write shows that the
//! kernel's buffer is drained or full. So a request costs one call in and one call out.

mod gathering;
mod lending;

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::BytesMut;

pub(super) use self::lending::Loan;
use super::Lane;
use super::driver::{Token, Watcher, with_driver, with_driver_if_running};
use super::system::ring::{Operation, OperationKey};

const READABLE: u32 = libc::POLLIN as u32;
const WRITABLE: u32 = libc::POLLOUT as u32;
const BROKEN: u32 = (libc::POLLHUP | libc::POLLERR) as u32;

/// The peer has stopped sending. It may still be receiving.
const ENDED: u32 = libc::POLLRDHUP as u32 | BROKEN;

/// A wait for fewer bytes than the first is not worth a call to the kernel. The second keeps
/// the sender's window open, and the bytes in the processor's cache.
const LOW_WATER_MIN: usize = 32 << 10;
const LOW_WATER_MAX: usize = 256 << 10;

/// The events after which a call in this direction will not block.
fn unblocking(direction: u32) -> u32 {
    direction | if direction == READABLE { ENDED } else { BROKEN }
}

struct Readiness {
    socket: Arc<socket2::Socket>,
    events: Cell<u32>,
    waiter: Cell<Option<Waker>>,
    lane: Cell<Lane>,
    low_water_mark: Cell<usize>,
    /// How many bytes the kernel's buffer has been enlarged to gather.
    enlarged_for: Cell<usize>,
    /// The watch in flight, until the socket is dropped.
    watch: Cell<Option<OperationKey>>,
    lender: lending::Lender,
}

impl Readiness {
    fn announce(&self, events: u32) {
        self.events.set(self.events.get() | events);
        if let Some(task) = self.waiter.take() {
            with_driver(|driver| driver.turns.borrow_mut().push(task, self.lane.get()));
        }
    }

    fn start_watch(self: &Rc<Self>) {
        let watch = Operation::Watch {
            events: READABLE | WRITABLE | ENDED,
        };
        with_driver(|driver| {
            let token = Token::Watcher(self.clone());
            self.watch.set(Some(driver.ring.borrow_mut().start(
                self.socket.clone(),
                watch,
                token,
            )));
        });
    }
}

impl Watcher for Readiness {
    fn notice(self: Rc<Self>, events: u32, last: bool) {
        self.announce(events);
        if last && self.watch.get().is_some() {
            self.start_watch();
        }
    }
}

/// One task at a time may use a socket.
pub struct Socket(Rc<Readiness>);

impl Socket {
    pub fn new(socket: impl Into<socket2::Socket>) -> io::Result<Self> {
        let socket = socket.into();
        socket.set_nonblocking(true)?;
        let readiness = Rc::new(Readiness {
            socket: Arc::new(socket),
            events: Cell::new(0),
            waiter: Cell::new(None),
            lane: Cell::new(Lane::Other),
            low_water_mark: Cell::new(1),
            enlarged_for: Cell::new(0),
            watch: Cell::new(None),
            lender: lending::Lender::default(),
        });
        readiness.start_watch();
        Ok(Self(readiness))
    }

    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let kind = socket2::Type::STREAM.nonblocking();
        let socket = socket2::Socket::new(socket2::Domain::for_address(address), kind, None)?;
        socket.set_tcp_nodelay(true)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let socket = Self::new(socket)?;
        poll_fn(|context| socket.poll_writable(context)).await;
        socket.0.socket.take_error()?.map_or(Ok(socket), Err)
    }

    /// Where the socket's task waits for its turn once the socket is ready.
    pub fn lane(&self) -> &Cell<Lane> {
        &self.0.lane
    }

    /// Says that at least `bytes` more must come before the reader can do anything, so that a
    /// large frame does not wake it for each packet. It holds until the next call.
    pub fn expect(&self, bytes: usize) -> io::Result<()> {
        let mark = match bytes {
            ..LOW_WATER_MIN => 1,
            _ => bytes.min(LOW_WATER_MAX),
        };
        if self.0.low_water_mark.replace(mark) == mark {
            return Ok(());
        }
        super::system::set_low_water_mark(&self.0.socket, mark as libc::c_int)
    }

    /// Ready when a receive is likely to find bytes or the end of the stream.
    pub fn poll_readable(&self, context: &Context<'_>) -> Poll<()> {
        self.poll_events(context, READABLE)
    }

    pub fn poll_writable(&self, context: &Context<'_>) -> Poll<()> {
        (self.poll_loan(context)).unwrap_or_else(|| self.poll_events(context, WRITABLE))
    }

    /// Adds 1 to `limit` bytes to `buffer`, which must have the room. Zero is the end.
    pub fn poll_receive(
        &self,
        context: &Context<'_>,
        buffer: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        self.poll_transfer(context, READABLE, limit, |socket| {
            super::system::receive(socket, buffer, limit)
        })
    }

    pub fn poll_send(
        &self,
        context: &Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let total = slices.iter().map(|slice| slice.len()).sum();
        self.poll_transfer(context, WRITABLE, total, |socket| {
            socket.send_vectored_with_flags(slices, libc::MSG_NOSIGNAL)
        })
    }

    fn poll_transfer(
        &self,
        context: &Context<'_>,
        direction: u32,
        wanted: usize,
        transfer: impl FnMut(&socket2::Socket) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.poll_call(context, direction, transfer))?;
        if count < wanted {
            self.clear(direction);
        }
        Poll::Ready(Ok(count))
    }

    fn poll_call<T>(
        &self,
        context: &Context<'_>,
        direction: u32,
        mut call: impl FnMut(&socket2::Socket) -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        ready!(self.poll_events(context, direction));
        match call(&self.0.socket) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.clear(direction);
                self.wake_on_change(context);
                Poll::Pending
            }
            result => Poll::Ready(result),
        }
    }

    fn poll_events(&self, context: &Context<'_>, direction: u32) -> Poll<()> {
        if self.0.events.get() & unblocking(direction) != 0 {
            return Poll::Ready(());
        }
        self.wake_on_change(context);
        Poll::Pending
    }

    fn wake_on_change(&self, context: &Context<'_>) {
        self.0.waiter.set(Some(context.waker().clone()));
    }

    fn clear(&self, events: u32) {
        self.0.events.set(self.0.events.get() & !events);
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.call_in_loans();
        if let Some(watch) = self.0.watch.take() {
            with_driver_if_running(|driver| {
                driver.ring.borrow_mut().cancel(watch);
            });
        }
    }
}

pub struct Listener(Socket);

impl Listener {
    pub fn new(listener: TcpListener) -> io::Result<Self> {
        Socket::new(listener).map(Self)
    }

    /// The stream belongs to no shard yet, so it may be sent to any.
    pub async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let accept = |context: &mut Context<'_>| {
            self.0.poll_call(context, READABLE, socket2::Socket::accept)
        };
        let (socket, address) = poll_fn(accept).await?;
        Ok((
            socket.into(),
            address.as_socket().expect("a TCP peer has an IP address"),
        ))
    }
}
