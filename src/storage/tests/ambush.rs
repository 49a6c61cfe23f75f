//! Picks the moments at which the property test crashes, so that no kind of step is spared.
//!
//! A kind of step is a kind of change to a kind of file, in recovery or afterwards. The kinds are
//! not listed but met, so a new file or a new way to change one is crashed at without being added.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use crate::runtime::Change;
use crate::storage::layout;

/// A run crashes at its first step of one kind in this many.
const RARITY: u64 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    Recovery,
    Service,
}

pub type Kind = (Phase, Change, String);

/// It draws no random number, so a run with a target is the same as without until it springs.
#[derive(Default)]
pub struct Ambush {
    pub seed: u64,
    /// A kind to crash at besides those that the seed picks.
    pub target: Option<Kind>,
    /// The kinds at which the run could have crashed.
    pub met: RefCell<BTreeSet<Kind>>,
    /// Those that were in flight when it did.
    pub struck: RefCell<BTreeSet<Kind>>,
}

impl Ambush {
    /// Whether to crash now that these changes have started.
    pub fn springs(&self, phase: Phase, changes: Vec<(Change, PathBuf)>) -> bool {
        let kind_of = |(change, path): (Change, PathBuf)| (phase, change, kind_of_file(&path));
        let kinds = Vec::from_iter(changes.into_iter().map(kind_of));
        let mut springs = false;
        for kind in &kinds {
            if !self.met.borrow().contains(kind) {
                self.met.borrow_mut().insert(kind.clone());
                let draw = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.seed, kind));
                springs |= draw.is_multiple_of(RARITY) || self.target.as_ref() == Some(kind);
            }
        }
        if springs {
            self.struck.borrow_mut().extend(kinds);
        }
        springs
    }

    pub fn has_struck_target(&self) -> bool {
        (self.target.as_ref()).is_some_and(|target| self.struck.borrow().contains(target))
    }
}

/// What a path in a log dir below the root is, without the numbers that tell it from its like.
fn kind_of_file(path: &Path) -> String {
    let names = Vec::from_iter(path.to_str().unwrap().split('/').skip(2));
    match names[..] {
        [] => "log dir".to_owned(),
        ["corelog"] => "own folder".to_owned(),
        ["corelog", "trash", ..] => "trash".to_owned(),
        ["corelog", name] if layout::is_staging_name(name) => "staging folder".to_owned(),
        ["corelog", _, _] => "staged file".to_owned(),
        [_] => "partition folder".to_owned(),
        [.., name] => name.replace(|letter: char| letter.is_ascii_digit(), ""),
    }
}
