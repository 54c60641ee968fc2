//! The process's own figures, under the names that every Prometheus client gives them.
//! Those that the system does not tell are left out.

use std::fs;

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

/// The unit of the times in `/proc`, whatever the kernel's own tick.
const TICKS_PER_SECOND: i64 = 100;

/// In `/proc/self/stat`, counted from the field after the program's name.
const START_FIELD: usize = 19;

pub(super) fn figures() -> Registry {
    let mut registry = Registry::with_prefix("process");
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    let cpu = ConstCounter::new(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
    registry.register("cpu_seconds", "User and system CPU time", cpu);

    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let bytes = |name| Some(number_after(&status, name)? * 1024);
    let open = fs::read_dir("/proc/self/fd").map(|entries| entries.count() as i64);
    let limit = getrlimit(Resource::Nofile).current.map(|it| it as i64);
    for (name, help, value) in [
        ("resident_memory_bytes", "Resident memory", bytes("VmRSS:")),
        ("virtual_memory_bytes", "Virtual memory", bytes("VmSize:")),
        ("threads", "Threads", number_after(&status, "Threads:")),
        ("open_fds", "Open file descriptors", open.ok()),
        ("max_fds", "The limit on file descriptors", limit),
        ("start_time_seconds", "When it started", start_time()),
    ] {
        if let Some(value) = value {
            registry.register(name, help, ConstGauge::new(value));
        }
    }
    registry
}

fn number_after(text: &str, name: &str) -> Option<i64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next()?.parse().ok()
}

fn start_time() -> Option<i64> {
    let booted = number_after(&fs::read_to_string("/proc/stat").ok()?, "btime")?;
    let own = fs::read_to_string("/proc/self/stat").ok()?;
    let mut fields = own.rsplit_once(')')?.1.split_whitespace();
    let ticks: i64 = fields.nth(START_FIELD)?.parse().ok()?;
    Some(booted + ticks / TICKS_PER_SECOND)
}
