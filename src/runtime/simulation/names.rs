//! A simulated file system's folders, with all that a power loss could undo.
//!
//! Making, renaming and removing are each one atomic move of a node. A move is durable once
//! a folder that it touches is synced, and otherwise independent of every other move.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

use fastrand::Rng;

use super::contents::{Contents, random_loss};

const ROOT: u64 = 0;

pub type SharedContents = Rc<RefCell<Contents>>;

/// A file, or with no contents a folder.
#[derive(Clone)]
pub struct Node {
    pub id: u64,
    pub contents: Option<SharedContents>,
}

/// A folder's id and a name in it.
type Place = (u64, String);

#[derive(Clone, Default)]
struct Tree {
    nodes: BTreeMap<Place, Node>,
    places: BTreeMap<u64, Place>,
}

struct Move {
    serial: u64,
    node: Node,
    from: Option<u64>,
    to: Option<Place>,
    synced: bool,
}

#[derive(Default)]
pub struct Names {
    visible: Tree,
    durable: Tree,
    /// What leads from `durable` to `visible`. The first is unsynced.
    moves: Vec<Move>,
}

impl Tree {
    /// Whatever had the new name loses it.
    fn apply(&mut self, Move { node, to, .. }: &Move) {
        if let Some(from) = self.places.remove(&node.id) {
            self.nodes.remove(&from);
        }
        if let Some(to) = to {
            self.places.insert(node.id, to.clone());
            if let Some(replaced) = self.nodes.insert(to.clone(), node.clone()) {
                self.places.remove(&replaced.id);
            }
        }
    }
}

impl Node {
    pub fn file(self) -> io::Result<SharedContents> {
        self.contents.ok_or(ErrorKind::IsADirectory.into())
    }

    pub fn folder(self) -> io::Result<u64> {
        let is_folder = self.contents.is_none();
        is_folder
            .then_some(self.id)
            .ok_or(ErrorKind::NotADirectory.into())
    }
}

impl Names {
    pub fn find(&self, path: &Path) -> io::Result<Node> {
        if path.parent().is_none() {
            let (id, contents) = (ROOT, None);
            return Ok(Node { id, contents });
        }
        let node = self.visible.nodes.get(&self.place(path)?);
        node.cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn place(&self, path: &Path) -> io::Result<Place> {
        let (parent, name) = (path.parent().zip(path.file_name())).expect("a path below the root");
        Ok((self.find(parent)?.folder()?, name.display().to_string()))
    }

    /// The node at `path`, which is made with these contents if there is none.
    pub fn find_or_make(
        &mut self,
        path: &Path,
        contents: Option<SharedContents>,
        serial: u64,
    ) -> io::Result<Node> {
        self.find(path).or_else(|_| {
            let node = Node {
                id: serial,
                contents,
            };
            self.relocate(node.clone(), Some(path), serial)?;
            Ok(node)
        })
    }

    /// Gives a node the name `to`, or takes its name away.
    pub fn relocate(&mut self, node: Node, to: Option<&Path>, serial: u64) -> io::Result<()> {
        let emptied = to.map_or(Some(node.clone()), |to| self.find(to).ok());
        if emptied.is_some_and(|node| !self.list(node.id).is_empty()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        let change = Move {
            serial,
            from: self.visible.places.get(&node.id).map(|place| place.0),
            to: to.map(|to| self.place(to)).transpose()?,
            node,
            synced: false,
        };
        self.visible.apply(&change);
        self.moves.push(change);
        Ok(())
    }

    pub fn list(&self, folder: u64) -> Vec<String> {
        let places = (folder, String::new())..(folder + 1, String::new());
        let entries = self.visible.nodes.range(places);
        entries.map(|((_, name), _)| name.clone()).collect()
    }

    /// Every file that has a name.
    pub fn files(&self) -> impl Iterator<Item = &SharedContents> {
        let nodes = self.visible.nodes.values();
        nodes.filter_map(|node| node.contents.as_ref())
    }

    /// Makes the moves up to `serial` durable, if they touch a folder that `is_synced`.
    pub fn sync(&mut self, serial: u64, is_synced: impl Fn(u64) -> bool) {
        for change in self
            .moves
            .iter_mut()
            .filter(|change| change.serial <= serial)
        {
            let to = change.to.as_ref().map(|place| place.0);
            change.synced |= [change.from, to].into_iter().flatten().any(&is_synced);
        }
        let synced = self.moves.iter().take_while(|change| change.synced).count();
        for change in self.moves.drain(..synced) {
            self.durable.apply(&change);
        }
    }

    pub fn lose_power(&mut self, random: &mut Rng) {
        let loss = random_loss(random);
        for change in self.moves.drain(..) {
            if change.synced || random.f32() >= loss {
                self.durable.apply(&change);
            }
        }
        self.visible = self.durable.clone();
        self.files()
            .for_each(|file| file.borrow_mut().lose_power(random));
    }
}
