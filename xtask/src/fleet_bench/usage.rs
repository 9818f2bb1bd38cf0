//! What a process and a directory use, as Linux tells it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, ensure};
use olmfleet_testbed::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The unit of times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;
const SPARE_DESCRIPTORS: u64 = 200;

/// User and system time, over all threads.
pub fn cpu_seconds(process: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let (_, after_name) = stat.rsplit_once(')').context("cannot read a process's times")?;
    let ticks = after_name.split_whitespace().skip(11).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

/// The most memory that it has had resident.
pub fn peak_mib(process: u32) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.and_then(|line| line.split_whitespace().next()).context("no VmHWM")?;
    Ok(kib.parse::<f64>()? / 1024.0)
}

/// The space that the files under a directory take on disk.
pub fn disk_bytes(directory: &Path) -> u64 {
    let files = walkdir::WalkDir::new(directory).into_iter().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|file| file.blocks() * 512).sum()
}

/// Each agent takes a file descriptor here, and one in the resolver.
pub fn allow_connections(count: usize) -> Result {
    let (most, needed) = (getrlimit(Resource::Nofile).maximum, count as u64 + SPARE_DESCRIPTORS);
    ensure!(most.is_none_or(|most| most >= needed), "`ulimit -Hn` must be at least {needed}");
    Ok(setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?)
}
