//! Three network namespaces with a wire between each two, which can be cut in either direction.

use std::fs::File;
use std::os::fd::AsFd;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// Dropping it deletes the namespaces, and the wires with them.
pub struct Network {
    names: Vec<String>,
}

fn ip(words: &str) -> bool {
    Command::new("ip").args(words.split(' ')).output().is_ok_and(|output| output.status.success())
}

impl Network {
    /// `None` without the privilege, or without `ip`.
    pub fn new() -> Option<Self> {
        let mut network = Self { names: Vec::new() };
        for node in 0..3 {
            let name = format!("leveret-{}-{node}", std::process::id());
            ip(&format!("netns add {name}")).then(|| network.names.push(name.clone()))?;
            network.run(node, "link set lo up");
            network.run(node, &format!("address add {} dev lo", Self::host(node)));
            for other in 0..node {
                ip(&format!("-n {name} link add to{other} type veth peer to{node} netns {}", network.names[other]))
                    .then_some(())?;
                for (from, to) in [(node, other), (other, node)] {
                    network.run(from, &format!("link set to{to} up"));
                    network.mend(from, to);
                }
            }
        }
        Some(network)
    }

    pub fn host(node: usize) -> String {
        format!("192.0.2.{}", node + 1)
    }

    fn run(&self, node: usize, words: &str) {
        assert!(ip(&format!("-n {} {words}", self.names[node])), "ip {words}");
    }

    /// Drops the packets from one node to another, and not those that come back.
    pub fn cut(&self, from: usize, to: usize) {
        self.run(from, &format!("route replace blackhole {}", Self::host(to)));
    }

    pub fn mend(&self, from: usize, to: usize) {
        self.run(from, &format!("route replace {} dev to{to} src {}", Self::host(to), Self::host(from)));
    }

    /// The sockets and the processes that `act` makes stay in the node's namespace.
    pub fn within<T: Send>(&self, node: usize, act: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(format!("/run/netns/{}", self.names[node])).unwrap();
        let enter = || move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        std::thread::scope(|scope| scope.spawn(|| (enter(), act()).1).join().unwrap())
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.names.iter().for_each(|name| _ = ip(&format!("netns delete {name}")));
    }
}
