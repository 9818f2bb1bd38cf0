//! Which port a catalog gets. A Service must never come to lead to another's catalog.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use kube_cache::Key;
use tokio::net::TcpListener;

use crate::config::CatalogPorts;

pub struct Ports {
    settings: CatalogPorts,
    last_given: AtomicU16,
}

impl Ports {
    pub fn new(settings: CatalogPorts) -> Self {
        Self { settings, last_given: AtomicU16::new(0) }
    }

    pub fn ip(&self) -> IpAddr {
        self.settings.ip
    }

    /// `claims` are the ports that catalogs' Services lead to, whether or not they are served yet.
    pub fn bind(&self, catalog: &Key, claims: &[(Key, u16)]) -> Option<(TcpListener, SocketAddr)> {
        let ports = choices(&self.settings.ports, self.last_given.load(Relaxed), catalog, claims);
        let mut addresses = ports.into_iter().map(|port| SocketAddr::new(self.ip(), port));
        let bound = addresses.find_map(|address| Some((listen(address).ok()?, address)))?;
        self.last_given.store(bound.1.port(), Relaxed);
        Some(bound)
    }
}

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

/// The catalog's own port first. The others go round, since a node may still route to a port for
/// a moment after its Service is gone.
fn choices(
    ports: &RangeInclusive<u16>,
    last: u16,
    catalog: &Key,
    claims: &[(Key, u16)],
) -> Vec<u16> {
    let claimants = |port| claims.iter().filter(move |claim| claim.1 == port).map(|claim| &claim.0);
    let mut open = Vec::from_iter(ports.clone());
    open.retain(|port| claimants(*port).all(|claimant| claimant == catalog));
    open.sort_by_cached_key(|port| (claimants(*port).next().is_none(), *port <= last));
    open
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_anothers_service_leads_to_is_never_given() {
        let (own, other) = (Key::new("team", "a"), Key::new("rival", "a"));
        let claims = [(other.clone(), 2), (own.clone(), 3), (own.clone(), 6), (other, 6)];
        assert_eq!(choices(&(1..=6), 4, &own, &claims), [3, 5, 1, 4]);
    }
}
