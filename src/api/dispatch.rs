//! From a frame to its handler, and from the handler's response to a frame.
//!
//! # Limits
//! A request decodes to at most [`Shard::fields_max`] fields, whatever its arrays claim, and is
//! charged for them until it is answered.

use std::ops::{Range, RangeInclusive};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::{APIS, Client, Context, Gate, Rights};
use crate::metrics::{Stage, Timeline};
use crate::net::{Frame, Message};
use crate::runtime::{self, Charge};
use crate::shard::{FIELD_SIZE, Shard};

/// About what a handler's future takes.
const CALL_SIZE: usize = 1 << 10;

/// By when a group has taken over what a request brought, and is charged for it instead.
const HANDOVER_TIME: Duration = Duration::from_millis(100);

const PREFETCH_MAX: usize = 32 << 10;

/// The longest string in a Fetch, whose topic names are looked up once for each partition.
const REPEATED_NAME_MAX: usize = 1024;

/// A request that gets one response, after all before it on its connection have theirs.
pub trait Handler: Request + 'static {
    const VERSIONS: RangeInclusive<i16>;

    /// The future is dropped if the client leaves. What must finish goes in [`Shard::call`].
    fn handle(self, gate: Gate<'_>) -> impl Future<Output = Self::Response>;
}

/// A row of the table of requests.
pub struct Api {
    pub key: i16,
    /// As advertised.
    pub versions: RangeInclusive<i16>,
    pub start: fn(Call) -> Answering,
}

pub const fn handled<H: Handler>() -> Api {
    Api {
        key: H::KEY,
        versions: <H as Handler>::VERSIONS,
        start: |call| answer::<H>(call).boxed_local(),
    }
}

async fn answer<H: Handler>(mut call: Call) -> Result<Answer, Closing> {
    let (request, rights): (H, _) = call.decode()?;
    // These wait for the other members of their group.
    let waits = matches!(call.key, ApiKey::JoinGroup | ApiKey::SyncGroup);
    let response = {
        let mut handling = pin!(request.handle(Gate::new(&call.context, rights)));
        let mut early = None;
        if waits {
            early = runtime::until(runtime::now() + HANDOVER_TIME, &mut handling).await;
            call.memory.release();
        }
        match early {
            Some(response) => response,
            None => handling.await,
        }
    };
    call.timeline
        .end(if waits { Stage::Wait } else { Stage::Handle });
    if waits {
        // A whole group is answered at once.
        runtime::yield_now().await;
    }
    call.respond(&response)
}

pub type Answering = LocalBoxFuture<'static, Result<Answer, Closing>>;

pub struct Answer {
    pub key: ApiKey,
    /// `None` for a request that is not answered.
    pub message: Option<Message>,
    pub timeline: Timeline,
}

