//! Creating, describing and deleting ACLs, on brokers that have an authorizer.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;

use crate::Peer;
use crate::fixture::acls::Operation::{All, Read, Write};
use crate::fixture::acls::*;
use crate::fixture::{Batch, text};
use crate::peer::Difference;

cases! {
    on Secured;
    CreateAcls {
        each_acl_is_created_or_refused_by_itself: ..,
        a_number_that_only_a_filter_may_have_is_refused: ..,
    }
    DescribeAcls {
        each_field_of_a_filter_narrows_the_list: ..,
    }
    DeleteAcls {
        each_filter_lists_what_it_matched: ..,
    }
    Fetch {
        a_host_may_be_a_range: 12..=12,
    }
}

/// ACLs of one principal that no client has, and a filter for them all.
fn sample(peer: &mut Peer) -> DeleteAclsFilter {
    let (orders, start) = (peer.name("orders"), peer.name("ord"));
    let principal = format!("User:{}", peer.name("alice"));
    let acls = [
        allow(Read, Kind::Topic, &orders),
        allow(Write, Kind::Topic, &orders).with_permission_type(DENY),
        allow(All, Kind::Topic, &orders).with_resource_pattern_type(PREFIXED),
        allow(Read, Kind::Topic, &start).with_resource_pattern_type(PREFIXED),
        allow(Read, Kind::Topic, &start).with_host(text("10.0.0.1")),
        allow(Read, Kind::Topic, "*"),
        allow(Read, Kind::Group, &orders),
        allow(Write, Kind::Cluster, ""),
    ];
    peer.grant(&acls.map(|acl| acl.with_principal(text(&principal))));
    for list in ["resources", "acls", "matching_acls"] {
        peer.unordered(list);
    }
    any_acl().with_principal_filter(Some(text(&principal)))
}

fn each_acl_is_created_or_refused_by_itself(peer: &mut Peer) {
    let good = || allow(Read, Kind::Topic, &peer.name("orders"));
    let request = create_acls([
        good(),
        good(),
        good().with_resource_name(text("")),
        good().with_resource_type(Kind::Cluster as i8),
        good().with_principal(text("alice")),
        good().with_principal(text("Group:admins")),
        good().with_host(text("")),
        good().with_host(text("example.com")),
        good().with_host(text("10.0.0.0/8")),
        good().with_host(text("10.0.0.0/33")),
        good().with_host(text("2001:db8::/32")),
        good().with_host(text("a/b")),
    ]);
    peer.ask(&request);
    peer.ask(&request);
    peer.ask(&create_acls([]));
}

fn a_number_that_only_a_filter_may_have_is_refused(peer: &mut Peer) {
    let good = allow(Read, Kind::Topic, &peer.name("orders"));
    for change in [
        AclCreation::with_resource_type,
        AclCreation::with_resource_pattern_type,
        AclCreation::with_operation,
        AclCreation::with_permission_type,
    ] {
        let answer = peer.call(&create_acls([change(good.clone(), ANY)]));
        let difference = Difference {
            documented_as: "CreateAcls with a filter's `ANY`",
            kafka: -1,
            corelog: 42,
        };
        peer.differs(answer.results[0].error_code, difference);
    }
}

fn each_field_of_a_filter_narrows_the_list(peer: &mut Peer) {
    let all = sample(peer);
    let orders = all
        .clone()
        .with_resource_name_filter(Some(text(&peer.name("orders"))));
    for pattern in [ANY, MATCH, LITERAL, PREFIXED] {
        for filter in [&all, &orders] {
            peer.ask(&describe_acls(
                filter.clone().with_pattern_type_filter(pattern),
            ));
        }
    }
    for filter in [
        orders.with_principal_filter(None),
        all.clone().with_resource_name_filter(Some(text("*"))),
        all.clone().with_resource_name_filter(Some(text(""))),
        all.clone().with_resource_type_filter(Kind::Group as i8),
        all.clone().with_host_filter(Some(text("*"))),
        all.clone().with_host_filter(Some(text("10.0.0.1"))),
        all.clone().with_operation(All as i8),
        all.clone().with_operation(Read as i8),
        all.with_permission_type(DENY),
    ] {
        peer.ask(&describe_acls(filter));
    }
}

fn each_filter_lists_what_it_matched(peer: &mut Peer) {
    let all = sample(peer);
    let orders = all
        .clone()
        .with_resource_name_filter(Some(text(&peer.name("orders"))));
    let request = delete_acls([
        orders.clone().with_pattern_type_filter(LITERAL),
        orders.with_pattern_type_filter(MATCH),
        all.clone().with_host_filter(Some(text("10.9.9.9"))),
    ]);
    peer.ask(&request);
    peer.ask(&request);
    peer.ask(&delete_acls([all]));
}

fn a_host_may_be_a_range(peer: &mut Peer) {
    let topic = peer.topic("orders", 1, &[]);
    peer.append(&topic, 0, Batch::of(["a"]));
    let mut guest = Guest::arrive().connect(peer.address());
    for range in ["127.0.0.0/24", "::/0", "127.0.0.0/8"] {
        peer.grant(&[allow(Read, Kind::Topic, &topic.name).with_host(text(range))]);
        peer.note(&guest.fetch(&topic, 0, 0).error_code);
    }
}
