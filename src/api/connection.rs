//! Serves one connection: reads requests, starts them in order, and answers in that order.
//!
//! Only produces overlap, so that a connection keeps the disk busy. Any other request starts
//! when all before it are answered, and holds back all after it.
//!
//! # Limits
//! Reading stops while [`IN_FLIGHT_MAX`] requests or [`UNSENT_MAX`] bytes of responses wait,
//! while decoded requests have spent their share, and while a quota has the connection muted.
//! A peer that keeps memory from others is closed.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{MaybeDone, maybe_done};
use kafka_protocol::messages::ApiKey;

use super::Client;
use super::admission::{self, Interception, Lease};
use super::dispatch::{self, Answer, Answering, Closing};
use crate::config::Listener;
use crate::metrics::{Moment, Stage, Timeline};
use crate::net::{Inbox, Outbox, Stream};
use crate::runtime::{self, Lane, Sleep};
use crate::security::Complaint;
use crate::shard::Shard;

const IN_FLIGHT_MAX: usize = 512;
const UNSENT_MAX: usize = 256 << 10;

/// The queue of requests in flight keeps room for this many once it has emptied.
const IN_FLIGHT_KEPT: usize = 8;

/// A frame of this size starts whatever the decoded requests take, if nothing is in flight.
const TINY_FRAME_MAX: usize = 512;

/// Percentages of the share for responses. From the first, a connection may have only one unsent.
/// Once the others have the second, it is closed if its socket does not take that at once.
const SCARCE_PERCENT: usize = 50;
const EXHAUSTED_PERCENT: usize = 150;

/// How long a peer may move no byte while it holds memory that others wait for.
const STALL_MAX: Duration = Duration::from_secs(10);

struct Connection {
    shard: Rc<Shard>,
    client: Rc<Client>,
    stream: Stream,
    lease: Option<Box<Lease>>,
    inbox: Inbox,
    in_flight: VecDeque<MaybeDone<Answering>>,
    /// Whether the newest request in flight is a produce.
    producing: bool,
    outbox: Outbox<(ApiKey, Timeline)>,
    peer_has_left: bool,
    /// Whether bytes have moved since the last check, and when a check last found so.
    moved: bool,
    last_moved: Instant,
    next_check: Sleep,
}

pub async fn serve(
    shard: Rc<Shard>,
    socket: TcpStream,
    address: SocketAddr,
    listener: Arc<Listener>,
) {
    let served = async {
        // Boxed, or every connection would keep the room for a handshake all its life.
        let mut connection = Box::pin(Connection::open(shard, socket, address, listener)).await?;
        // Each turn reads and writes once, so that no connection keeps the shard.
        while poll_fn(|context| connection.poll_turn(context)).await? {
            runtime::yield_in(connection.stream.lane().get()).await;
        }
        Ok(())
    };
    match served.await {
        Err(Closing::Socket(error)) if error.kind() != io::ErrorKind::InvalidData => {}
        Err(Closing::Stalled | Closing::Deaf)
            if !Complaint::Shortage.may_be_logged(runtime::now()) => {}
        Err(cause) => tracing::warn!("closing the connection from {address}: {cause}"),
        Ok(()) => {}
    }
}

impl Connection {
    async fn open(
        shard: Rc<Shard>,
        socket: TcpStream,
        address: SocketAddr,
        listener: Arc<Listener>,
    ) -> io::Result<Box<Self>> {
        let admitted = admission::admit(&shard, socket, address, &listener).await?;
        Ok(Box::new(Self {
            stream: admitted.stream,
            lease: admitted.lease,
            inbox: Inbox::new(shard.intake.clone()),
            in_flight: VecDeque::new(),
            producing: false,
            outbox: Outbox::new(&shard.budgets.responses),
            peer_has_left: false,
            moved: true,
            last_moved: runtime::now(),
            next_check: runtime::sleep_until(runtime::now()),
            client: Rc::new(Client::new(address, listener, admitted.principal)),
            shard,
        }))
    }

