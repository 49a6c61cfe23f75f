//! Encodes a Fetch response around slices of pages, which the protocol crate would copy.

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::{EpochEndOffset, LeaderIdAndEpoch, NodeEndpoint};
use kafka_protocol::protocol::Encodable;

use super::offer::{Advice, Offer};
use super::session::{Session, TopicKey};
use crate::api::dispatch::Call;
use crate::api::leader_hints::LeaderHints;
use crate::model::{ErrorCode, LeaderEpoch, NodeId, Offset};
use crate::net::Message;
use crate::producer::Aborted;
use crate::record::write_unsigned_varint;
use crate::replication::CLEANING_BOUND_TAG;
use crate::storage::Bound;

const FIRST_WITH_START_OFFSET: i16 = 5;
const FIRST_WITH_SESSIONS: i16 = 7;
const FIRST_WITH_READ_REPLICA: i16 = 11;
const FIRST_FLEXIBLE: i16 = 12;
const FIRST_WITH_LEADER_HINTS: i16 = 16;

/// The most bytes that a partition takes besides its records.
const PARTITION_SIZE: usize = 64;

const DIVERGING_EPOCH_TAG: i32 = 0;
const CURRENT_LEADER_TAG: i32 = 1;
const NODE_ENDPOINTS_TAG: i32 = 0;

struct Encoder {
    message: Message,
    version: i16,
}

pub fn encode(
    call: &Call,
    session: &mut Session,
    mut offers: Vec<Offer>,
    throttle_time: i32,
) -> Message {
    offers.retain(|offer| session.tell(offer));
    let same_topic = |first: &Offer, second: &Offer| {
        session.entry(first.key).topic == session.entry(second.key).topic
    };
    let runs: Vec<_> = offers
        .chunk_by(same_topic)
        .map(|run| (session.entry(run[0].key).topic.clone(), run.len()))
        .collect();

    let message = call.begin_response::<FetchResponse>((offers.len() + 1) * PARTITION_SIZE);
    let mut encoder = Encoder {
        message,
        version: call.context.version,
    };
    let error_code = 0;
    encoder.fields().put_i32(throttle_time);
    if encoder.version >= FIRST_WITH_SESSIONS {
        encoder.fields().put_i16(error_code);
        encoder.fields().put_i32(session.id);
    }
    encoder.length(Some(runs.len()));
    let mut offers = offers.into_iter();
    let mut hints = LeaderHints::new(&call.context);
    let read_committed = session.reader.bound == Bound::Stable;
    for (topic, count) in runs {
        encoder.topic(&topic);
        encoder.length(Some(count));
        for offer in offers.by_ref().take(count) {
            // Kafka's list of aborted transactions is null unless it was asked for or looked up.
            let lists_aborted =
                !session.is_placed(offer.key) || (read_committed && offer.bounds.is_ok());
            session.doubt(&offer);
            let index = session.entry(offer.key).index;
            let leader = match offer.bounds {
                Err(ErrorCode::NotLeaderOrFollower | ErrorCode::FencedLeaderEpoch)
                    if encoder.version >= FIRST_WITH_LEADER_HINTS =>
                {
                    hints.leader_of(topic.as_ref(), index)
                }
                _ => None,
            };
            encoder.partition(index, offer, lists_aborted, leader);
        }
        encoder.no_tags();
    }
    encoder.endpoints(hints);
    encoder.message
}

impl Encoder {
    fn fields(&mut self) -> &mut BytesMut {
        &mut self.message.fields
    }

    fn topic(&mut self, topic: &TopicKey) {
        match topic {
            TopicKey::Id(id) => self.fields().put_slice(id.as_bytes()),
            TopicKey::Name(name) => {
                if self.version >= FIRST_FLEXIBLE {
                    self.length(Some(name.len()));
                } else {
                    self.fields().put_i16(name.len() as i16);
                }
                self.fields().put_slice(name.as_bytes());
            }
        }
    }

