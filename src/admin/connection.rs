//! One connection to one broker: secured, with its versions agreed.
//!
//! Responses come in the order of their requests. After an error, or a dropped future, the
//! connection must be dropped too.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

use super::{AdminError, Contact, Result, units};
use crate::config::Address;
use crate::net::{Channel, introduce};

/// A response's buffer grows by at most this much ahead of the bytes that have come.
const READ_SIZE_MAX: usize = 16 << 20;

/// The first bytes of a TLS alert.
const TLS_ALERT: [u8; 2] = [0x15, 0x03];

/// A request, with the versions in which this client fills it.
pub trait Call: Request<Response: Send> + Sync {
    const SPOKEN: RangeInclusive<i16>;
}

macro_rules! calls {
    ($($request:ty = $versions:expr,)*) => {
        $(impl Call for $request { const SPOKEN: RangeInclusive<i16> = $versions; })*
    };
}

// Each range ends before topics are named by id.
calls! {
    AlterPartitionReassignmentsRequest = 0..=0,
    AlterUserScramCredentialsRequest = 0..=0,
    ApiVersionsRequest = 0..=3,
    ConsumerGroupDescribeRequest = 0..=1,
    CreateAclsRequest = 1..=3,
    CreatePartitionsRequest = 0..=3,
    CreateTopicsRequest = 5..=7,
    DeleteAclsRequest = 1..=3,
    DeleteGroupsRequest = 0..=2,
    DeleteTopicsRequest = 1..=5,
    DescribeAclsRequest = 1..=3,
    DescribeClusterRequest = 2..=2,
    DescribeConfigsRequest = 3..=4,
    DescribeGroupsRequest = 0..=5,
    DescribeLogDirsRequest = 1..=4,
    DescribeQuorumRequest = 0..=1,
    DescribeUserScramCredentialsRequest = 0..=0,
    ElectLeadersRequest = 1..=2,
    FetchRequest = 4..=12,
    FindCoordinatorRequest = 4..=6,
    HeartbeatRequest = 0..=4,
    IncrementalAlterConfigsRequest = 0..=1,
    InitProducerIdRequest = 0..=4,
    JoinGroupRequest = 4..=7,
    LeaveGroupRequest = 0..=2,
    ListGroupsRequest = 0..=5,
    ListOffsetsRequest = 2..=7,
    ListPartitionReassignmentsRequest = 0..=0,
    MetadataRequest = 4..=12,
    OffsetCommitRequest = 2..=8,
    OffsetFetchRequest = 8..=8,
    ProduceRequest = 3..=11,
    SyncGroupRequest = 0..=4,
}

/// Text as the protocol's strings and names.
pub fn wire<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.to_owned()).into()
}

impl Contact {
    /// A secured connection on which no request has been made, and how long its login lasts.
    pub async fn dial(&self, address: &Address) -> Result<(Box<dyn Channel>, Option<Duration>)> {
        let dialed = match &self.detour {
            Some((advertised, instead)) if advertised == address => instead,
            _ => address,
        };
        let socket = TcpStream::connect((&*dialed.host, dialed.port)).await;
        let socket = socket.and_then(|socket| socket.set_nodelay(true).map(|()| socket));
        let socket = socket.map_err(|cause| unreachable(address, cause))?;
        let secured = introduce(socket, &address.host, &self.security).await;
        secured.map_err(|cause| match cause.kind() {
            ErrorKind::InvalidData => AdminError::Rejected {
                address: address.clone(),
                cause: cause.to_string(),
            },
            _ => unreachable(address, cause),
        })
    }
}

pub struct Connection {
    pub address: Address,
    channel: Box<dyn Channel>,
    client_id: StrBytes,
    /// The broker's versions of each request.
    offered: HashMap<i16, RangeInclusive<i16>>,
    /// Correlation ids count the requests.
    sent: i32,
    answered: i32,
    /// Halfway through a login that expires.
    retires_at: Option<Instant>,
}

impl Connection {
    pub async fn open(address: &Address, contact: &Contact) -> Result<Self> {
        let limit = contact.timeouts.connect;
        let opened = timeout(limit, Self::greet(address, contact)).await;
        opened.unwrap_or_else(|_| Err(unreachable(address, silence(limit))))
    }

