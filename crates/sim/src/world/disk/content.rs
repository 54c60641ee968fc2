//! A file's bytes, as the page cache has them and as the platter does.

use crate::world::Chance;

const SECTOR_BYTES: usize = 512;

/// What a power cut keeps of unsynced changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    All,
    Nothing,
    Prefix,
    Torn,
}

impl Fate {
    pub const EACH: [Self; 4] = [Self::All, Self::Nothing, Self::Prefix, Self::Torn];
}

/// Tells a checker cheaply whether it must look at a file again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileStatus {
    /// Follows the file through renames, and is never reused on its disk.
    pub id: u64,
    pub size: u64,
    /// Counts changes other than appends. While this and `id` stay the same, so does
    /// every byte already read.
    pub rewrites: u64,
    pub is_synced: bool,
}

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, to: &mut Vec<u8>) {
        match self {
            Self::Write(position, bytes) => {
                to.resize(to.len().max(*position), 0);
                let (over, beyond) = bytes.split_at(bytes.len().min(to.len() - position));
                to[*position..][..over.len()].copy_from_slice(over);
                to.extend_from_slice(beyond);
            }
            Self::Resize(size) => to.resize(*size, 0),
        }
    }
}

#[derive(Default)]
pub(super) struct Content {
    id: u64,
    rewrites: u64,
    cached: Vec<u8>,
    durable: Vec<u8>,
    /// What turns `durable` into `cached`.
    unsynced: Vec<Change>,
}

impl Content {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            ..Self::default()
        }
    }

    pub fn status(&self) -> FileStatus {
        FileStatus {
            id: self.id,
            size: self.cached.len() as u64,
            rewrites: self.rewrites,
            is_synced: self.unsynced.is_empty(),
        }
    }

    pub fn size(&self) -> usize {
        self.cached.len()
    }

    pub fn read(&self, position: u64, length: usize) -> Vec<u8> {
        let rest = self.cached.get(position as usize..).unwrap_or_default();
        rest[..length.min(rest.len())].to_vec()
    }

    pub fn write(&mut self, position: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.change(position, Change::Write(position, bytes.to_vec()));
        }
    }

    pub fn resize(&mut self, size: usize) {
        if size != self.size() {
            self.change(size, Change::Resize(size));
        }
    }

    fn change(&mut self, position: usize, change: Change) {
        self.rewrites += u64::from(position < self.size());
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            change.apply(&mut self.durable);
        }
    }

    /// Changes cache and platter alike, without syncing anything.
    pub fn damage(&mut self, damage: impl Fn(&mut Vec<u8>)) {
        self.rewrites += 1;
        damage(&mut self.cached);
        damage(&mut self.durable);
        if !self.unsynced.is_empty() {
            let whole = Change::Write(0, self.cached.clone());
            self.unsynced = vec![whole, Change::Resize(self.size())];
        }
    }

    /// Drops the cache, and says whether the file now reads differently.
    pub fn lose_cache(&mut self, fate: Fate, chance: &mut Chance) -> bool {
        if self.unsynced.is_empty() {
            return false;
        }
        match fate {
            Fate::All => {}
            Fate::Nothing => self.unsynced.clear(),
            Fate::Prefix => {
                let count = chance.within(1..=self.unsynced.len());
                self.unsynced.truncate(count);
                if let Some(Change::Write(_, bytes)) = self.unsynced.last_mut() {
                    bytes.truncate(chance.within(1..=bytes.len()));
                }
            }
            Fate::Torn => {
                self.unsynced.clear();
                self.tear(chance);
            }
        }
        self.sync();

        let is_changed = self.cached != self.durable;
        if is_changed {
            self.cached.clone_from(&self.durable);
            self.rewrites += 1;
        }
        is_changed
    }

    /// Bytes that no unsynced write changed are safe, even in a sector that is torn.
    fn tear(&mut self, chance: &mut Chance) {
        let size = chance.pick(&[self.durable.len(), self.cached.len(), self.cached.len()]);
        self.durable.resize(size, 0);
        let sectors = self.durable.chunks_mut(SECTOR_BYTES);
        for (old, new) in sectors.zip(self.cached.chunks(SECTOR_BYTES)) {
            if old == new || chance.one_in(3) {
                continue;
            }
            let is_zeroed = chance.one_in(3);
            for (old, new) in old.iter_mut().zip(new).filter(|(old, new)| **old != **new) {
                *old = if is_zeroed { 0 } else { *new };
            }
        }
    }
}