    /// Ready with true if there is more to do at once, and with false at the connection's end.
    fn poll_turn(&mut self, context: &mut Context<'_>) -> Poll<Result<bool, Closing>> {
        self.advance(context)?;
        if self.wants_bytes() {
            let idle = self.in_flight.is_empty();
            if let Poll::Ready(more) = self.inbox.poll_fill(context, &self.stream, idle) {
                // Frames that arrived whole are served even if the peer has since left.
                self.peer_has_left = !more?;
                self.moved = true;
                self.advance(context)?;
            }
        }
        if self.outbox.unsent() > 0 {
            self.send(context)?;
        }
        let appending =
            self.producing && !self.in_flight.is_empty() && !self.client.may_overlap.get();
        if (self.peer_has_left && !appending) || !self.poll_checks(context)? {
            return Poll::Ready(Ok(false));
        }
        self.client.throttle.poll_mute(context);
        if self.waits_for_decoding() {
            let _ = self.shard.budgets.decoded.poll_room(context);
        }
        let can_read = self.wants_bytes()
            && self
                .inbox
                .poll_can_fill(context, &self.stream, self.in_flight.is_empty());
        let can_send = self.outbox.unsent() > 0 && self.stream.poll_writable(context).is_ready();
        if can_read || can_send || self.can_start() {
            Poll::Ready(Ok(true))
        } else {
            Poll::Pending
        }
    }

    fn send(&mut self, context: &Context<'_>) -> Result<(), Closing> {
        if self.outbox.poll_send(context, &self.stream)?.is_ready() {
            self.moved = true;
            let now = Moment::now();
            while let Some((key, mut timeline)) = self.outbox.take_sent() {
                timeline.end_at(Stage::Send, now);
                self.record(key, timeline);
            }
            let is_alone = self.in_flight.is_empty() && self.inbox.peek().is_none();
            self.client.is_in_step.set(is_alone);
            if self.client.is_follower.get() {
                self.use_followers_memory();
            }
        }
        let responses = &self.shard.budgets.responses;
        let others = responses.used().saturating_sub(self.outbox.size());
        let is_deaf = others > responses.limit() / 100 * EXHAUSTED_PERCENT
            && !self.client.is_follower.get()
            && self.outbox.unsent() > 0
            && self.stream.poll_writable(context).is_pending();
        if is_deaf { Err(Closing::Deaf) } else { Ok(()) }
    }

    /// Producers hold their requests' memory until followers have fetched, so followers must
    /// never wait for that memory.
    fn use_followers_memory(&mut self) {
        let intake = &self.shard.followers_intake;
        if self.outbox.unsent() == 0 && self.inbox.move_to(intake) {
            self.outbox = Outbox::new(intake.budget());
        }
    }

    /// A muted connection must still finish a frame that others may queue behind.
    fn is_muted(&self) -> bool {
        self.client.throttle.is_muted() && !self.inbox.claims_overdraft()
    }

    fn wants_bytes(&self) -> bool {
        !self.peer_has_left && !self.is_muted() && self.inbox.peek().is_none()
    }

    fn can_start(&self) -> bool {
        self.inbox.peek().is_some_and(|frame| {
            let overlaps = is_produce(frame)
                && self.client.may_overlap.get()
                && self.in_flight.len() < IN_FLIGHT_MAX;
            !self.client.throttle.is_muted()
                && (self.in_flight.is_empty() || overlaps)
                && self.has_room_for_response()
                && !self.waits_for_decoding()
        })
    }

    fn has_room_for_response(&self) -> bool {
        self.outbox.unsent() == 0 || (self.outbox.size() < UNSENT_MAX && !self.is_sending_scarce())
    }

    fn is_sending_scarce(&self) -> bool {
        self.shard.budgets.responses.has_reached(SCARCE_PERCENT)
    }

    /// Whether the next frame must wait for others to be answered. Those may wait for followers.
    fn waits_for_decoding(&self) -> bool {
        let is_costly = |frame: &[u8]| frame.len() > TINY_FRAME_MAX || !self.in_flight.is_empty();
        self.shard.budgets.decoded.room() == 0
            && !self.client.is_follower.get()
            && self.inbox.peek().is_some_and(is_costly)
    }

