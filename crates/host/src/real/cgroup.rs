//! The memory limit that a container or a systemd unit puts on this process.

use std::fs;
use std::path::Path;

/// `None` outside Linux, and where nothing sets a limit.
pub(super) fn memory_limit() -> Option<u64> {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    lowest_limit(&membership, Path::new("/sys/fs/cgroup"))
}

/// A group is bound by the limits of all its ancestors. A container may be told its group's whole
/// path while it has that group mounted as the root, where the walk upwards ends.
fn lowest_limit(membership: &str, mount: &Path) -> Option<u64> {
    let mut files = Vec::new();
    for line in membership.lines() {
        let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
            continue;
        };
        let (root, names) = match controllers {
            "" => (mount.to_owned(), &["memory.max", "memory.high"][..]),
            "memory" => (mount.join("memory"), &["memory.limit_in_bytes"][..]),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            files.extend(names.iter().map(|name| root.join(group).join(name)));
        }
    }

    // Version 2 writes `max` for no limit, and version 1 a number just below 2^63.
    let limits = files.iter().filter_map(|file| {
        let written = fs::read_to_string(file).ok()?;
        written.trim().parse::<u64>().ok()
    });
    limits.filter(|&bytes| bytes < 1 << 62).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(membership: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mount = tempfile::tempdir().unwrap();
        for (name, contents) in files {
            let file = mount.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, contents).unwrap();
        }
        lowest_limit(membership, mount.path())
    }

    #[test]
    fn a_container_finds_its_limit_at_the_root_in_both_versions() {
        assert_eq!(limit("0::/\n", &[("memory.max", "1000\n")]), Some(1000));
        let first = [("memory/memory.limit_in_bytes", "2000\n")];
        let membership = "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n";
        assert_eq!(limit(membership, &first), Some(2000));
    }

    #[test]
    fn the_lowest_limit_of_a_group_and_its_ancestors_counts() {
        let files = [
            ("system.slice/memory.max", "3000\n"),
            ("system.slice/a:b.service/memory.max", "max\n"),
            ("system.slice/a:b.service/memory.high", "4000\n"),
            ("system.slice/other.service/memory.max", "5\n"),
        ];
        let membership = "0::/system.slice/a:b.service\n";
        assert_eq!(limit(membership, &files), Some(3000));
        assert_eq!(limit(membership, &files[1..]), Some(4000));
    }

    #[test]
    fn neither_way_to_write_no_limit_is_a_limit() {
        let files = [
            ("memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        assert_eq!(limit("4:memory:/\n0::/\n", &files), None);
    }
}
