//! Encodes a Fetch response around slices of pages, which the protocol crate would copy.

use bytes::{BufMut, BytesMut};
use kafka_protocol::messages::FetchResponse;

use super::session::{Session, TopicKey};
use super::watch::Offer;
use crate::api::dispatch::Call;
use crate::model::Offset;
use crate::net::Message;

const FIRST_WITH_START_OFFSET: i16 = 5;
const FIRST_WITH_SESSIONS: i16 = 7;
const FIRST_WITH_READ_REPLICA: i16 = 11;
const FIRST_FLEXIBLE: i16 = 12;

/// The most bytes that a partition takes besides its records.
const PARTITION_SIZE: usize = 64;

const DIVERGING_EPOCH_TAG: u8 = 0;
const DIVERGING_EPOCH_SIZE: u8 = 13;

struct Encoder {
    message: Message,
    version: i16,
}

pub fn encode(
    call: &Call,
    session: &mut Session,
    mut offers: Vec<Offer>,
    read_committed: bool,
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
    for (topic, count) in runs {
        encoder.topic(&topic);
        encoder.length(Some(count));
        for offer in offers.by_ref().take(count) {
            // Kafka's list of aborted transactions is null unless it was asked for or looked up.
            let lists_aborted =
                !session.is_placed(offer.key) || (read_committed && offer.bounds.is_ok());
            session.doubt(&offer);
            encoder.partition(session.entry(offer.key).index, offer, lists_aborted);
        }
        encoder.no_tags();
    }
    encoder.no_tags();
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

    fn partition(&mut self, index: i32, offer: Offer, lists_aborted: bool) {
        let bounds = offer.bounds.ok();
        let high_watermark = Offset::to_wire(bounds.map(|bounds| bounds.high_watermark));
        let (last_stable_offset, preferred_read_replica) = (high_watermark, -1);
        self.fields().put_i32(index);
        self.fields()
            .put_i16(offer.bounds.err().map_or(0, |code| code.code()));
        self.fields().put_i64(high_watermark);
        self.fields().put_i64(last_stable_offset);
        if self.version >= FIRST_WITH_START_OFFSET {
            self.fields()
                .put_i64(Offset::to_wire(bounds.map(|bounds| bounds.start)));
        }
        self.length(lists_aborted.then_some(0));
        if self.version >= FIRST_WITH_READ_REPLICA {
            self.fields().put_i32(preferred_read_replica);
        }
        self.length(Some(offer.records.size));
        offer
            .records
            .slices
            .into_iter()
            .for_each(|slice| self.message.put_slice(slice));

        if let Some((epoch, end)) = offer.diverged {
            let tag_count = 1;
            self.fields()
                .put_slice(&[tag_count, DIVERGING_EPOCH_TAG, DIVERGING_EPOCH_SIZE]);
            self.fields().put_i32(epoch.0);
            self.fields().put_i64(end.0);
        }
        // After a diverging epoch these are its own tags, which end the partition too.
        self.no_tags();
    }

    /// The length of an array or of bytes. `None` is null.
    fn length(&mut self, length: Option<usize>) {
        if self.version < FIRST_FLEXIBLE {
            return self
                .fields()
                .put_i32(length.map_or(-1, |length| length as i32));
        }
        let mut rest = length.map_or(0, |length| length + 1);
        while rest >= 0x80 {
            self.fields().put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.fields().put_u8(rest as u8);
    }

    fn no_tags(&mut self) {
        if self.version >= FIRST_FLEXIBLE {
            self.fields().put_u8(0);
        }
    }
}
