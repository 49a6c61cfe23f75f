use std::collections::BTreeSet;

use fastrand::Rng;

use super::Operation::*;
use super::*;
use crate::security::Principal;

const HOME: &str = "10.1.2.3";

fn alice_at(address: &str, is_open: bool) -> Subject {
    Subject::new(&Principal::user("alice"), address.parse().unwrap(), is_open)
}

fn alice() -> Subject {
    alice_at(HOME, false)
}

/// For alice on any host. A name that ends in `..` is a prefix.
fn allow(operation: Operation, topic: &str) -> Acl {
    let prefix = topic.strip_suffix("..");
    Acl {
        kind: ResourceType::Topic,
        pattern: prefix.map_or(PatternType::Literal, |_| PatternType::Prefixed),
        name: prefix.unwrap_or(topic).into(),
        principal: "User:alice".into(),
        host: "*".into(),
        operation,
        permission: Permission::Allow,
    }
}

fn deny(operation: Operation, topic: &str) -> Acl {
    Acl {
        permission: Permission::Deny,
        ..allow(operation, topic)
    }
}

fn set_of(list: &[Acl]) -> Acls {
    let mut acls = Acls::default();
    list.iter().for_each(|acl| acls.insert(acl));
    acls
}

/// What alice may do to the topic "orders".
fn allowed(list: &[Acl]) -> Vec<Operation> {
    let acls = set_of(list);
    let operations = Operation::VALUES.iter().copied();
    operations
        .filter(|&it| alice().may(it, Resource::topic("orders"), &acls))
        .collect()
}

#[test]
fn allowing_an_operation_allows_describing_but_denying_one_does_not_deny_it() {
    assert_eq!(allowed(&[allow(Write, "orders")]), [Write, Describe]);
    assert_eq!(
        allowed(&[allow(AlterConfigs, "*")]),
        [DescribeConfigs, AlterConfigs]
    );
    assert_eq!(allowed(&[allow(Create, "orders")]), [Create]);
    assert_eq!(
        allowed(&[allow(Read, "orders"), deny(Read, "orders")]),
        [Describe]
    );
}

#[test]
fn a_denial_wins_however_general_or_particular_it_is() {
    assert_eq!(allowed(&[allow(All, "orders"), deny(All, "o..")]), []);
    assert_eq!(allowed(&[allow(All, "*"), deny(All, "orders")]), []);
    assert_eq!(
        allowed(&[
            allow(Create, "o.."),
            deny(All, "orders2.."),
            deny(All, "order")
        ]),
        [Create]
    );
}

#[test]
fn only_a_resource_without_any_acl_is_opened_by_the_setting() {
    let alice = alice_at(HOME, true);
    let for_bob = Acl {
        principal: "User:bob".into(),
        ..allow(Read, "ord..")
    };
    let acls = set_of(&[for_bob]);
    assert!(alice.may(Write, Resource::topic("payments"), &acls));
    assert!(!alice.may(Write, Resource::topic("orders"), &acls));
    assert_eq!(allowed(&[]), []);
}

#[test]
fn a_host_is_an_address_or_a_range() {
    for (host, address, matches) in [
        (HOME, HOME, true),
        (HOME, "10.1.2.30", false),
        (HOME, "::ffff:10.1.2.3", true),
        ("10.1.2.0/24", "10.1.2.255", true),
        ("10.1.2.0/24", "10.1.3.0", false),
        ("0.0.0.0/0", HOME, true),
        ("0.0.0.0/0", "::1", false),
        ("0:0:0:0:0:0:0:1", "::1", true),
        ("2001:db8::/32", "2001:db8:1::1", true),
        ("::/0", "2001:db8::1", true),
        ("localhost", "127.0.0.1", false),
    ] {
        let acls = set_of(&[Acl {
            host: host.into(),
            ..allow(Read, "*")
        }]);
        let alice = alice_at(address, false);
        assert_eq!(
            alice.may(Read, Resource::topic("a"), &acls),
            matches,
            "{address} in {host}"
        );
    }
}

#[test]
fn writing_to_some_topic_needs_a_grant_that_denials_leave_something_of() {
    let may = |list: &[Acl]| alice().may_on_some(Write, ResourceType::Topic, &set_of(list));
    assert!(may(&[allow(Write, "a")]));
    assert!(may(&[
        allow(All, "a.."),
        deny(Write, "a"),
        deny(Write, "ab..")
    ]));
    assert!(may(&[allow(Write, "*"), deny(Write, "a..")]));
    assert!(!may(&[allow(Read, "a")]));
    assert!(!may(&[allow(Write, "a"), deny(Write, "a")]));
    assert!(!may(&[allow(Write, "ab.."), deny(All, "a..")]));
    assert!(!may(&[allow(Write, "a.."), deny(Write, "*")]));
}

