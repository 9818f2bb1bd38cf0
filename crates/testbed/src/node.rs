//! A cluster of one real node, in namespaces of its own. The scripts in `node/` make it.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::programs::*;
use crate::{Api, cluster};

/// What conda-forge lacks, each with its Debian package.
const FROM_DEBIAN: [(&str, &str); 6] = [
    ("containerd", "containerd"),
    ("runc", "runc"),
    ("nft", "nftables"),
    ("ip", "iproute2"),
    ("pgrep", "procps"),
    ("docker-registry", "docker-registry"),
];

/// The node, as a process that runs inside its namespaces sees it.
pub struct Node {
    /// An administrator's access.
    pub api: Api,
    /// A directory that goes with the node.
    pub dir: PathBuf,
}

impl Node {
    /// The host name of its registry.
    pub const REGISTRY: &str = "registry.example";

    /// A command that starts a node, runs `program` inside, and removes the node again. Further
    /// arguments go to `program`. The node's logs are then in `logs`.
    pub fn command(logs: &Path, program: impl AsRef<OsStr>) -> Result<Command> {
        ensure!(rustix::process::geteuid().is_root(), "only root can start a node");
        for (name, package) in FROM_DEBIAN {
            search("PATH", name)
                .with_context(|| format!("{name} is missing: install {package}"))?;
        }
        let kubernetes = [KUBE_APISERVER, KUBE_CONTROLLER_MANAGER, KUBELET, KUBECTL];
        let mut path = Vec::new();
        for program in kubernetes.into_iter().chain([ETCD, COREDNS, CRANE, HELM, JQ]) {
            path.extend(program.path_for_all_users()?.parent().map(Path::to_owned));
        }
        path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        let plugins = CNITOOL.path_for_all_users()?.with_file_name("../lib/cni");

        let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("node/run.sh"));
        command.env("PATH", env::join_paths(path)?).env("NODE_CNI", plugins).env("NODE_LOGS", logs);
        command.arg(program);
        Ok(command)
    }

    /// The node that [`Node::command`] runs this process in.
    pub fn current() -> Result<Self> {
        let dir = PathBuf::from(env::var_os("NODE_STATE").context("this is not inside a node")?);
        Ok(Self { api: cluster::connect(&dir.join("kubeconfig"))?, dir })
    }
}