    fn partition(
        &mut self,
        index: i32,
        offer: Offer,
        lists_aborted: bool,
        leader: Option<(NodeId, LeaderEpoch)>,
    ) {
        let (bounds, records) = (offer.bounds.ok(), offer.records);
        self.fields().put_i32(index);
        self.fields()
            .put_i16(offer.bounds.err().map_or(0, |code| code.code()));
        self.offset(bounds.map(|bounds| bounds.high_watermark));
        self.offset(bounds.map(|bounds| bounds.last_stable));
        if self.version >= FIRST_WITH_START_OFFSET {
            self.offset(bounds.map(|bounds| bounds.start));
        }
        self.aborted(lists_aborted.then_some(&records.aborted));
        if self.version >= FIRST_WITH_READ_REPLICA {
            self.fields().put_i32(NodeId::to_wire(match offer.advice {
                Some(Advice::ReadFrom(replica)) => Some(replica),
                _ => None,
            }));
        }
        self.length(Some(records.size));
        for slice in records.slices {
            self.message.put_slice(slice);
        }
        if self.version >= FIRST_FLEXIBLE {
            self.partition_tags(offer.advice, leader, bounds.and_then(|it| it.cleaning));
        }
    }

    fn offset(&mut self, offset: Option<Offset>) {
        self.fields().put_i64(Offset::to_wire(offset));
    }

    fn aborted(&mut self, transactions: Option<&[Aborted]>) {
        self.length(transactions.map(<[_]>::len));
        for transaction in transactions.unwrap_or_default() {
            self.fields().put_i64(transaction.producer.0);
            self.fields().put_i64(transaction.first_offset.0);
            self.no_tags();
        }
    }

    /// A partition has at most one: only a follower that has not diverged needs the bound.
    fn partition_tags(
        &mut self,
        advice: Option<Advice>,
        leader: Option<(NodeId, LeaderEpoch)>,
        cleaning_bound: Option<Offset>,
    ) {
        if let Some(Advice::Diverged((epoch, end))) = advice {
            let end = EpochEndOffset::default()
                .with_epoch(epoch.0)
                .with_end_offset(end.0);
            self.only_tag(DIVERGING_EPOCH_TAG, &self.encoded(&end));
        } else if let Some((id, epoch)) = leader {
            let leader = LeaderIdAndEpoch::default()
                .with_leader_id(id.0.into())
                .with_leader_epoch(epoch.0);
            self.only_tag(CURRENT_LEADER_TAG, &self.encoded(&leader));
        } else if let Some(bound) = cleaning_bound {
            self.only_tag(CLEANING_BOUND_TAG, &bound.0.to_be_bytes());
        } else {
            self.no_tags();
        }
    }

    /// The tags that end the response.
    fn endpoints(&mut self, hints: LeaderHints) {
        let leaders = hints.leaders();
        if leaders.len() == 0 {
            return self.no_tags();
        }
        let mut array = BytesMut::new();
        write_unsigned_varint(&mut array, leaders.len() as u64 + 1);
        for leader in leaders {
            let endpoint = NodeEndpoint::default()
                .with_node_id(leader.id)
                .with_host(leader.host)
                .with_port(leader.port)
                .with_rack(leader.rack);
            array.put(self.encoded(&endpoint));
        }
        self.only_tag(NODE_ENDPOINTS_TAG, &array);
    }

    fn encoded(&self, value: &impl Encodable) -> BytesMut {
        let mut bytes = BytesMut::new();
        let encoded = value.encode(&mut bytes, self.version);
        encoded.expect("the version has the field");
        bytes
    }

    /// The length of an array or of bytes. `None` is null.
    fn length(&mut self, length: Option<usize>) {
        if self.version < FIRST_FLEXIBLE {
            self.fields()
                .put_i32(length.map_or(-1, |length| length as i32));
        } else {
            write_unsigned_varint(self.fields(), length.map_or(0, |length| length as u64 + 1));
        }
    }

    fn only_tag(&mut self, tag: i32, value: &[u8]) {
        let count = 1;
        for number in [count, tag as u64, value.len() as u64] {
            write_unsigned_varint(self.fields(), number);
        }
        self.fields().put_slice(value);
    }

    fn no_tags(&mut self) {
        if self.version >= FIRST_FLEXIBLE {
            self.fields().put_u8(0);
        }
    }
}
