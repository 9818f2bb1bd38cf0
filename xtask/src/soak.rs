//! Kills the resolver and the agent, over and over.

use std::time::{Duration, Instant};

use olmfleet_testbed::faults::{Fault, Soak};
use olmfleet_testbed::*;

/// Kill the resolver and the agent at random points of installs and upgrades
#[derive(clap::Args)]
pub struct Args {
    /// How many times to kill
    #[arg(long, value_name = "N", default_value_t = 200)]
    kills: usize,
    /// Chooses the victims and the points [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// For how long the API server is out of reach in the middle of the last install
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    outage: u64,
}

impl Args {
    pub fn run(self) -> Result {
        let (seed, started) = (self.seed.unwrap_or_else(|| fastrand::u64(..)), Instant::now());
        let cluster = Cluster::start("soak")?;
        println!("seed {seed}; logs in {}", cluster.logs().display());
        let mut soak = Soak::start(&cluster, "soak-resolver", seed)?;
        let (mut kills, mut rounds) = (soak.kills(self.kills), 0);
        while !kills.is_empty() {
            soak.round(&mut kills)?;
            rounds += 1;
            println!("round {rounds}: {} of {} kills", self.kills - kills.len(), self.kills);
        }
        let mut outage = vec![Fault::ApiOutage(Duration::from_secs(self.outage))];
        while !outage.is_empty() {
            soak.round(&mut outage)?;
        }
        println!(
            "{} kills in {rounds} rounds, and {} s without the API server: the same end state, no \
             duplicate plan, no decision lost ({} s)",
            self.kills,
            self.outage,
            started.elapsed().as_secs()
        );
        Ok(())
    }
}
