//! Logs alone, on a disk that is watched.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use highwater_host::{Disk, DiskLock, Entry, File};
use highwater_protocol::batch::{BatchBuilder, Rules, ValidBatch};
use highwater_protocol::{DirectoryId, LeaderEpoch, NodeId, Offset, PartitionId, TopicId};
use highwater_sim::world::SimDisk;
use highwater_storage::{
    Log, LogDirectory, Opened, Read, ReplicaName, Span, Storage, StorageError,
};

const SEGMENT: &str = "/data/orders-0/00000000000000000000.log";
const MIB: usize = 1 << 20;

#[derive(Default)]
struct Reads {
    longest: AtomicUsize,
    total: AtomicUsize,
}

/// A disk whose `syncfs` does nothing, as under FUSE, and whose reads are measured.
struct Watched<T: ?Sized>(Arc<T>, Arc<Reads>);

impl Disk for Watched<dyn Disk> {
    fn sync_file_system(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(Watched(self.0.open(path)?, self.1.clone())))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(Watched(self.0.create(path)?, self.1.clone())))
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        self.0.create_directory(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        self.0.list(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.0.remove_file(path)
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        self.0.remove_directory(path)
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        self.0.sync_directory(path)
    }

    fn lock(&self, path: &Path) -> io::Result<DiskLock> {
        self.0.lock(path)
    }

    fn descriptor_limit(&self) -> usize {
        self.0.descriptor_limit()
    }
}