#[test]
fn a_search_by_name_or_principal_passes_over_the_other_acls() {
    let list = (0..500).flat_map(|number| {
        let own = Acl {
            principal: format!("User:{number}").into(),
            ..allow(Read, "*")
        };
        [own, allow(Read, &format!("topic-{number}.."))]
    });
    let acls = set_of(&Vec::from_iter(list));
    let by_principal = Filter {
        principal: Some("User:7".into()),
        ..Filter::default()
    };
    assert_eq!(by_principal.candidates(&acls).count(), 1);
    let by_name = Filter {
        name: Some("topic-7".into()),
        ..Filter::default()
    };
    assert_eq!(by_name.candidates(&acls).count(), 1);
    assert_eq!(acls.covering(Resource::topic("topic-123")).count(), 4);
}

/// From few letters, so that names are often each other's prefixes. Two share their first byte.
fn any_name(rng: &mut Rng) -> String {
    let length = rng.usize(1..=3);
    (0..length)
        .map(|_| pick(rng, &['a', 'a', '*', 'é', 'ê']))
        .collect()
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn any_acl(rng: &mut Rng) -> Acl {
    Acl {
        kind: pick(rng, &[ResourceType::Topic, ResourceType::Group]),
        pattern: pick(rng, PatternType::VALUES),
        name: any_name(rng).into(),
        principal: pick(rng, &["User:alice", "User:alic", "User:*", "Group:alice"]).into(),
        host: pick(rng, &["*", "*", HOME, "10.9.9.9"]).into(),
        operation: pick(
            rng,
            &[All, Read, Write, Describe, AlterConfigs, DescribeConfigs],
        ),
        permission: pick(
            rng,
            &[Permission::Allow, Permission::Allow, Permission::Deny],
        ),
    }
}

fn any_filter(rng: &mut Rng) -> Filter {
    let acl = any_acl(rng);
    let pattern = pick(
        rng,
        &[PatternFilter::Covers, PatternFilter::Is(acl.pattern)],
    );
    Filter {
        kind: rng.bool().then_some(acl.kind),
        pattern: rng.bool().then_some(pattern),
        name: rng.bool().then(|| acl.name.to_string()),
        principal: rng.bool().then(|| acl.principal.to_string()),
        ..Filter::default()
    }
}

/// Kafka's rules, applied to every ACL in turn.
fn naive(list: &BTreeSet<Acl>, operation: Operation, resource: Resource, is_open: bool) -> bool {
    let covers = |acl: &&Acl| {
        acl.kind == resource.kind
            && match acl.pattern {
                PatternType::Literal => ["*", resource.name].contains(&&*acl.name),
                PatternType::Prefixed => resource.name.starts_with(&*acl.name),
            }
    };
    let covering: Vec<_> = list.iter().filter(covers).collect();
    let says = |permission, operations: &[Operation]| {
        covering.iter().any(|acl| {
            ["User:alice", "User:*"].contains(&&*acl.principal)
                && ["*", HOME].contains(&&*acl.host)
                && acl.permission == permission
                && ([All, operation].contains(&acl.operation)
                    || operations.contains(&acl.operation))
        })
    };
    let implying: &[_] = match operation {
        Describe => &[Read, Write, Delete, Alter],
        DescribeConfigs => &[AlterConfigs],
        _ => &[],
    };
    (covering.is_empty() && is_open)
        || (says(Permission::Allow, implying) && !says(Permission::Deny, &[]))
}

#[test]
fn decisions_and_searches_agree_with_a_model_that_reads_every_acl() {
    let subjects = [alice(), alice_at(HOME, true)];
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let (mut acls, mut list) = (Acls::default(), BTreeSet::new());
        let is_open = seed % 2 == 1;
        let alice = &subjects[usize::from(is_open)];
        for _ in 0..120 {
            if rng.u8(..4) == 0
                && let Some(acl) = rng.choice(&list).cloned()
            {
                acls.remove(&acl);
                list.remove::<Acl>(&acl);
            } else {
                let acl = any_acl(rng);
                acls.insert(&acl);
                list.insert(acl);
            }

            let (name, operation) = (any_name(rng), any_acl(rng).operation.max(Read));
            let resource = Resource::new(any_acl(rng).kind, &name);
            let expected = naive(&list, operation, resource, is_open);
            assert_eq!(
                alice.may(operation, resource, &acls),
                expected,
                "seed {seed}"
            );

            // If any name is allowed, one of an ACL is, or one that goes on with a new letter.
            let names = list.iter().map(|acl| &*acl.name).chain([""]);
            let mut names = names.flat_map(|name| [name.to_owned(), format!("{name}z")]);
            let expected = names.any(|name| naive(&list, Write, Resource::topic(&name), is_open));
            assert_eq!(
                alice.may_on_some(Write, ResourceType::Topic, &acls),
                expected,
                "seed {seed}"
            );

            let filter = any_filter(rng);
            let mut found =
                Vec::from_iter(filter.candidates(&acls).filter(|it| filter.matches(it)));
            found.sort();
            let expected = Vec::from_iter(list.iter().filter(|it| filter.matches(it)));
            assert_eq!(found, expected, "seed {seed}");
        }
    }
}
