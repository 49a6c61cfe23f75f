//! A connection from a shard to another broker, as its client.
//!
//! Responses come in the order of their requests. Each is received into one reused buffer and
//! decoded without a copy. After an error, or a dropped send, the link must be dropped too.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::ToSocketAddrs;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use super::{Message, Outbox};
use crate::runtime::{self, Budget, Lane, Socket};

/// A response's length and its correlation id.
const PREFIX_SIZE: usize = 8;

const READ_SIZE_MIN: usize = 16 << 10;

pub struct Link {
    socket: Socket,
    client_id: StrBytes,
    outbox: Outbox<()>,
    buffer: BytesMut,
    /// Correlation ids count the requests.
    sent: i32,
    answered: i32,
}

impl Link {
    /// Tries each of the host's addresses in turn. Nothing here has a time limit of its own.
    pub async fn connect(host: &str, port: u16, client_id: String) -> io::Result<Self> {
        let name = (host.to_owned(), port);
        let addresses = runtime::remote(blocking::unblock(move || name.to_socket_addrs())).await?;
        let mut connected = Err(io::Error::other("the host has no address"));
        for address in addresses {
            connected = Socket::connect(address).await;
            if connected.is_ok() {
                break;
            }
        }
        Ok(Self {
            socket: connected?,
            client_id: client_id.into(),
            outbox: Outbox::new(&Budget::new(usize::MAX)),
            buffer: BytesMut::new(),
            sent: 0,
            answered: 0,
        })
    }

    /// Has the link take turns with the connections that produce and fetch.
    pub fn carry_records(&self) {
        self.socket.lane().set(Lane::Records);
    }

    pub async fn call<R: Request>(&mut self, version: i16, request: &R) -> io::Result<R::Response> {
        self.send(version, request).await?;
        self.receive::<R>(version).await
    }

    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<()> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.sent)
            .with_client_id(Some(self.client_id.clone()));
        self.sent = self.sent.wrapping_add(1);
        let mut message = Message::with_capacity(512);
        (header.encode(&mut message.fields, R::header_version(version)))
            .and_then(|()| request.encode(&mut message.fields, version))
            .map_err(io::Error::other)?;
        self.outbox.push(message, ());
        while self.outbox.take_sent().is_none() {
            poll_fn(|context| self.outbox.poll_send(context, &self.socket)).await?;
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
            ready!(self.socket.poll_readable(context));
            // Asking for more than the frame shows, by a short read, that the socket is drained.
            let wanted = size - held + READ_SIZE_MIN;
            self.buffer.reserve(wanted);
            if ready!(self.socket.poll_receive(context, &mut self.buffer, wanted))? == 0 {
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
