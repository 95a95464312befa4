//! What the machine allows this process: CPUs, memory, descriptors and io_uring.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{bail, ensure};
use rustix::io_uring::{io_uring_params, io_uring_setup};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::base::limits::KIB;

/// glommio refuses to start with less.
const MEMLOCK_BYTES_MIN: u64 = 512 * KIB as u64;
/// A user's processes share that limit, and the kernel frees the rings of one that has ended a little later.
const MEMLOCK_PATIENCE: Duration = Duration::from_secs(2);
const MEMLOCK_ADVICE: &str = "raise the limit with `ulimit -l`, LimitMEMLOCK or --ulimit memlock";

pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect())
}

/// Keeps this thread, and those that it starts, on these CPUs.
pub fn confine_to(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|cpu| set.set(*cpu));
    Ok(sched_setaffinity(None, &set)?)
}

/// Raises a limit as far as it goes, and says how far that is.
fn raise(resource: Resource) -> u64 {
    let maximum = getrlimit(resource).maximum;
    setrlimit(resource, Rlimit { current: maximum, maximum }).ok();
    getrlimit(resource).current.unwrap_or(u64::MAX)
}

fn descriptors_max() -> usize {
    usize::try_from(raise(Resource::Nofile)).unwrap_or(usize::MAX)
}

/// How many connections each of the three HTTP listeners may have. One may need a second descriptor.
pub fn http_connections_max() -> usize {
    (descriptors_max() / 32).clamp(2, 1024)
}

/// How many sockets clients may have, after what the stores, the reactors and HTTP need.
pub fn sockets_max(cores: usize) -> usize {
    descriptors_max().saturating_sub(32 + 16 * cores + 3 * 2 * http_connections_max())
}

/// Makes rings, and waits briefly for locked memory if there is none.
pub fn with_locked_memory<T>(make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + MEMLOCK_PATIENCE;
    loop {
        match make() {
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => std::thread::sleep(MEMLOCK_PATIENCE / 100),
            other => return other,
        }
        if Instant::now() >= deadline {
            let advice = format!(
                "io_uring has no locked memory left, and a core needs 256 KiB; {MEMLOCK_ADVICE}, or give fewer --cores"
            );
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, advice));
        }
    }
}

pub fn check_io_uring() -> anyhow::Result<()> {
    let memlock = raise(Resource::Memlock);
    ensure!(
        memlock >= MEMLOCK_BYTES_MIN,
        "the limit on locked memory is {} KiB and io_uring needs 512; {MEMLOCK_ADVICE}",
        memlock / KIB as u64
    );
    // SAFETY: the parameters are zeroed, so they name no descriptor, and the ring is closed unused.
    let probe = || -> io::Result<OwnedFd> { Ok(unsafe { io_uring_setup(2, &mut io_uring_params::default()) }?) };
    match with_locked_memory(probe) {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::OutOfMemory => Err(error.into()),
        Err(error) => bail!(
            "io_uring is denied ({error}); set the sysctl kernel.io_uring_disabled to 0, or in a container use a \
             seccomp profile that allows io_uring_setup, io_uring_enter and io_uring_register"
        ),
    }
}

/// The host's memory, or the lowest limit among this process's cgroups.
pub fn memory_bytes() -> u64 {
    let host = rustix::system::sysinfo();
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let places = groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
        ("", path) => Some(("/sys/fs/cgroup", path, "memory.max")),
        ("memory", path) => Some(("/sys/fs/cgroup/memory", path, "memory.limit_in_bytes")),
        _ => None,
    });
    let files = places
        .flat_map(|(root, path, name)| Path::new(path).ancestors().map(move |it| Path::new(root).join(it).join(name)));
    let limits = files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.fold(host.totalram * u64::from(host.mem_unit), u64::min)
}

/// What the process holds that no file backs. The kernel can take mapped segments back by itself.
pub fn anonymous_bytes(statm: &fs::File) -> io::Result<u64> {
    let mut text = [0; 128];
    let count = rustix::io::pread(statm, &mut text, 0)?;
    let mut pages = str::from_utf8(&text[..count]).unwrap_or_default().split(' ').skip(1).flat_map(str::parse::<u64>);
    let (resident, shared) = pages.next().zip(pages.next()).ok_or(io::ErrorKind::InvalidData)?;
    Ok(resident.saturating_sub(shared) * rustix::param::page_size() as u64)
}

pub fn entropy<const N: usize>() -> io::Result<[u8; N]> {
    let random = ring::rand::generate(&ring::rand::SystemRandom::new());
    random.map(ring::rand::Random::expose).map_err(|_| io::Error::other("the system gave no random bytes"))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use rustix::io::Errno;

    use super::*;

    #[test]
    fn a_ring_waits_for_locked_memory_and_for_nothing_else() {
        let refusals = Cell::new(2);
        let make = || if refusals.replace(refusals.get() - 1) > 0 { Err(Errno::NOMEM.into()) } else { Ok(()) };
        with_locked_memory(make).unwrap();
        let failure = |errno: Errno| with_locked_memory::<()>(|| Err(errno.into())).unwrap_err();
        assert!(failure(Errno::NOMEM).to_string().contains("ulimit -l"));
        assert_eq!(failure(Errno::PERM).kind(), io::ErrorKind::PermissionDenied);
    }
}