/// Why a connection is closed.
#[derive(Debug, thiserror::Error)]
pub enum Closing {
    #[error("a request is too short to have a header")]
    NoHeader,
    #[error("version {version} of request {key} is not supported")]
    Unsupported { key: i16, version: i16 },
    #[error("a {0:?} request is malformed, or has too many or too long fields: {1:?}")]
    Malformed(ApiKey, String),
    #[error("a {0:?} response cannot be encoded: {1:?}")]
    Unencodable(ApiKey, String),
    #[error("a produce with acks=0 failed with {0}, and this is the only way to say so")]
    SilentFailure(crate::model::ErrorCode),
    #[error("it has stalled while holding memory that others need")]
    Stalled,
    #[error("it does not take its responses, and there is no memory left for them")]
    Deaf,
    #[error("it did not log in again within connections.max.reauth.ms")]
    Expired,
    #[error(transparent)]
    Login(#[from] crate::security::sasl::LoginError),
    #[error(transparent)]
    Socket(#[from] std::io::Error),
}

/// A request whose body is yet to be decoded.
pub struct Call {
    pub key: ApiKey,
    pub context: Context,
    pub timeline: Timeline,
    pub memory: Holdings,
    correlation_id: i32,
}

/// What a request is charged for, until it is answered.
pub struct Holdings {
    /// Its bytes are the body until that is decoded.
    frame: Frame,
    pub decoded: Charge,
}

impl Holdings {
    /// Returns the request's memory to the budgets. Nothing decoded from it may be kept.
    pub fn release(&mut self) {
        self.frame.release();
        self.decoded.set(0);
    }
}

pub fn start(
    mut frame: Frame,
    shard: &Rc<Shard>,
    client: &Rc<Client>,
) -> Result<Answering, Closing> {
    let mut prefix = frame.bytes.get(..4).ok_or(Closing::NoHeader)?;
    let (number, version) = (prefix.get_i16(), prefix.get_i16());
    // ApiVersions is answered at any version, since that is how a client learns ours.
    let serves = |api: &&Api| {
        api.key == number
            && (api.versions.contains(&version) || number == ApiKey::ApiVersions as i16)
    };
    let served = APIS.iter().find(serves).zip(ApiKey::try_from(number).ok());
    let (api, key) = served.ok_or(Closing::Unsupported {
        key: number,
        version,
    })?;

    // Decoding hops from field to field, and would wait for each one's cache line in turn.
    runtime::prefetch(&frame.bytes[..frame.bytes.len().min(PREFETCH_MAX)]);
    let mut timeline = Timeline::start(frame.arrived);
    timeline.end(Stage::Read);
    let mut rationed = Rationed {
        bytes: &mut frame.bytes,
        fields: shard.fields_max(),
        field_size_max: usize::MAX,
    };
    let header: RequestHeader = rationed.decode(key, key.request_header_version(version))?;
    let client_id = client.remember_id(header.client_id);
    let context = Context {
        shard: shard.clone(),
        version,
        client_id,
        client: client.clone(),
    };
    Ok((api.start)(Call {
        key,
        context,
        timeline,
        memory: Holdings {
            frame,
            decoded: shard.budgets.decoded.charge(CALL_SIZE),
        },
        correlation_id: header.correlation_id,
    }))
}

impl Call {
    /// The size of the body, until that is decoded.
    pub fn size(&self) -> usize {
        self.memory.frame.bytes.len()
    }

    /// The request comes only together with what its client may do.
    pub fn decode<R: Decodable>(&mut self) -> Result<(R, Rights), Closing> {
        let field_size_max = match self.key {
            ApiKey::Fetch => REPEATED_NAME_MAX,
            _ => usize::MAX,
        };
        let fields = self.context.shard.fields_max();
        let mut rationed = Rationed {
            bytes: &mut std::mem::take(&mut self.memory.frame.bytes),
            fields,
            field_size_max,
        };
        let request = rationed.decode(self.key, self.context.version)?;
        (self.memory.decoded).add((fields - rationed.fields) * FIELD_SIZE);
        Ok((request, Rights::of(&self.context)))
    }

    /// A response with its header written, and room for `capacity` bytes more.
    pub fn begin_response<R: HeaderVersion>(&self, capacity: usize) -> Message {
        let mut message = Message::with_capacity(5 + capacity);
        message.fields.put_i32(self.correlation_id);
        if R::header_version(self.context.version) > 0 {
            message.fields.put_u8(0);
        }
        message
    }

    pub fn respond<R: Encodable + HeaderVersion>(self, response: &R) -> Result<Answer, Closing> {
        let mut message = self.begin_response::<R>(120);
        let encoded = response.encode(&mut message.fields, self.context.version);
        encoded.map_err(|error| Closing::Unencodable(self.key, error.to_string()))?;
        Ok(self.finish(Some(message)))
    }

    pub fn finish(self, message: Option<Message>) -> Answer {
        Answer {
            key: self.key,
            message,
            timeline: self.timeline,
        }
    }
}

/// Bytes that seem to end once too many fields have been read. The decoder refuses an array
/// that is longer than what remains, so this bounds its allocations too.
struct Rationed<'a> {
    bytes: &'a mut Bytes,
    fields: usize,
    field_size_max: usize,
}

impl Rationed<'_> {
    fn decode<R: Decodable>(&mut self, key: ApiKey, version: i16) -> Result<R, Closing> {
        R::decode(self, version).map_err(|error| Closing::Malformed(key, error.to_string()))
    }
}

impl Buf for Rationed<'_> {
    fn remaining(&self) -> usize {
        self.bytes.len().min(self.fields)
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.fields = self.fields.saturating_sub(1);
        self.bytes.advance(count);
    }
}

impl ByteBuf for Rationed<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        if size > self.field_size_max {
            return Err(NotEnoughBytesError);
        }
        self.bytes.try_get_bytes(size)
    }
}