    /// Queues the answers that are ready, and starts the requests that may start.
    fn advance(&mut self, context: &mut Context<'_>) -> Result<(), Closing> {
        loop {
            self.client.has_queued.set(self.inbox.peek().is_some());
            if !self.client.may_overlap.get()
                && self.in_flight.len() > 1
                && let Some(newest) = self.in_flight.back_mut()
            {
                let _ = newest.poll_unpin(context);
            }
            while let Some(oldest) = self.in_flight.front_mut()
                && oldest.poll_unpin(context).is_ready()
            {
                let answer = std::pin::Pin::new(oldest)
                    .take_output()
                    .expect("it is done");
                self.in_flight.pop_front();
                self.queue(answer?);
            }
            if !self.can_start() {
                if self.in_flight.is_empty() {
                    self.in_flight.shrink_to(IN_FLIGHT_KEPT);
                }
                return Ok(());
            }
            let frame = self.inbox.take();
            if let Some(lease) = &mut self.lease
                && let Some(Interception { answering, closing }) =
                    lease.intercept(&frame, &self.shard)
            {
                self.client.may_overlap.set(false);
                self.in_flight.extend(answering.map(maybe_done));
                (self.in_flight).extend(closing.map(|cause| MaybeDone::Done(Err(cause))));
                continue;
            }
            self.producing = is_produce(&frame.bytes);
            if self.producing
                || frame
                    .bytes
                    .starts_with(&(ApiKey::Fetch as i16).to_be_bytes())
            {
                self.stream.lane().set(Lane::Records);
            }
            self.client.may_overlap.set(false);
            // A bad frame closes the connection in its turn, after the answers before it.
            let answering = dispatch::start(frame, &self.shard, &self.client);
            self.in_flight
                .push_back(answering.map_or_else(|cause| MaybeDone::Done(Err(cause)), maybe_done));
        }
    }

    fn queue(
        &mut self,
        Answer {
            key,
            message,
            timeline,
        }: Answer,
    ) {
        match message {
            Some(message) => self.outbox.push(message, (key, timeline)),
            None => self.record(key, timeline),
        }
    }

    fn record(&self, key: ApiKey, timeline: Timeline) {
        timeline.finish(key, self.client.id.borrow().as_deref().unwrap_or_default());
    }

    fn is_holding_up_others(&self) -> bool {
        let pins_pages = match self.client.is_follower.get() {
            true => self.outbox.unsent() > UNSENT_MAX,
            false => self.outbox.unsent() > 0 && self.is_sending_scarce(),
        };
        pins_pages || (!self.is_muted() && self.inbox.is_holding_up_others(&self.stream))
    }

    /// Looks now and then whether the peer is idle or stalled. False if it is to be closed.
    fn poll_checks(&mut self, context: &mut Context<'_>) -> Result<bool, Closing> {
        while self.next_check.poll_unpin(context).is_ready() {
            let now = runtime::now();
            let is_waiting = !self.in_flight.is_empty() || self.waits_for_decoding();
            if std::mem::take(&mut self.moved) || is_waiting {
                self.last_moved = now;
            }
            let silence = now - self.last_moved;
            if silence >= STALL_MAX && self.is_holding_up_others() {
                return Err(Closing::Stalled);
            }
            let idle_max = self
                .shard
                .node()
                .config
                .connections_max_idle_ms
                .map_or(Duration::MAX, Duration::from_millis);
            if silence > idle_max {
                return Ok(false);
            }
            self.next_check = runtime::sleep_until(
                now + (idle_max / 4).clamp(Duration::from_millis(10), STALL_MAX / 2),
            );
        }
        Ok(true)
    }
}

impl Drop for Connection {
    /// Sends what the socket will take of the answers that were ready before the end.
    fn drop(&mut self) {
        self.outbox.send_last(&self.stream);
    }
}

fn is_produce(frame: &[u8]) -> bool {
    frame.starts_with(&(ApiKey::Produce as i16).to_be_bytes())
}
