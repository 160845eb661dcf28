//! Servers' addresses, as people and routes spell them and as the library names its nodes.
//!
//! A node is named `host:port`, with one of two endings where that alone would not tell it from others:
//! - `/broker-a` for a broker behind a proxy, since all brokers have the proxy's address;
//! - `=10.0.0.1` for one of the addresses of a host name.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

/// A node's name.
pub(crate) type Address = Arc<str>;

/// Java drops all up to the last slash, so `http://host:port` is no more than `host:port`.
pub(crate) fn without_scheme(text: &str) -> &str {
    text.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

/// The plain form of an address in any spelling that Java takes.
pub(crate) fn host_and_port(text: &str) -> Option<String> {
    let (host, port) = without_scheme(text.trim()).rsplit_once(':')?;
    let port = port.parse::<u16>().ok().filter(|port| *port != 0)?;
    let bare = host.trim_matches(['[', ']']);
    let is_name = |name: &str| {
        (1..=253).contains(&name.len())
            && name.chars().all(|next| next.is_ascii_alphanumeric() || "._-".contains(next))
    };
    // A zone with any character in it could pass for one of our endings.
    let (ip, zone) = bare.split_once('%').map_or((bare, None), |(ip, zone)| (ip, Some(zone)));
    match ip.parse::<Ipv6Addr>() {
        Ok(_) => zone.is_none_or(is_name).then(|| format!("[{bare}]:{port}").to_ascii_lowercase()),
        Err(_) => is_name(host).then(|| format!("{host}:{port}").to_ascii_lowercase()),
    }
}

pub(crate) fn behind_proxy(proxy: &str, broker: &str) -> Address {
    format!("{proxy}/{broker}").into()
}

/// For a broker behind a proxy: the name of the connection that all such brokers share, and the broker's own.
#[inline]
pub(crate) fn split_proxied(address: &str) -> Option<(&str, &str)> {
    memchr::memchr(b'/', address.as_bytes()).map(|slash| address.split_at(slash + 1))
}

/// The name of the connection that a node is reached over.
#[inline]
pub(crate) fn connection_of(address: &str) -> &str {
    split_proxied(address).map_or(address, |(connection, _)| connection)
}

pub(crate) fn is_proxied(address: &str) -> bool {
    split_proxied(address).is_some()
}

pub(crate) fn at_ip(address: &str, ip: IpAddr) -> Address {
    format!("{address}={ip}").into()
}

/// Without an ending.
pub(crate) fn plain(address: &str) -> &str {
    address.split(['/', '=']).next().unwrap_or_default()
}

/// What it takes to connect.
pub(crate) struct Endpoint<'a> {
    pub host: &'a str,
    pub port: u16,
    /// None if the host must be looked up.
    pub ip: Option<IpAddr>,
}

pub(crate) fn endpoint(address: &str) -> Endpoint<'_> {
    let (host, port) = plain(address).rsplit_once(':').unwrap_or_default();
    let host = host.trim_matches(['[', ']']);
    let ip = address.split_once('=').map_or(host, |(_, ip)| ip).parse().ok();
    Endpoint { host, port: port.parse().unwrap_or(0), ip }
}

#[cfg(test)]
#[test]
fn an_ipv6_zone_is_a_plain_name() {
    assert_eq!(host_and_port("fe80::1%eth0:80").as_deref(), Some("[fe80::1%eth0]:80"));
    assert_eq!(host_and_port("[fe80::1%a=10.0.0.1]:80"), None);
}
