//! The values of flags, as people type them.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use bytesize::ByteSize;

use crate::runtime::machine;

/// `HOST:PORT`, or a port alone, which is on loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.trim().parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found =
        text.trim().to_socket_addrs().map_err(|error| format!("expected HOST:PORT, such as 0.0.0.0:5672: {error}"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".into())
}

/// An address to listen on, or `off`.
#[derive(Clone, Copy)]
pub struct Listen(pub Option<SocketAddr>);

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // YAML and TOML turn a bare `off` into a boolean, or lead people to write one.
        let is_off = ["off", "false"].iter().any(|word| text.trim().eq_ignore_ascii_case(word));
        (!is_off).then(|| address(text)).transpose().map(Self)
    }
}

/// A list in the kernel's form, such as `0-3,8`.
#[derive(Clone)]
pub struct Cpus(pub Vec<usize>);

impl FromStr for Cpus {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.trim().parse::<u16>().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
        };
        let ranges: Vec<_> =
            text.split(',').map(range).collect::<Option<_>>().ok_or("expected a list such as 0-3,8")?;
        let cpus: std::collections::BTreeSet<_> = ranges.into_iter().flatten().map(usize::from).collect();
        Ok(Self(cpus.into_iter().collect()))
    }
}

/// Bytes, given as a size or as a share of what the process can have.
#[derive(Clone, Copy)]
pub struct Memory(pub u64);

impl FromStr for Memory {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = match text.trim().strip_suffix('%') {
            Some(share) => share
                .trim()
                .parse::<f64>()
                .ok()
                .filter(|it| *it <= 100.0)
                .map(|it| it / 100.0 * machine::memory_bytes() as f64),
            None => text.trim().parse::<ByteSize>().ok().map(|size| size.0 as f64),
        };
        // A bare 0.6 is RabbitMQ's way to write a share, and would be no memory at all.
        bytes
            .filter(|bytes| *bytes >= 1e6)
            .map(|bytes| Self(bytes as u64))
            .ok_or("expected a size such as 2GiB, or a share such as 60%")
    }
}
