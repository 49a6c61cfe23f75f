//! Without an authorizer, the requests for ACLs say so. MirrorMaker depends on the code.

use crate::Peer;
use crate::fixture::acls::*;

cases! {
    CreateAcls {
        creating_is_disabled: ..,
    }
    DescribeAcls {
        describing_is_disabled: ..,
    }
    DeleteAcls {
        deleting_is_disabled: ..,
    }
}

fn creating_is_disabled(peer: &mut Peer) {
    peer.ask(&create_acls([allow(Operation::Read, Kind::Topic, "a")]));
}

fn describing_is_disabled(peer: &mut Peer) {
    peer.ask(&describe_acls(any_acl()));
}

fn deleting_is_disabled(peer: &mut Peer) {
    peer.ask(&delete_acls([any_acl()]));
}
