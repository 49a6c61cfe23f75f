//! Zero-copy sends: bytes are lent to the kernel, and the network card reads them where they lie.
//!
//! The ring keeps a loan's bytes until the kernel says that it is done with them, which is when the
//! peer has acknowledged them and may be after the socket is closed. So no page is reused early.
//!
//! # Stepping aside
//! A socket copies as usual if its peer is on this host, once the kernel has reported that it
//! copied a loan after all or cannot take one, and for a while after locked memory ran out.
//!
//! # Limits
//! A shard has at most [`LENT_MAX`] bytes on loan, so peers that acknowledge nothing only make it
//! copy. They are charged to a budget, and nothing is lent while that lacks the room.

use std::cell::Cell;
use std::io;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;

use super::{Readiness, Socket, WRITABLE};
use crate::metrics::Counter;
use crate::runtime::driver::{Token, with_driver};
use crate::runtime::system::ring::Operation;
use crate::runtime::{Budget, Charge};

const LENT_MAX: usize = 4 << 20;

/// How many chances to lend a socket lets pass after locked memory ran out.
const PAUSE: u8 = 16;

/// How long the peer of a closed socket may keep a loan unacknowledged.
const LINGER: Duration = Duration::from_secs(10);

thread_local! {
    /// The bytes of all this shard's loans.
    static LENT: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
pub(super) struct Lender {
    stance: Cell<Stance>,
    progress: Cell<Progress>,
    loans: Cell<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Stance {
    #[default]
    Undecided,
    Lending,
    Pausing(u8),
    Copying,
}

/// Of the newest loan. Nothing else may be sent before it is known how much the socket took.
#[derive(Clone, Copy, Default)]
enum Progress {
    #[default]
    Settled,
    Offered,
    Taken(usize),
    Failed(i32),
}

/// Lives in the ring for as long as the kernel may read the bytes.
pub(in crate::runtime) struct Loan {
    socket: Weak<Readiness>,
    size: usize,
    _charge: Charge,
}

impl Socket {
    /// Whether the next `size` bytes should go by [`Self::lend`].
    pub fn would_lend(&self, size: usize, budget: &Budget) -> bool {
        let stance = match self.0.lender.stance.get() {
            Stance::Undecided if self.reaches_another_host() => Stance::Lending,
            Stance::Undecided => Stance::Copying,
            Stance::Pausing(0) => Stance::Lending,
            Stance::Pausing(left) => Stance::Pausing(left - 1),
            settled => settled,
        };
        self.0.lender.stance.set(stance);
        stance == Stance::Lending && LENT.get() + size <= LENT_MAX && size < budget.room()
    }

    fn reaches_another_host(&self) -> bool {
        let ip = |address: io::Result<socket2::SockAddr>| Some(address.ok()?.as_socket()?.ip());
        let (near, far) = (
            ip(self.0.socket.local_addr()),
            ip(self.0.socket.peer_addr()),
        );
        far.is_some_and(|far| !far.to_canonical().is_loopback()) && far != near
    }

    /// Offers bytes to the socket, which is not writable again before [`Self::take_lent`] can tell
    /// how many it took.
    pub fn lend(&self, pieces: Vec<Bytes>, budget: &Budget) {
        let loan = Rc::new(self.open_loan(pieces.iter().map(Bytes::len).sum(), budget));
        with_driver(|driver| {
            let (socket, operation) = (self.0.socket.clone(), Operation::Lend { pieces });
            (driver.ring.borrow_mut()).start(socket, operation, Token::Loan(loan))
        });
    }

    fn open_loan(&self, size: usize, budget: &Budget) -> Loan {
        LENT.set(LENT.get() + size);
        self.0.lender.loans.update(|loans| loans + 1);
        self.0.lender.progress.set(Progress::Offered);
        self.clear(WRITABLE);
        Loan {
            socket: Rc::downgrade(&self.0),
            size,
            _charge: budget.charge(size),
        }
    }

    /// How many bytes of the newest loan count as sent, unless that has been told already.
    pub fn take_lent(&self) -> io::Result<Option<usize>> {
        let progress = &self.0.lender.progress;
        match progress.get() {
            Progress::Settled | Progress::Offered => Ok(None),
            Progress::Taken(count) => {
                progress.set(Progress::Settled);
                Ok(Some(count))
            }
            Progress::Failed(code) => Err(io::Error::from_raw_os_error(code)),
        }
    }

    /// Whether the newest loan has an outcome, if that is what the next send waits for.
    pub(super) fn poll_loan(&self, context: &Context<'_>) -> Option<Poll<()>> {
        match self.0.lender.progress.get() {
            Progress::Settled => None,
            Progress::Offered => {
                self.wake_on_change(context);
                Some(Poll::Pending)
            }
            Progress::Taken(_) | Progress::Failed(_) => Some(Poll::Ready(())),
        }
    }

    /// The kernel goes on sending after a close, for as long as the peer answers its probes.
    pub(super) fn call_in_loans(&self) {
        if self.0.lender.loans.get() > 0 {
            let _ = self.0.socket.set_tcp_user_timeout(Some(LINGER));
        }
    }
}

impl Loan {
    /// The socket has taken some of the bytes, or refused.
    pub(in crate::runtime) fn note_offer(&self, result: io::Result<usize>) {
        let Some(socket) = self.socket.upgrade() else {
            return;
        };
        let step_aside = |stance| {
            socket.lender.stance.set(stance);
            (Progress::Taken(0), WRITABLE)
        };
        let (progress, events) = match result.map_err(|error| error.raw_os_error()) {
            Ok(count) => {
                Counter::LentBytes.add(count);
                let is_full = count < self.size;
                (Progress::Taken(count), if is_full { 0 } else { WRITABLE })
            }
            Err(Some(libc::EAGAIN)) => (Progress::Taken(0), 0),
            Err(Some(libc::ENOMEM | libc::ENOBUFS)) => step_aside(Stance::Pausing(PAUSE)),
            // Before Linux 6.2.
            Err(Some(libc::EINVAL | libc::EOPNOTSUPP)) => step_aside(Stance::Copying),
            Err(code) => (Progress::Failed(code.unwrap_or(libc::EIO)), 0),
        };
        socket.lender.progress.set(progress);
        socket.announce(events);
    }

    /// The kernel copied the bytes later, which costs more than copying them at once.
    pub(in crate::runtime) fn note_copy(&self) {
        if let Some(socket) = self.socket.upgrade() {
            socket.lender.stance.set(Stance::Copying);
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        LENT.set(LENT.get() - self.size);
        if let Some(socket) = self.socket.upgrade() {
            socket.lender.loans.update(|loans| loans - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::io::Read;
    use std::net::{TcpListener, TcpStream};

    use super::*;
    use crate::runtime::tests::on_a_shard;
    use crate::runtime::{Pages, now, sleep_until};

    const PAGE_SIZE: usize = 64 << 10;

    /// A socket, and a peer that has room for less than a page.
    fn connected() -> (Socket, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let small = socket2::SockRef::from(&listener);
        small.set_recv_buffer_size(4096).unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (Socket::new(near).unwrap(), listener.accept().unwrap().0)
    }

    fn page_of(value: u8, pages: &Pages) -> Bytes {
        let mut page = pages.take(PAGE_SIZE);
        page.push(&[value; PAGE_SIZE]);
        Bytes::from_owner(page.into_slice())
    }

    async fn lend(socket: &Socket, piece: Bytes, budget: &Budget) -> usize {
        socket.lend(vec![piece], budget);
        poll_fn(|context| socket.poll_writable(context)).await;
        socket.take_lent().unwrap().unwrap()
    }

    async fn until_returned(budget: &Budget) {
        while budget.used() > 0 {
            sleep_until(now() + Duration::from_millis(1)).await;
        }
    }

    #[test]
    fn a_lent_page_is_not_reused_before_the_peer_has_it_even_after_a_close() {
        on_a_shard(async || {
            let (pages, budget) = (Pages::default(), Budget::new(1 << 30));
            let (socket, mut peer) = connected();
            let count = lend(&socket, page_of(1, &pages), &budget).await;
            assert!(count > 16 << 10, "most of it is still with the sender");
            drop(socket);
            sleep_until(now() + Duration::from_millis(5)).await;
            let _others: Vec<_> = (0..64).map(|_| page_of(2, &pages)).collect();
            assert_eq!(budget.used(), PAGE_SIZE);

            let mut received = Vec::new();
            peer.read_to_end(&mut received).unwrap();
            assert!(received == vec![1; count]);
            until_returned(&budget).await;
        });
    }

    #[test]
    fn a_socket_stops_lending_once_the_kernel_has_copied() {
        on_a_shard(async || {
            let (pages, budget) = (Pages::default(), Budget::new(1 << 30));
            let (socket, mut peer) = connected();
            socket.0.lender.stance.set(Stance::Lending);
            assert!(socket.would_lend(PAGE_SIZE, &budget));
            let count = lend(&socket, page_of(1, &pages), &budget).await;
            peer.read_exact(&mut vec![0; count]).unwrap();
            until_returned(&budget).await;
            assert!(!socket.would_lend(PAGE_SIZE, &budget));
        });
    }

    #[test]
    fn a_socket_pauses_when_locked_memory_runs_out() {
        on_a_shard(async || {
            let (budget, (socket, _peer)) = (Budget::new(1 << 30), connected());
            let loan = socket.open_loan(PAGE_SIZE, &budget);
            loan.note_offer(Err(io::Error::from_raw_os_error(libc::ENOMEM)));
            assert_eq!(socket.take_lent().unwrap(), Some(0));
            let copies = (0..100).position(|_| socket.would_lend(PAGE_SIZE, &budget));
            assert_eq!(copies, Some(PAUSE.into()));
        });
    }

    #[test]
    fn nothing_is_lent_to_this_host_or_beyond_the_limits() {
        on_a_shard(async || {
            let (pages, budget) = (Pages::default(), Budget::new(2 * PAGE_SIZE));
            let (socket, _peer) = connected();
            assert!(!socket.would_lend(PAGE_SIZE, &budget));
            socket.0.lender.stance.set(Stance::Lending);
            assert!(socket.would_lend(PAGE_SIZE, &budget));
            lend(&socket, page_of(1, &pages), &budget).await;
            assert!(!socket.would_lend(PAGE_SIZE, &budget));
            let ample = Budget::new(1 << 30);
            assert!(socket.would_lend(PAGE_SIZE, &ample) && !socket.would_lend(LENT_MAX, &ample));
        });
    }
}
