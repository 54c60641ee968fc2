//! Names, and which changes to them are durable.
//!
//! A change is atomic, and reaches the platter only after all earlier changes to the same
//! names. Nothing else about their order is promised.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::content::{Content, Fate};
use crate::world::Chance;

const ROOT: usize = 0;
const NAME_BYTES_MAX: usize = 255;

pub(super) type Inode = Arc<Mutex<Content>>;

#[derive(Clone)]
pub(super) enum Node {
    File(Inode),
    Directory(usize),
}

/// A directory and a name in it.
pub(super) type Slot = (usize, String);

#[derive(Default)]
struct Directory {
    cached: BTreeMap<String, Node>,
    durable: BTreeMap<String, Node>,
}

struct Edit {
    slot: Slot,
    path: PathBuf,
    node: Option<Node>,
}

impl Edit {
    fn apply(&self, names: &mut BTreeMap<String, Node>) {
        match &self.node {
            Some(node) => names.insert(self.slot.1.clone(), node.clone()),
            None => names.remove(&self.slot.1),
        };
    }
}

pub(super) struct Tree {
    directories: Vec<Directory>,
    unsynced: Vec<Vec<Edit>>,
}

/// The path from the root, which is also the working directory.
pub(super) fn absolute(path: &Path) -> PathBuf {
    let mut absolute = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => absolute.push(name),
            Component::ParentDir => drop(absolute.pop()),
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    absolute
}

impl Tree {
    pub fn new() -> Self {
        Self {
            directories: vec![Directory::default()],
            unsynced: Vec::new(),
        }
    }

    /// Finds where a name is or would go, and what has it. The root's name is empty.
    pub fn find(&self, path: &Path) -> io::Result<(Slot, Option<Node>)> {
        if path.as_os_str().is_empty() {
            return Err(ErrorKind::NotFound.into());
        }
        let mut found = ((ROOT, String::new()), Some(Node::Directory(ROOT)));
        for name in absolute(path).iter().skip(1) {
            let directory = as_directory(found.1)?;
            if name.len() > NAME_BYTES_MAX {
                return Err(ErrorKind::InvalidFilename.into());
            }
            let name = name.to_string_lossy().into_owned();
            let node = self.directories[directory].cached.get(&name).cloned();
            found = ((directory, name), node);
        }
        Ok(found)
    }

    pub fn file(&self, path: &Path) -> io::Result<Inode> {
        match self.find(path)?.1.ok_or(ErrorKind::NotFound)? {
            Node::File(inode) => Ok(inode),
            Node::Directory(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub fn entries(&self, path: &Path) -> io::Result<&BTreeMap<String, Node>> {
        Ok(&self.directories[as_directory(self.find(path)?.1)?].cached)
    }

    /// All that is under a directory, with each directory after its content.
    pub fn walk(&self, path: &Path) -> io::Result<Vec<(PathBuf, Node)>> {
        let mut found = Vec::new();
        for (name, node) in self.entries(path)? {
            let path = path.join(name);
            if let Node::Directory(_) = node {
                found.extend(self.walk(&path)?);
            }
            found.push((path, node.clone()));
        }
        Ok(found)
    }

    pub fn files(&self, path: &Path) -> Vec<(PathBuf, Inode)> {
        let nodes = self.walk(path).unwrap_or_default().into_iter();
        let files = nodes.filter_map(|(path, node)| match node {
            Node::File(inode) => Some((path, inode)),
            Node::Directory(_) => None,
        });
        files.collect()
    }

    pub fn new_directory(&mut self) -> Node {
        self.directories.push(Directory::default());
        Node::Directory(self.directories.len() - 1)
    }

    /// Points each path at a node or at nothing, as one change.
    pub fn change<const N: usize>(&mut self, names: [(&Path, Option<Node>); N]) -> io::Result<()> {
        let mut edits = Vec::new();
        for (path, node) in names {
            let (slot, path) = (self.find(path)?.0, absolute(path));
            if slot.1.is_empty() {
                return Err(ErrorKind::ResourceBusy.into());
            }
            edits.push(Edit { slot, path, node });
        }
        for edit in &edits {
            edit.apply(&mut self.directories[edit.slot.0].cached);
        }
        self.unsynced.push(edits);
        Ok(())
    }

    pub fn sync_directory(&mut self, directory: usize) {
        // A rename between directories takes along the earlier changes to its other name.
        let mut needed = BTreeSet::new();
        let mut chosen = Vec::new();
        for edits in std::mem::take(&mut self.unsynced).into_iter().rev() {
            let is_due = |edit: &Edit| edit.slot.0 == directory || needed.contains(&edit.slot);
            if edits.iter().any(is_due) {
                needed.extend(edits.iter().map(|edit| edit.slot.clone()));
                chosen.push(edits);
            } else {
                self.unsynced.push(edits);
            }
        }
        self.unsynced.reverse();
        chosen.iter().rev().for_each(|edits| self.persist(edits));
    }

    pub fn sync_all(&mut self) {
        for edits in std::mem::take(&mut self.unsynced) {
            self.persist(&edits);
        }
    }

    fn persist(&mut self, edits: &[Edit]) {
        for edit in edits {
            edit.apply(&mut self.directories[edit.slot.0].durable);
        }
    }

    /// Drops the cache, and returns the paths of the changes that were undone.
    pub fn lose_cache(&mut self, fate: Fate, chance: &mut Chance) -> BTreeSet<PathBuf> {
        let changes = std::mem::take(&mut self.unsynced);
        let prefix = chance.within(0..=changes.len());
        let mut undone = BTreeSet::new();
        let mut paths = BTreeSet::new();
        for (index, edits) in changes.into_iter().enumerate() {
            let is_kept = match fate {
                Fate::All => true,
                Fate::Nothing => false,
                Fate::Prefix => index < prefix,
                Fate::Torn => chance.one_in(2),
            };
            if is_kept && !edits.iter().any(|edit| undone.contains(&edit.slot)) {
                self.persist(&edits);
                continue;
            }
            for edit in edits {
                undone.insert(edit.slot);
                paths.insert(edit.path);
            }
        }
        for directory in &mut self.directories {
            directory.cached.clone_from(&directory.durable);
        }
        paths
    }
}

fn as_directory(node: Option<Node>) -> io::Result<usize> {
    match node.ok_or(ErrorKind::NotFound)? {
        Node::Directory(directory) => Ok(directory),
        Node::File(_) => Err(ErrorKind::NotADirectory.into()),
    }
}
