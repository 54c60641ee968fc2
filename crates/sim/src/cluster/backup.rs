//! An operator's copy of a controller's disk, and putting it back.

use std::path::PathBuf;

use highwater_protocol::NodeId;

use super::Cluster;
use crate::check::DATA_DIRECTORY;

/// The files of the cluster's only controller, as they once were.
pub struct Backup {
    controller: NodeId,
    files: Vec<(PathBuf, Vec<u8>)>,
}

impl Cluster {
    pub fn back_up_controller(&self) -> Backup {
        let [controller] = self.controllers()[..] else {
            panic!("the other controllers would outvote a restored one");
        };
        let disk = self.machine(controller).disk();
        let files = disk.files(DATA_DIRECTORY).into_iter();
        let files = files.filter_map(|(path, _)| Some((path.clone(), disk.read_from(path, 0)?)));
        Backup {
            controller,
            files: files.collect(),
        }
    }

    /// Kills the controller, puts the copy in place of its files, and starts it.
    pub fn restore_controller(&self, backup: &Backup) {
        self.wipe(backup.controller);
        let disk = self.machine(backup.controller).disk().mount();
        for (path, content) in &backup.files {
            let directory = path.parent().expect("a file is in a directory");
            disk.ensure_directory(directory)
                .and_then(|()| disk.replace(path, content))
                .expect("the disk is sound");
        }
        self.checker().forget_metadata();
        self.start(backup.controller);
    }
}
