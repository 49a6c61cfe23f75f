//! A blocking connection to the broker under test, which carries frames.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use socket2::SockRef;

/// How long anything that should happen may take.
pub const PATIENCE: Duration = Duration::from_secs(60);

const CORRELATION_ID: i32 = 7;

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).expect("the broker accepts connections");
        stream.set_nodelay(true).unwrap();
        // Closing by a reset frees the port at once.
        let socket = SockRef::from(&stream);
        socket.set_linger(Some(Duration::ZERO)).unwrap();
        Self(BufReader::new(stream))
    }

    /// If the broker has closed the connection, [`Self::receive`] says so.
    pub fn send(&mut self, frame: &[u8]) {
        let length = (frame.len() as u32).to_be_bytes();
        let _ = self.0.get_mut().write_all(&[&length, frame].concat());
    }

    /// `None` if no frame begins within `patience`, and an error if the connection is closed.
    pub fn receive(&mut self, patience: Duration) -> io::Result<Option<Bytes>> {
        self.0.get_ref().set_read_timeout(Some(patience))?;
        while let Err(error) = self.0.fill_buf() {
            match error.kind() {
                // libFuzzer's watchdog is a signal.
                ErrorKind::Interrupted => {}
                ErrorKind::WouldBlock => return Ok(None),
                _ => return Err(error),
            }
        }
        self.0.get_ref().set_read_timeout(Some(PATIENCE))?;
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut frame)?;
        Ok(Some(frame.into()))
    }

    /// Sends a frame that the broker must answer.
    pub fn exchange(&mut self, frame: &[u8]) -> Bytes {
        self.send(frame);
        let answer = self.receive(PATIENCE).expect("the connection stays open");
        answer.expect("the broker answers")
    }
}

pub fn encode<R: Request>(request: &R, version: i16) -> Bytes {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(CORRELATION_ID)
        .with_client_id(Some("fuzz".into()));
    let mut frame = Vec::new();
    header
        .encode(&mut frame, R::header_version(version))
        .unwrap();
    let encoded = request.encode(&mut frame, version);
    encoded.unwrap_or_else(|error| panic!("version {version} of request {}: {error}", R::KEY));
    frame.into()
}

pub fn decode<R: Request>(mut frame: Bytes, version: i16) -> R::Response {
    let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
    assert_eq!(header.unwrap().correlation_id, CORRELATION_ID);
    let response = R::Response::decode(&mut frame, version).expect("the answer decodes");
    assert!(frame.is_empty(), "bytes follow the answer");
    response
}
