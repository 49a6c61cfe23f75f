//! InitProducerId for idempotent producers.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::InitProducerIdRequest;

use crate::Peer;
use crate::fixture::{eventually, text};

cases! {
    InitProducerId {
        each_call_gets_a_new_id_at_epoch_zero: ..,
        an_earlier_identity_is_replaced_and_half_of_one_refused: 3..,
    }
}

/// Kafka asks for a retry while it fetches a block of ids.
const COORDINATOR_LOAD_IN_PROGRESS: i16 = ResponseError::CoordinatorLoadInProgress.code();

fn idempotent() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None)
}

#[track_caller]
fn ask_patiently(peer: &mut Peer, request: &InitProducerIdRequest) {
    let answer = eventually("there are producer ids", || {
        Some(peer.call(request)).filter(|it| it.error_code != COORDINATOR_LOAD_IN_PROGRESS)
    });
    peer.note(&answer);
}

fn each_call_gets_a_new_id_at_epoch_zero(peer: &mut Peer) {
    for timeout in [60_000, -5, i32::MAX] {
        ask_patiently(peer, &idempotent().with_transaction_timeout_ms(timeout));
    }
    peer.ask(&idempotent().with_transactional_id(Some(text(""))));
}

fn an_earlier_identity_is_replaced_and_half_of_one_refused(peer: &mut Peer) {
    for (id, epoch) in [(5, 3), (5, -1), (-1, 3), (-2, -2)] {
        let request = idempotent().with_producer_id(id.into());
        ask_patiently(peer, &request.with_producer_epoch(epoch));
    }
}
