//! A non-blocking connection, with buffers that are reused from one frame to the next.

use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;

use mio::net::TcpStream;

use super::cluster::dial;
use crate::error::{Error, Result};
use crate::load::wire::{Outbox, frame_size};

const PREFIX_SIZE: usize = 4;

pub struct Link {
    pub socket: Socket,
    pub inbox: Inbox,
    pub outbox: Outbox,
}

pub struct Socket {
    pub stream: TcpStream,
    address: SocketAddr,
}

/// Bytes received and not yet handled: `buffer[start..end]`.
pub struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Link {
    pub fn open(address: SocketAddr) -> Result<Self> {
        let stream = dial(address)?;
        (stream.set_nonblocking(true)).map_err(Error::system("set up a socket"))?;
        Ok(Self {
            socket: Socket {
                stream: TcpStream::from_std(stream),
                address,
            },
            inbox: Inbox {
                buffer: vec![0; 2048],
                start: 0,
                end: 0,
            },
            outbox: Outbox::default(),
        })
    }

    /// Reads all that has arrived.
    pub fn fill(&mut self) -> Result<()> {
        loop {
            let room = self.inbox.make_room();
            let offered = room.len();
            match self.socket.stream.read(room) {
                Ok(0) => return Err(self.socket.lost(ErrorKind::UnexpectedEof.into())),
                Ok(count) => {
                    self.inbox.end += count;
                    // A short read emptied the socket, and more data will raise a new event.
                    if count < offered {
                        return Ok(());
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(self.socket.lost(error)),
            }
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.socket.send(&mut self.outbox)
    }
}

impl Socket {
    /// Writes as much of `outbox` as the socket takes.
    pub fn send(&mut self, outbox: &mut Outbox) -> Result<()> {
        match outbox.flush(&mut self.stream) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(self.lost(error)),
            _ => Ok(()),
        }
    }

    pub fn lost(&self, source: io::Error) -> Error {
        Error::Disconnected {
            address: self.address.to_string(),
            source,
        }
    }
}

impl Inbox {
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
