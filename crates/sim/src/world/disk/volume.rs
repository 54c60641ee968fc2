//! The file system's operations, with Linux's errors.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::content::{Content, Fate};
use super::tree::{Inode, Node, Tree, absolute};
use super::{Crash, Loss};
use crate::world::Chance;

/// Files are held in memory, holes included.
const FILE_BYTES_MAX: u64 = 1 << 31;

pub(super) struct Fuse {
    pub operation: u64,
    pub crash: Crash,
    pub struck: watch::Sender<Option<Loss>>,
}

pub(super) struct Volume {
    pub tree: Tree,
    pub chance: Chance,
    /// Counts crashes. Handles from before the last one are inert.
    pub generation: u64,
    pub operations: u64,
    pub fuse: Option<Fuse>,
    pub failing_sync: Option<watch::Sender<Option<Loss>>>,
    pub free_bytes: Option<usize>,
    /// How many files and directories there may be.
    pub inodes_max: Option<usize>,
    /// The ids of the locked files.
    pub locks: BTreeSet<u64>,
    /// Whether the next power cut keeps nothing that was unsynced.
    pub loses_all_next: bool,
    /// What faults have undone since it was last asked for.
    pub lost: Loss,
    /// Whether an operation of the present process has failed.
    pub has_refused: bool,
    files_created: u64,
}

impl Volume {
    pub fn new(chance: Chance) -> Self {
        Self {
            tree: Tree::new(),
            chance,
            generation: 0,
            operations: 0,
            fuse: None,
            failing_sync: None,
            free_bytes: None,
            inodes_max: None,
            locks: BTreeSet::new(),
            loses_all_next: false,
            lost: Loss::default(),
            has_refused: false,
            files_created: 0,
        }
    }

    pub fn crash(&mut self, crash: Crash) -> Loss {
        self.generation += 1;
        self.locks.clear();
        self.fuse = None;
        self.has_refused = false;
        if crash == Crash::Kill {
            return Loss::default();
        }

        // With many files, separate draws alone would never spare all of them, or none.
        let (all, nothing) = ([Fate::All], [Fate::Nothing]);
        let fates: &[Fate] = if std::mem::take(&mut self.loses_all_next) {
            &nothing
        } else {
            (self.chance).pick::<&[Fate]>(&[&all, &nothing, &Fate::EACH, &Fate::EACH])
        };
        let before = self.all_files();
        let fate = self.chance.pick(fates);
        let mut paths = self.tree.lose_cache(fate, &mut self.chance);
        for (path, inode) in self.all_files() {
            let fate = self.chance.pick(fates);
            if inode.lock().lose_cache(fate, &mut self.chance) {
                paths.insert(path);
            }
        }
        for (path, inode) in before {
            if !(self.tree.file(&path)).is_ok_and(|found| Arc::ptr_eq(&found, &inode)) {
                paths.insert(path);
            }
        }
        self.lost.paths.extend(paths.iter().cloned());
        Loss { paths }
    }

    /// Whether a crash is striking the operation in progress.
    pub fn is_struck(&self) -> bool {
        (self.fuse.as_ref()).is_some_and(|fuse| fuse.operation == self.operations)
    }

    /// How many of an operation's steps come before any crash.
    fn steps_done(&mut self, steps: usize) -> usize {
        if self.is_struck() && self.chance.one_in(2) {
            return self.chance.within(0..=steps);
        }
        steps
    }

    fn all_files(&self) -> Vec<(PathBuf, Inode)> {
        self.tree.files(Path::new("/"))
    }

    pub fn inodes(&self) -> usize {
        self.tree.walk(Path::new("/")).map_or(0, |all| all.len())
    }

