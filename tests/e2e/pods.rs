//! The installation guide, followed with the real image and manifests.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::{fs, thread};

use olmfleet_testbed::programs::KUSTOMIZE;
use olmfleet_testbed::*;

use crate::deploy::{apply, deploy, restricted_namespace, unpacked_image};
use crate::pod::{Pod, terminate};
use crate::registry::Registry;

const RESOLVER: &str = "olmfleet-resolver.olmfleet.svc:8443";
/// `user:secret`.
const PROXY_LOGIN: &str = "dXNlcjpzZWNyZXQ=";

/// An HTTP proxy with a password. It reaches only `routes`, whose names nothing else can resolve.
fn start_proxy(routes: BTreeMap<&'static str, String>) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://user:secret@{}", listener.local_addr()?);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let routes = routes.clone();
            thread::spawn(move || relay(client, &routes));
        }
    });
    Ok(url)
}

fn relay(mut client: TcpStream, routes: &BTreeMap<&str, String>) -> io::Result<u64> {
    let (mut from_client, mut head) = (BufReader::new(client.try_clone()?), String::new());
    while from_client.read_line(&mut head)? > 2 {}
    let route = routes.iter().find(|(name, _)| head.contains(**name) && head.contains(PROXY_LOGIN));
    let mut server = TcpStream::connect(route.ok_or(io::ErrorKind::PermissionDenied)?.1)?;
    if head.starts_with("CONNECT") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    } else {
        server.write_all(head.as_bytes())?;
    }
    let mut from_server = server.try_clone()?;
    thread::spawn(move || io::copy(&mut from_server, &mut client));
    let copied = io::copy(&mut from_client, &mut server);
    server.shutdown(std::net::Shutdown::Both).and(copied)
}

/// Takes the admin's credential out of the resolver's pod, and prints the agent's manifests.
fn join_manifests(cluster: &Cluster, resolver: &Pod) -> Result<String> {
    let export = ["context", "export", "--context", "/var/lib/olmfleet/data/admin"];
    fs::write(cluster.dir().join("exported"), resolver.exec(&export)?.run()?.ok()?)?;
    let as_admin = |args: &[&str]| {
        let mut command = binary()?.command(args);
        command.env("XDG_CONFIG_HOME", cluster.dir()).current_dir(cluster.dir()).run()?.ok()
    };
    as_admin(&["context", "save", "--from", "exported"])?;
    as_admin(&["cluster", "add", "east", "--agent-resolver", &format!("https://{RESOLVER}")])
}

#[test]
#[ignore = "needs user namespaces"]
fn both_roles_run_as_pods_behind_a_proxy_and_a_standby_takes_over() -> Result {
    let (cluster, image) = (Cluster::start("pods")?, unpacked_image("pods-image")?);
    restricted_namespace(&cluster, "olmfleet")?;
    apply(&cluster, &KUSTOMIZE.command()?.arg("build").arg(deploy("resolver")).run()?.ok()?)?;
    let path = "/apis/apps/v1/namespaces/olmfleet/statefulsets/olmfleet-resolver";
    let resolver = Pod::new(&cluster, &image, &cluster.api.call("GET", path, &Value::Null)?, 1)?;
    let mut resolver_process = resolver.start(&cluster, &[])?;
    assert!(resolver.passes("livenessProbe")?);
    apply(&cluster, &join_manifests(&cluster, &resolver)?)?;

    let registry = Registry::open("pods")?;
    let routes =
        [(RESOLVER, format!("{}:8443", resolver.ip)), ("registry.test", registry.host.clone())];
    let proxy = start_proxy(routes.into())?;
    let deployment = cluster.api.get(DEPLOYMENT, "olmfleet", "olmfleet-agent")?;
    let start_agent = |number| -> Result<(Pod, Process)> {
        let mut pod = Pod::new(&cluster, &image, &deployment, number)?;
        pod.set("HTTP_PROXY", &proxy);
        pod.set("HTTPS_PROXY", &proxy);
        let process = pod.start(&cluster, &["--registry-plain-http=registry.test"])?;
        Ok((pod, process))
    };
    let (_first, mut leader) = start_agent(2)?;
    leader.wait_for_log("the agent has read the cluster")?;
    let (second, standby) = start_agent(3)?;
    let waiting: Value = serde_json::from_str(&standby.wait_for_log("standing by")?)?;
    assert!(text(&waiting["leader"]).starts_with("olmfleet-agent-2_"), "{waiting}");
    assert!(second.passes("livenessProbe")?);
    cluster.start_controllers()?;

    let s = Stage::on(&cluster, "pods")?;
    let bundles = [s.bundle("1.0.0"), s.bundle("1.1.0").replaces("1.0.0")];
    registry.push_catalog("catalog:v1", &bundles[..1])?;
    s.catalog_source(
        "catalog",
        json!({"sourceType": "grpc", "image": "registry.test/catalog:v1"}),
    )?;
    s.own_group()?;
    s.subscribe(json!({}))?;
    s.succeeded("1.0.0")?;
    assert!(!standby.log().contains("the agent has read the cluster"));

    assert!(terminate(&mut leader)?.success());
    let lease = cluster.api.get(LEASE, "olmfleet", "olmfleet-agent")?;
    assert!(!text(&lease["spec"]["holderIdentity"]).starts_with("olmfleet-agent-2_"), "{lease}");
    s.patch(CATALOG_SOURCE, "catalog", json!({"spec": {"image": null}}))?;
    s.offer(&bundles)?;
    s.succeeded("1.1.0")?;

    let mut usurped = standby;
    let taken = json!({"spec": {"holderIdentity": "another", "leaseDurationSeconds": 3600}});
    cluster.api.patch(LEASE, "olmfleet", "olmfleet-agent", taken)?;
    assert!(!usurped.wait()?.success());
    assert!(usurped.log().contains("no longer the leader: another holds it now"));
    assert!(terminate(&mut resolver_process)?.success());
    Ok(())
}
