//! Leader election when things go wrong.

use std::fs;

use super::*;

#[test]
fn one_hung_connection_does_not_cost_the_lease() -> Result {
    let cluster = cluster()?;
    let mut rig = Rig::start(&cluster, "faults-lease", &chain("lease", 1))?;
    rig.rejoin(&cluster, &["--leader-elect"])?;
    rig.api_link.forget();
    let held = cluster.api.get(LEASE, "default", "olmfleet-agent")?["spec"].take();
    rig.agent.until("the Lease is renewed", || {
        let lease = cluster.api.get(LEASE, "default", "olmfleet-agent")?;
        Ok((lease["spec"]["renewTime"] != held["renewTime"]).then_some(()))
    })
}

#[test]
fn a_standby_is_ready_only_if_it_can_take_over_as_from_a_frozen_leader() -> Result {
    let (cluster, resolver) = (Cluster::start("faults-frozen")?, Resolver::start("frozen", &[])?);
    let mut leader = cluster.agent("east", &resolver, &["--leader-elect"])?;
    leader.wait_for_log("connected to the resolver")?;

    let mut config: Value = serde_json::from_slice(&fs::read(cluster.agent_kubeconfig())?)?;
    config["users"][0]["user"]["as"] = json!("standby");
    let kubeconfig = cluster.dir().join("standby.kubeconfig");
    fs::write(&kubeconfig, config.to_string())?;
    let address = format!("127.0.0.1:{}", free_port()?);
    let mut command = binary()?.agent_command(&["--cluster=east", "--leader-elect"]);
    command.args(["--resolver", &resolver.url(), "--metrics-listen", &address]);
    command.env("KUBECONFIG", kubeconfig);
    let standby = Process::start(command, &cluster.logs().join("standby.log"))?;
    until("the standby says why it is not ready", || {
        let (status, why) = http_get(&address, "/readyz")?;
        Ok((status == 503 && why.contains("cannot claim the Lease")).then_some(()))
    })?;
    let grant = ["create", "clusterrolebinding", "standby", "--clusterrole=cluster-admin"];
    cluster.kubectl()?.args(grant).arg("--user=standby").run()?.ok()?;
    until("it is ready", || Ok((http_get(&address, "/readyz")?.0 == 200).then_some(())))?;

    leader.freeze()?;
    until_within(Duration::from_secs(90), "the standby has the stream", || {
        Ok(standby.log().contains("connected to the resolver").then_some(()))
    })?;
    assert!(!standby.log().contains("another agent manages this cluster"));
    leader.thaw()?;
    assert!(!leader.wait()?.success());
    Ok(())
}
