//! The cluster's ACLs, and the ways to find some of them without looking at the rest.
//!
//! A copy takes constant time, and a change or a search time logarithmic in their number.

use std::cmp::Ordering;
use std::sync::Arc;

use equivalent::{Comparable, Equivalent};
use imbl::OrdSet;

use super::entry::WILDCARD;
use super::{Acl, PatternType, Resource, ResourceType};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls {
    by_pattern: OrdSet<Acl>,
    by_principal: OrdSet<(Arc<str>, Acl)>,
}

/// The resources that an ACL is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern<'a>(pub ResourceType, pub PatternType, pub &'a str);

impl Acl {
    pub fn resources(&self) -> Pattern<'_> {
        Pattern(self.kind, self.pattern, &self.name)
    }
}

impl Acls {
    pub fn insert(&mut self, acl: &Acl) {
        self.by_pattern.insert(acl.clone());
        self.by_principal
            .insert((acl.principal.clone(), acl.clone()));
    }

    pub fn remove(&mut self, acl: &Acl) {
        self.by_pattern.remove(acl);
        self.by_principal
            .remove(&(acl.principal.clone(), acl.clone()));
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        self.by_pattern.contains(acl)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.by_pattern.iter()
    }

    pub(super) fn on(&self, pattern: Pattern) -> impl Iterator<Item = &Acl> {
        equal_range(&self.by_pattern, move |acl| pattern.cmp(&acl.resources()))
    }

    pub(super) fn on_for(&self, pattern: Pattern, principal: &str) -> impl Iterator<Item = &Acl> {
        equal_range(&self.by_pattern, move |acl| {
            (pattern, principal).cmp(&(acl.resources(), &acl.principal))
        })
    }

    pub(super) fn of(&self, principal: &str, kind: ResourceType) -> impl Iterator<Item = &Acl> {
        let entries = equal_range(&self.by_principal, move |(_, acl)| {
            (principal, kind).cmp(&(&acl.principal, acl.kind))
        });
        entries.map(|(_, acl)| acl)
    }

    /// The patterns that have ACLs and that take in `resource`.
    pub(super) fn covering<'a>(
        &'a self,
        Resource { kind, name }: Resource<'a>,
    ) -> impl Iterator<Item = Pattern<'a>> {
        let names = [name, WILDCARD].into_iter();
        let literals = names
            .take(if name == WILDCARD { 1 } else { 2 })
            .map(move |name| Pattern(kind, PatternType::Literal, name))
            .filter(|&pattern| self.at_or_before(pattern) == Some(pattern));
        let longest = self.longest_prefix(kind, name);
        let prefixes = std::iter::successors(longest, move |prefix| {
            let (last, _) = prefix.char_indices().next_back()?;
            self.longest_prefix(kind, &prefix[..last])
        });
        literals.chain(prefixes.map(move |name| Pattern(kind, PatternType::Prefixed, name)))
    }

    /// The longest start of `name` that prefixed ACLs name.
    fn longest_prefix<'a>(&self, kind: ResourceType, mut name: &'a str) -> Option<&'a str> {
        loop {
            let Pattern(_, _, nearest) = self
                .at_or_before(Pattern(kind, PatternType::Prefixed, name))
                .filter(|found| (found.0, found.1) == (kind, PatternType::Prefixed))?;
            // A prefix of `name` that is longer than what the two share would lie between them.
            let pairs = name.bytes().zip(nearest.bytes());
            let shared = pairs.take_while(|(ours, theirs)| ours == theirs).count();
            name = &name[..name.floor_char_boundary(shared)];
            if name == nearest {
                return Some(name);
            }
        }
    }

    fn at_or_before(&self, pattern: Pattern) -> Option<Pattern<'_>> {
        let after = Probe(|acl: &Acl| pattern.cmp(&acl.resources()).then(Ordering::Greater));
        self.by_pattern.get_prev(&after).map(Acl::resources)
    }
}

/// The items that `compare` finds equal to what it seeks, which must be neighbours.
fn equal_range<T: Ord>(
    set: &OrdSet<T>,
    compare: impl Fn(&T) -> Ordering + Copy,
) -> impl Iterator<Item = &T> {
    let before = Probe(move |item: &T| compare(item).then(Ordering::Less));
    set.range(before..)
        .take_while(move |item| compare(item).is_eq())
}

/// A place in a set, known by how it compares with each item. It saves building a key.
struct Probe<F>(F);

impl<T, F: Fn(&T) -> Ordering> Equivalent<T> for Probe<F> {
    fn equivalent(&self, item: &T) -> bool {
        self.0(item).is_eq()
    }
}

impl<T, F: Fn(&T) -> Ordering> Comparable<T> for Probe<F> {
    fn compare(&self, item: &T) -> Ordering {
        self.0(item)
    }
}