    fn require_space(&self) -> io::Result<()> {
        if self.free_bytes == Some(0) || self.inodes_max.is_some_and(|max| self.inodes() >= max) {
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    fn account(&mut self, old_size: usize, new_size: usize) {
        if let Some(free) = &mut self.free_bytes {
            *free = free.saturating_add(old_size).saturating_sub(new_size);
        }
    }

    pub fn open_or_create(&mut self, path: &Path) -> io::Result<Inode> {
        if self.tree.find(path)?.1.is_some() {
            return self.tree.file(path);
        }
        self.require_space()?;
        self.files_created += 1;
        let inode = Arc::new(Mutex::new(Content::new(self.files_created)));
        self.tree
            .change([(path, Some(Node::File(inode.clone())))])?;
        Ok(inode)
    }

    pub fn create_directory(&mut self, path: &Path) -> io::Result<()> {
        if self.tree.find(path)?.1.is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.require_space()?;
        let directory = self.tree.new_directory();
        self.tree.change([(path, Some(directory))])
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let node = self.tree.find(from)?.1.ok_or(ErrorKind::NotFound)?;
        let replaced = self.tree.find(to)?.1;
        if absolute(from) == absolute(to) {
            return Ok(());
        }
        if absolute(to).starts_with(absolute(from)) {
            return Err(ErrorKind::InvalidInput.into());
        }
        match (&node, replaced) {
            (_, None) => {}
            (Node::File(_), Some(Node::File(old))) => self.account(old.lock().size(), 0),
            (Node::File(_), Some(_)) => return Err(ErrorKind::IsADirectory.into()),
            (Node::Directory(_), Some(_)) => {
                if !self.tree.entries(to)?.is_empty() {
                    return Err(ErrorKind::DirectoryNotEmpty.into());
                }
            }
        }
        self.tree.change([(from, None), (to, Some(node))])
    }

    pub fn remove_file(&mut self, path: &Path) -> io::Result<()> {
        let size = self.tree.file(path)?.lock().size();
        self.account(size, 0);
        self.tree.change([(path, None)])
    }

    /// Takes one step for each name, so a crash can leave any part of the directory.
    pub fn remove_directory(&mut self, path: &Path) -> io::Result<()> {
        let mut doomed = self.tree.walk(path)?;
        let steps = self.steps_done(doomed.len() + 1);
        let is_whole = steps > doomed.len();
        doomed.truncate(steps);
        for (path, node) in doomed {
            match node {
                Node::File(_) => self.remove_file(&path)?,
                Node::Directory(_) => self.tree.change([(&*path, None)])?,
            }
        }
        if is_whole {
            self.tree.change([(path, None)])?;
        }
        Ok(())
    }

    pub fn write(&mut self, inode: &Inode, position: u64, bytes: &[u8]) -> io::Result<()> {
        check_size(position.saturating_add(bytes.len() as u64))?;
        let mut content = inode.lock();
        let (position, old_size) = (position as usize, content.size());
        let end_max = old_size.saturating_add(self.free_bytes.unwrap_or(usize::MAX));
        let length = (self.steps_done(bytes.len())).min(end_max.saturating_sub(position));
        content.write(position, &bytes[..length]);
        self.account(old_size, content.size());
        if length < bytes.len() {
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    pub fn resize(&mut self, inode: &Inode, size: u64) -> io::Result<()> {
        check_size(size)?;
        let mut content = inode.lock();
        self.account(content.size(), size as usize);
        content.resize(size as usize);
        Ok(())
    }

    pub fn sync_file(&mut self, inode: &Inode) -> io::Result<()> {
        if self.failing_sync.is_some() {
            let mut named = self.all_files();
            named.retain(|(_, found)| Arc::ptr_eq(found, inode));
            self.fail_sync_if_armed(&named)?;
        }
        inode.lock().sync();
        Ok(())
    }

    pub fn sync_all(&mut self) -> io::Result<()> {
        let files = self.all_files();
        self.fail_sync_if_armed(&files)?;
        files.iter().for_each(|(_, inode)| inode.lock().sync());
        self.tree.sync_all();
        Ok(())
    }

    fn fail_sync_if_armed(&mut self, files: &[(PathBuf, Inode)]) -> io::Result<()> {
        let Some(struck) = self.failing_sync.take() else {
            return Ok(());
        };
        let mut loss = Loss::default();
        for (path, inode) in files {
            if inode.lock().lose_cache(Fate::Nothing, &mut self.chance) {
                loss.paths.insert(path.clone());
            }
        }
        self.lost.paths.extend(loss.paths.iter().cloned());
        struck.send_replace(Some(loss));
        Err(io::Error::other("input/output error"))
    }
}

fn check_size(size: u64) -> io::Result<()> {
    if size > FILE_BYTES_MAX {
        return Err(ErrorKind::FileTooLarge.into());
    }
    Ok(())
}