    async fn greet(address: &Address, contact: &Contact) -> Result<Self> {
        let (channel, lifetime) = contact.dial(address).await?;
        let mut connection = Self {
            address: address.clone(),
            channel,
            client_id: wire(&contact.client_id),
            offered: HashMap::from([(ApiVersionsRequest::KEY, 0..=0)]),
            sent: 0,
            answered: 0,
            retires_at: lifetime.and_then(|it| Instant::now().checked_add(it / 2)),
        };
        let request = ApiVersionsRequest::default();
        let response = connection.call(&request, contact.timeouts.request).await?;
        let offered = response.api_keys.iter();
        connection.offered = offered
            .map(|api| (api.api_key, api.min_version..=api.max_version))
            .collect();
        Ok(connection)
    }

    /// Whether its login is too old for another request.
    pub fn is_retired(&self) -> bool {
        self.retires_at.is_some_and(|at| at <= Instant::now())
    }

    pub async fn call<R: Call>(&mut self, request: &R, limit: Duration) -> Result<R::Response> {
        self.send(request, limit).await?;
        self.receive::<R>(limit).await
    }

    pub async fn send<R: Call>(&mut self, request: &R, limit: Duration) -> Result<()> {
        let frame = self.encode(request)?;
        self.sent = self.sent.wrapping_add(1);
        let written = async {
            self.channel.write_all(&frame).await?;
            self.channel.flush().await
        };
        let written = within(limit, written).await;
        written.map_err(|cause| unreachable(&self.address, cause))
    }

    /// The response to the oldest unanswered request.
    pub async fn receive<R: Call>(&mut self, limit: Duration) -> Result<R::Response> {
        let version = self.version::<R>()?;
        let response = within(limit, self.read_frame()).await.and_then(|mut it| {
            ResponseHeader::decode(&mut it, R::Response::header_version(version))
                .and_then(|_| R::Response::decode(&mut it, version))
                .map_err(|cause| io::Error::other(format!("its answer is malformed: {cause}")))
        });
        response.map_err(|cause| unreachable(&self.address, cause))
    }

    fn version<R: Call>(&self) -> Result<i16> {
        let offered = self.offered.get(&R::KEY);
        let shared = offered.and_then(|offered| R::SPOKEN.rev().find(|it| offered.contains(it)));
        shared.ok_or_else(|| {
            let api = ApiKey::try_from(R::KEY).expect("every request has a key");
            AdminError::Unsupported(format!("{api:?}"))
        })
    }

    fn encode<R: Call>(&self, request: &R) -> Result<Vec<u8>> {
        let version = self.version::<R>()?;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.sent)
            .with_client_id(Some(self.client_id.clone()));
        let header_version = R::header_version(version);
        let frame = header.compute_size(header_version).and_then(|header_size| {
            let size = header_size + request.compute_size(version)?;
            let mut frame = Vec::with_capacity(size_of::<i32>() + size);
            frame.put_i32(size.try_into()?);
            header.encode(&mut frame, header_version)?;
            request.encode(&mut frame, version).map(|()| frame)
        });
        frame.map_err(|cause| AdminError::Invalid(format!("the request is too large: {cause}")))
    }

    /// A length is believed only if the expected correlation id follows it.
    async fn read_frame(&mut self) -> io::Result<Bytes> {
        let size = self.channel.read_u32().await?;
        if size.to_be_bytes().starts_with(&TLS_ALERT) && self.answered == 0 {
            return Err(io::Error::other(
                "it speaks TLS, so security.protocol must be SSL or SASL_SSL",
            ));
        }
        if self.channel.read_i32().await? != self.answered {
            return Err(io::Error::other("it does not speak the Kafka protocol"));
        }
        let mut frame = BytesMut::from(&self.answered.to_be_bytes()[..]);
        while let missing @ 1.. = (size as usize).saturating_sub(frame.len()) {
            frame.reserve(missing.min(READ_SIZE_MAX));
            let mut room = (&mut frame).limit(missing);
            if self.channel.read_buf(&mut room).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        self.answered = self.answered.wrapping_add(1);
        Ok(frame.freeze())
    }
}

async fn within<T>(limit: Duration, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    (timeout(limit, step).await).unwrap_or_else(|_| Err(silence(limit)))
}

fn silence(limit: Duration) -> io::Error {
    io::Error::other(format!("no answer within {}", units::duration(limit)))
}

fn unreachable(address: &Address, cause: io::Error) -> AdminError {
    let cause = match cause.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            "it closed the connection; does security.protocol match its listener?".to_owned()
        }
        _ => cause.to_string(),
    };
    let address = address.clone();
    AdminError::Unreachable { address, cause }
}
