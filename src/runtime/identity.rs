//! What tells this process from others.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr};

/// Differs between processes, even ones forked from one parent at the same instant.
pub(crate) fn random_seed() -> u64 {
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}

/// The address that tells operators where a client runs. Nothing connects to it.
pub(crate) fn local_ip() -> IpAddr {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let outward = interfaces.iter().filter(|known| !known.is_loopback() && !known.is_link_local());
    outward.map(if_addrs::Interface::ip).min_by_key(IpAddr::is_ipv6).unwrap_or(Ipv4Addr::LOCALHOST.into())
}
