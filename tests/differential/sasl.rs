//! SCRAM users, and SASL's requests on a listener that has no SASL.

use kafka_protocol::messages::DescribeUserScramCredentialsResponse;

use crate::Peer;
use crate::fixture::sasl::*;
use crate::fixture::{text, wait_until};
use crate::peer::Difference;

cases! {
    SaslHandshake {
        a_login_is_illegal_on_a_plaintext_listener: ..,
    }
    SaslAuthenticate {
        a_login_is_illegal_on_a_plaintext_listener: ..,
    }
    AlterUserScramCredentials {
        credentials_are_stored_replaced_and_removed: ..,
        each_users_flaw_fails_that_user_alone: ..,
        a_credential_that_no_login_could_use_is_refused: ..,
    }
    DescribeUserScramCredentials {
        credentials_are_stored_replaced_and_removed: ..,
    }
}

fn a_login_is_illegal_on_a_plaintext_listener(peer: &mut Peer) {
    peer.ask(&handshake(PLAIN));
    peer.ask(&authenticate("\0alice\0secret"));
    assert!(peer.is_usable());
}

/// Kafka answers a change before it describes it.
fn wait_for_credentials(peer: &mut Peer, user: &str, count: usize) {
    wait_until("the change is described", || {
        peer.call(&describe_users(&[user])).results[0]
            .credential_infos
            .len()
            == count
    });
}

fn credentials_are_stored_replaced_and_removed(peer: &mut Peer) {
    peer.unordered("results");
    peer.unordered("credential_infos");
    let [alice, bob] = ["alice", "bob"].map(|user| peer.name(user));
    for upsertion in [
        upsertion(SCRAM_256, &alice, "first"),
        upsertion(SCRAM_256, &alice, "second").with_iterations(16_384),
        upsertion(SCRAM_512, &alice, "third"),
    ] {
        peer.ask(&alter_users(vec![], vec![upsertion]));
    }
    wait_for_credentials(peer, &alice, 2);
    peer.ask(&describe_users(&[&alice, &bob]));
    peer.ask(&describe_users(&[&alice, &bob, &alice]));
    for everyone in [describe_users(&[]), describe_users(&[]).with_users(None)] {
        let mut answer: DescribeUserScramCredentialsResponse = peer.call(&everyone);
        answer
            .results
            .retain(|result| result.user.as_str() == alice);
        peer.note(&answer);
    }
    for (mechanism, left) in [(SCRAM_256, 1), (SCRAM_256, 1), (SCRAM_512, 0)] {
        peer.ask(&alter_users(vec![deletion(mechanism, &alice)], vec![]));
        wait_for_credentials(peer, &alice, left);
        peer.ask(&describe_users(&[&alice]));
    }
}

fn each_users_flaw_fails_that_user_alone(peer: &mut Peer) {
    peer.unordered("results");
    let fine = |stem| upsertion(SCRAM_256, &peer.name(stem), "secret");
    let upsertions = vec![
        fine("fine"),
        fine("few").with_iterations(4095),
        fine("default").with_iterations(-1),
        fine("many").with_iterations(16_385),
        fine("mechanism").with_mechanism(3),
        fine("nameless").with_name(text("")),
        fine("twice"),
        fine("twice").with_mechanism(2),
    ];
    let deletions = vec![deletion(SCRAM_256, &peer.name("missing"))];
    peer.ask(&alter_users(deletions, upsertions));
    peer.ask(&alter_users(vec![], vec![]));
}

fn a_credential_that_no_login_could_use_is_refused(peer: &mut Peer) {
    let huge = upsertion(SCRAM_256, &peer.name("salty"), "secret").with_salt(vec![1; 1025].into());
    let code = peer.call(&alter_users(vec![], vec![huge])).results[0].error_code;
    let difference = Difference {
        documented_as: "A SCRAM user's name or salt of more than 1,024 bytes",
        kafka: 0,
        corelog: 93,
    };
    peer.differs(code, difference);
}
