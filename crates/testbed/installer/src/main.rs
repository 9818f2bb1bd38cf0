//! `installer PREFIX SPEC` does what `conda create -c conda-forge -p PREFIX SPEC` does.

use std::env;

use anyhow::{Result, bail};
use rattler::install::Installer;
use rattler_conda_types::{Channel, ChannelConfig, MatchSpec, ParseStrictness, Subdir};
use rattler_repodata_gateway::Gateway;
use rattler_solve::resolvo::Solver;
use rattler_solve::{SolverImpl, SolverTask};
use rattler_virtual_packages::{VirtualPackage, VirtualPackageOverrides};

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [prefix, spec] = arguments.as_slice() else { bail!("usage: installer PREFIX SPEC") };
    let spec = MatchSpec::from_str(spec, ParseStrictness::Lenient)?;

    let config = ChannelConfig::default_with_root_dir(env::current_dir()?);
    let channel = Channel::from_str("conda-forge", &config)?;
    let Some(platform) = Subdir::current() else { bail!("conda does not know this platform") };
    let query = Gateway::new().query([channel], [platform, Subdir::NoArch], [spec.clone()]);
    let available = query.recursive(true).await?;

    let machine = VirtualPackage::detect(&VirtualPackageOverrides::default(), None)?;
    let task = SolverTask {
        specs: vec![spec],
        virtual_packages: machine.into_iter().map(Into::into).collect(),
        ..available.iter().collect()
    };
    let records = Solver.solve(task)?.records;
    Installer::new().install(prefix, records).await?;
    Ok(())
}