impl File for Watched<dyn File> {
    fn read_at(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        self.1.longest.fetch_max(length, Ordering::Relaxed);
        self.1.total.fetch_add(length, Ordering::Relaxed);
        self.0.read_at(position, length)
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_at(position, bytes)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}

fn lock(disk: &SimDisk) -> (LogDirectory, Arc<Reads>) {
    let reads = Arc::<Reads>::default();
    let watched = Watched::<dyn Disk>(disk.mount(), reads.clone());
    let storage = Storage::new(Arc::new(watched), 16, 0);
    let fresh_id = DirectoryId::from_random(1);
    let directory = LogDirectory::lock(&storage, Path::new("/data"), NodeId(1), fresh_id);
    (directory.unwrap(), reads)
}

/// A log with one batch for each of `sizes`, whose value is that long.
fn write_log(directory: &LogDirectory, index: i32, sizes: &[usize]) -> Log {
    let topic = TopicId::from_random(1);
    let (topic, id) = ("orders", PartitionId { topic, index });
    let mut log = directory.create(ReplicaName { topic, id }).unwrap();
    for &size in sizes {
        let mut builder = BatchBuilder::new(0);
        builder.push(None, Some(&vec![7; size]));
        let batch = ValidBatch::new(builder.finish(None), &Rules::default(), &mut 0).unwrap();
        log.append(batch, LeaderEpoch(0), log.end(), 0).unwrap();
    }
    log
}

/// The size of the batch at `offset`, if it can be read.
fn read(log: &Log, offset: i64) -> Option<usize> {
    let span = Span {
        from: Offset(offset),
        until: log.end(),
        bytes_max: 1,
        at_least_one: true,
    };
    let Read::Cold(read) = log.read(span) else {
        panic!("the batch is in memory")
    };
    Some(read.run().ok()??.size)
}

#[test]
fn a_flush_of_many_logs_does_not_rest_on_syncfs() {
    let disk = SimDisk::new(0);
    let (directory, _) = lock(&disk);
    let flush = |index| write_log(&directory, index, &[10]).plan_flush().unwrap();
    let flushes: Vec<_> = (0..100).map(flush).collect();
    directory.flush(&flushes).unwrap();
    disk.cut_power_losing_all();

    let replicas = lock(&disk).0.open().unwrap().replicas;
    let is_whole = |log: &Log| log.end() == Offset(1) && log.is_synced();
    let whole = replicas.iter().filter(|found| is_whole(&found.log));
    assert_eq!(whole.count(), 100);
}

#[test]
fn a_log_that_counts_as_synced_is_so_though_the_next_ones_flush_failed() {
    let disk = SimDisk::new(0);
    let (directory, _) = lock(&disk);
    let mut logs = [0, 1].map(|index| write_log(&directory, index, &[10]));
    let flushes = logs.each_mut().map(|log| log.plan_flush().unwrap());
    let obstacle = Path::new("/data/orders-1/log.state");
    disk.mount().create_directory(obstacle).unwrap();

    assert!(directory.flush(&flushes).is_err());
    assert_eq!(logs.each_ref().map(Log::is_synced), [true, false]);
    disk.cut_power_losing_all();
    assert!(disk.status("/data/orders-0/log.state").is_some());
}

/// It may have nothing to copy. If it then lost its end, it could give out the same offsets again.
#[test]
fn a_new_log_that_starts_over_at_its_leaders_start_outlasts_a_power_cut() {
    let (leaders_disk, disk) = (SimDisk::new(0), SimDisk::new(1));
    let (directory, _) = lock(&leaders_disk);
    let mut leader = write_log(&directory, 0, &[10]);
    leader.advance_start(Offset(1));
    leader.roll_if_expired().unwrap();
    directory.flush(&[leader.plan_flush().unwrap()]).unwrap();
    let expired = leader.detach_expired(leader.listed_start());
    expired.unwrap().remove().unwrap();

    let mut log = write_log(&lock(&disk).0, 0, &[]);
    log.restart(leader.start_state()).unwrap();
    assert_eq!(log.durable_end(), Offset(1));
    disk.cut_power_losing_all();
    let replicas = lock(&disk).0.open().unwrap().replicas;
    let ends = Vec::from_iter(replicas.iter().map(|found| found.log.end()));
    assert_eq!(ends, [Offset(1)]);
}

/// A disk with this many logs of one batch each, whose process was killed before any sync.
fn killed_with_logs(count: i32) -> SimDisk {
    let disk = SimDisk::new(0);
    let (directory, _) = lock(&disk);
    (0..count).for_each(|index| drop(write_log(&directory, index, &[10])));
    disk.kill();
    disk
}

/// Opens it on a disk whose `syncfs` works.
fn open_trusting(disk: &SimDisk) -> Result<Opened, StorageError> {
    let (storage, id) = (
        Storage::new(disk.mount(), 16, 0),
        DirectoryId::from_random(1),
    );
    LogDirectory::lock(&storage, Path::new("/data"), NodeId(1), id)?.open()
}

#[test]
fn a_start_after_a_kill_syncs_many_logs_at_once_only_where_syncfs_works() {
    let (trusted, doubted) = (killed_with_logs(100), killed_with_logs(100));
    let at_once = open_trusting(&trusted).unwrap().replicas;
    let singly = lock(&doubted).0.open().unwrap().replicas;
    assert!(trusted.operations() + 3 * 100 <= doubted.operations());
    // Only its own sync shows that a file has lost no write.
    assert!(at_once.iter().all(|it| it.log.durable_end() == Offset(0)));
    assert!(singly.iter().all(|it| it.log.durable_end() == Offset(1)));

    for disk in [trusted, doubted] {
        disk.cut_power_losing_all();
        let replicas = lock(&disk).0.open().unwrap().replicas;
        let whole = replicas.iter().filter(|found| found.log.end() == Offset(1));
        assert_eq!(whole.count(), 100);
    }
}

#[test]
fn a_cut_that_a_killed_process_left_unsynced_is_durable_after_the_next_start() {
    let disk = killed_with_logs(100);
    let killed = disk.mount();
    killed.sync_file_system(Path::new("/data")).unwrap();
    killed
        .open(Path::new(SEGMENT))
        .unwrap()
        .truncate(0)
        .unwrap();
    disk.kill();

    open_trusting(&disk).unwrap();
    disk.cut_power_losing_all();
    assert_eq!(disk.read_from(SEGMENT, 0), Some(Vec::new()));
}

#[test]
fn a_start_that_is_killed_does_not_forget_that_a_log_had_lost_its_state() {
    let (old_id, new_id) = (DirectoryId::from_random(1), DirectoryId::from_random(8));
    let lock_anew = |disk: &SimDisk| {
        let storage = Storage::new(disk.mount(), 16, 0);
        LogDirectory::lock(&storage, Path::new("/data"), NodeId(1), new_id).unwrap()
    };
    for operations in 1..60 {
        let disk = SimDisk::new(operations);
        let (directory, _) = lock(&disk);
        let flush = write_log(&directory, 0, &[10]).plan_flush().unwrap();
        directory.flush(&[flush]).unwrap();
        disk.kill();
        disk.flip_bit("/data/orders-0/log.state", 100).unwrap();

        let killed = lock_anew(&disk);
        assert_eq!(killed.id(), old_id);
        disk.kill_after(operations);
        let _ = killed.open();
        disk.kill();
        let directory = lock_anew(&disk);
        directory.open().unwrap();
        assert_eq!(directory.id(), new_id, "killed in operation {operations}");
    }
}

#[test]
fn a_start_fails_if_the_sync_of_its_many_logs_does() {
    let disk = killed_with_logs(100);
    disk.fail_next_sync();
    assert!(open_trusting(&disk).is_err_and(|error| error.is_failed_sync()));
}

#[test]
fn no_log_counts_as_flushed_after_the_failed_sync_of_others() {
    let disk = SimDisk::new(0);
    let storage = Storage::new(disk.mount(), 16, 0);
    let id = DirectoryId::from_random(1);
    let directory = LogDirectory::lock(&storage, Path::new("/data"), NodeId(1), id).unwrap();
    let mut logs = Vec::from_iter((0..100).map(|index| write_log(&directory, index, &[10])));
    let flushes = Vec::from_iter(logs.iter_mut().map(|log| log.plan_flush().unwrap()));

    disk.fail_next_sync();
    for some in [&flushes[1..], &flushes[..1]] {
        assert!(directory.flush(some).is_err_and(|it| it.is_failed_sync()));
    }
    assert_eq!(logs[0].durable_end(), Offset(0));
    let for_producer = logs[0].plan_data_sync().run();
    assert!(for_producer.is_err_and(|it| it.is_failed_sync()));
}

#[test]
fn a_damaged_length_does_not_decide_how_much_memory_a_read_takes() {
    // The length is bytes 8 to 11. Its bit 23 stands for 8 MiB, and bit 22 for 4 MiB.
    for (bits, total_max) in [(&[9 * 8 + 7][..], MIB), (&[9 * 8 + 7, 9 * 8 + 6], 64 * MIB)] {
        let disk = SimDisk::new(0);
        let (directory, reads) = lock(&disk);
        let log = write_log(&directory, 0, &[10, 13 * MIB, 10, 10]);
        for &bit in bits {
            disk.flip_bit(SEGMENT, bit).unwrap();
        }

        assert_eq!(read(&log, 0), None);
        assert!(reads.longest.load(Ordering::Relaxed) <= MIB);
        assert!(reads.total.load(Ordering::Relaxed) <= total_max);
    }
}

#[test]
fn a_long_batch_is_served_though_the_next_one_is_damaged() {
    let disk = SimDisk::new(0);
    let log = write_log(&lock(&disk).0, 0, &[3 * MIB, 10]);
    let size = read(&log, 0).unwrap();
    disk.flip_bit(SEGMENT, size as u64 * 8).unwrap();
    assert_eq!((read(&log, 0), read(&log, 1)), (Some(size), None));
}
