//! A connection from a shard to another broker, as its client.
//!
//! Responses come in the order of their requests. Each is received into one reused buffer and
//! decoded without a copy. After an error, or a dropped send, the link must be dropped too.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use super::{Channel, Guard, Lobby, Message, Outbox, Stream, introduce};
use crate::runtime::{self, Budget, Lane, Socket};
use crate::security::sasl::{Account, Introduction, Progress};

/// A response's length and its correlation id.
const PREFIX_SIZE: usize = 8;

const READ_SIZE_MIN: usize = 16 << 10;

pub struct Link {
    stream: Stream,
    client_id: StrBytes,
    outbox: Outbox<()>,
    buffer: BytesMut,
    /// Correlation ids count the requests.
    sent: i32,
    answered: i32,
    renewal: Option<Renewal>,
}

/// When a SASL login that expires is to be made again, and by whom.
type Renewal = (Instant, Arc<Account>);

impl Link {
    /// `security` is that of a listener with TLS or SASL. Nothing here has a time limit of its own.
    pub async fn connect(
        host: &str,
        port: u16,
        client_id: String,
        security: Option<(Arc<Guard>, &Lobby)>,
    ) -> io::Result<Self> {
        let (peer, unlimited) = ((host.to_owned(), port), Budget::new(usize::MAX));
        let (stream, renewal) = match security {
            None => (dial(peer).await?.into(), None),
            Some((guard, lobby)) => {
                let (secured, renewal) = lobby.secure(dial_and_log_in(peer, guard)).await?;
                (Stream::new(secured, &unlimited, &unlimited)?, renewal)
            }
        };
        Ok(Self {
            stream,
            client_id: client_id.into(),
            outbox: Outbox::new(&unlimited),
            buffer: BytesMut::new(),
            sent: 0,
            answered: 0,
            renewal,
        })
    }

    /// Has the link take turns with the connections that produce and fetch.
    pub fn carry_records(&self) {
        self.stream.lane().set(Lane::Records);
    }

    pub async fn call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        self.send(version, request).await?;
        self.receive::<R>(version).await
    }

    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<()> {
        let is_due = |(due, _): &mut Renewal| *due <= runtime::now();
        if self.answered == self.sent
            && let Some((_, account)) = self.renewal.take_if(is_due)
        {
            self.log_in_again(account).await?;
        }
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.sent)
            .with_client_id(Some(self.client_id.clone()));
        let mut message = Message::with_capacity(512);
        (header.encode(&mut message.fields, R::header_version(version)))
            .and_then(|()| request.encode(&mut message.fields, version))
            .map_err(io::Error::other)?;
        self.transmit(message).await
    }

    async fn log_in_again(&mut self, account: Arc<Account>) -> io::Result<()> {
        let (mut introduction, mut progress) = Introduction::start(account.clone(), self.sent);
        loop {
            match progress {
                Progress::Send(contents) => self.transmit(contents[..].into()).await?,
                Progress::Admitted { lifetime } => {
                    self.renewal = lifetime.map(|lifetime| (renewal_time(lifetime), account));
                    return Ok(());
                }
            }
            let answer = poll_fn(|context| self.poll_frame(context)).await?;
            // SCRAM takes milliseconds to salt a password.
            let step = blocking::unblock(move || (introduction.receive(answer), introduction));
            let (outcome, next) = runtime::remote(step).await;
            (introduction, progress) = (next, outcome.map_err(io::Error::other)?);
        }
    }

    async fn transmit(&mut self, message: Message) -> io::Result<()> {
        self.sent = self.sent.wrapping_add(1);
        self.outbox.push(message, ());
        while self.outbox.take_sent().is_none() {
            poll_fn(|context| self.outbox.poll_send(context, &self.stream)).await?;
        }
        Ok(())
    }

    /// The response to the oldest unanswered request. Dropping the future loses nothing.
    pub async fn receive<R: Request>(&mut self, version: i16) -> io::Result<R::Response> {
        let mut frame = poll_fn(|context| self.poll_frame(context)).await?;
        ResponseHeader::decode(&mut frame, R::Response::header_version(version))
            .and_then(|_| R::Response::decode(&mut frame, version))
            .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    }

    fn poll_frame(&mut self, context: &Context<'_>) -> Poll<io::Result<Bytes>> {
        loop {
            let (size, held) = (self.announced()?, self.buffer.len());
            if size <= held {
                self.answered = self.answered.wrapping_add(1);
                let mut frame = self.buffer.split_to(size).freeze();
                frame.advance(size_of::<u32>());
                return Poll::Ready(Ok(frame));
            }
            ready!(self.stream.poll_readable(context));
            // Asking for more than the frame shows, by a short read, that the socket is drained.
            let wanted = size - held + READ_SIZE_MIN;
            // Each frame starts at the buffer's front, which is in the processor's cache.
            if held > 0
                || !self
                    .buffer
                    .try_reclaim(wanted.max(self.buffer.capacity() + 1))
            {
                self.buffer.reserve(wanted);
            }
            let room = self.buffer.capacity() - held;
            if ready!(self.stream.poll_receive(context, &mut self.buffer, room))? == 0 {
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
        }
    }

    /// How many bytes the next frame is known to have. Its length is believed only if what
    /// follows it is the expected correlation id.
    fn announced(&self) -> io::Result<usize> {
        let Some(mut prefix) = self.buffer.get(..PREFIX_SIZE) else {
            return Ok(PREFIX_SIZE);
        };
        match (usize::try_from(prefix.get_i32()), prefix.get_i32()) {
            (Ok(length), id) if id == self.answered => Ok(size_of::<u32>() + length),
            _ => Err(io::Error::new(
                ErrorKind::InvalidData,
                "its answer is no Kafka response to this request",
            )),
        }
    }
}

/// Tries each of the host's addresses in turn.
async fn dial(peer: (String, u16)) -> io::Result<Socket> {
    let addresses = runtime::remote(blocking::unblock(move || peer.to_socket_addrs())).await?;
    let mut connected = Err(io::Error::other("the host has no address"));
    for address in addresses {
        connected = Socket::connect(address).await;
        if connected.is_ok() {
            break;
        }
    }
    connected
}

/// For a lobby to run.
async fn dial_and_log_in(
    (host, port): (String, u16),
    guard: Arc<Guard>,
) -> io::Result<(Box<dyn Channel>, Option<Renewal>)> {
    let side = guard.client.as_ref();
    let side = side.ok_or_else(|| io::Error::other("this node was started alone"))?;
    let socket = tokio::net::TcpStream::connect((&*host, port)).await?;
    socket.set_nodelay(true)?;
    let (channel, lifetime) = introduce(socket, &host, side).await?;
    Ok((channel, lifetime.map(renewal_time).zip(side.sasl.clone())))
}

/// Early enough that a request which starts just before it arrives within the login's lifetime.
fn renewal_time(lifetime: Duration) -> Instant {
    runtime::now() + lifetime.min(Duration::from_secs(u32::MAX.into())) / 2
}
