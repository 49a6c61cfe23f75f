//! A non-blocking connection, with or without TLS, and buffers that are reused from one frame
//! to the next.

use std::io::{self, ErrorKind, Read};

use corelog::admin::Contact;
use corelog::config::Address;
use mio::net::TcpStream;

use crate::error::{Error, Result};
use crate::load::wire::{Outbox, frame_size};

const PREFIX_SIZE: usize = 4;

/// How much is encrypted ahead of one write.
const CIPHERTEXT_SIZE_MAX: usize = 256 << 10;

pub struct Link {
    pub socket: Socket,
    pub inbox: Inbox,
    pub outbox: Outbox,
}

pub struct Socket {
    pub stream: TcpStream,
    tls: Option<Box<Tls>>,
    address: Address,
}

struct Tls {
    connection: rustls::Connection,
    /// On its own, rustls would take a system call for every few kilobytes.
    ciphertext: Inbox,
}

/// Bytes received and not yet handled: `buffer[start..end]`.
pub struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Link {
    /// Dials, shakes hands and logs in, all under tokio, which then lets go of the socket.
    pub async fn open(address: &Address, contact: &Contact) -> Result<Self> {
        let limit = contact.timeouts.request;
        let dialed = tokio::time::timeout(limit, contact.dial(address)).await;
        let (channel, _lifetime) = dialed.map_err(|_| Error::Stalled(limit))??;
        let (stream, tls) = channel.into_parts();
        let stream = (stream.into_std()).map_err(Error::system("set up a socket"))?;
        Ok(Self {
            socket: Socket {
                stream: TcpStream::from_std(stream),
                tls: tls.map(Tls::new),
                address: address.clone(),
            },
            inbox: Inbox::new(),
            outbox: Outbox::default(),
        })
    }

    /// Reads all that has arrived.
    pub fn fill(&mut self) -> Result<()> {
        let filled = match &mut self.socket.tls {
            None => self.inbox.fill(&mut self.socket.stream),
            Some(tls) => tls.receive(&mut self.socket.stream, &mut self.inbox),
        };
        filled.map_err(|cause| self.socket.lost(cause))
    }

    pub fn flush(&mut self) -> Result<()> {
        self.socket.send(&mut self.outbox)
    }

    /// Whether the kernel has taken every request.
    pub fn is_flushed(&self) -> bool {
        let tls = self.socket.tls.as_ref();
        self.outbox.is_empty() && tls.is_none_or(|tls| !tls.connection.wants_write())
    }
}

impl Socket {
    /// Writes as much of `outbox` as the socket takes.
    pub fn send(&mut self, outbox: &mut Outbox) -> Result<()> {
        let sent = match &mut self.tls {
            None => outbox.flush(&mut self.stream),
            Some(tls) => tls.send(outbox, &mut self.stream),
        };
        match sent {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(self.lost(error)),
            _ => Ok(()),
        }
    }

    pub fn lost(&self, source: io::Error) -> Error {
        Error::Disconnected {
            address: self.address.clone(),
            source,
        }
    }
}

impl Tls {
    fn new(mut connection: rustls::Connection) -> Box<Self> {
        connection.set_buffer_limit(Some(CIPHERTEXT_SIZE_MAX));
        Box::new(Self {
            connection,
            ciphertext: Inbox::new(),
        })
    }

    fn send(&mut self, outbox: &mut Outbox, stream: &mut TcpStream) -> io::Result<()> {
        loop {
            while self.connection.wants_write() {
                self.connection.write_tls(stream)?;
            }
            if outbox.is_empty() {
                return Ok(());
            }
            outbox.write_once(&mut self.connection.writer())?;
        }
    }

    fn receive(&mut self, stream: &mut TcpStream, inbox: &mut Inbox) -> io::Result<()> {
        self.ciphertext.fill(stream)?;
        let mut unread = self.ciphertext.take_all();
        while !unread.is_empty() {
            self.connection.read_tls(&mut unread)?;
            (self.connection.process_new_packets()).map_err(io::Error::other)?;
            inbox.fill(&mut self.connection.reader())?;
        }
        Ok(())
    }
}

impl Inbox {
    fn new() -> Self {
        Self {
            buffer: vec![0; 2048],
            start: 0,
            end: 0,
        }
    }

    /// Takes all that `source` has now. Its end is an error.
    fn fill(&mut self, source: &mut impl Read) -> io::Result<()> {
        loop {
            let room = self.make_room();
            let offered = room.len();
            match source.read(room) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(count) => {
                    self.end += count;
                    // A short read emptied the source, and more data will raise a new event.
                    if count < offered {
                        return Ok(());
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    fn make_room(&mut self) -> &mut [u8] {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.buffer.len() {
            self.buffer.resize(2 * self.end, 0);
        }
        &mut self.buffer[self.end..]
    }

    fn take_all(&mut self) -> &[u8] {
        let start = std::mem::replace(&mut self.start, self.end);
        &self.buffer[start..self.end]
    }

    /// The next response, if all of it has arrived.
    pub fn next_frame(&mut self) -> Result<Option<&[u8]>> {
        let Some((prefix, rest)) = self.buffer[self.start..self.end].split_first_chunk() else {
            return Ok(None);
        };
        let frame = rest.get(..frame_size(*prefix)?);
        self.start += frame.map_or(0, |frame| PREFIX_SIZE + frame.len());
        Ok(frame)
    }
}
