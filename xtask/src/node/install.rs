//! Images, and olmfleet itself, put on the node as the installation guide says.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::ensure;
use olmfleet_testbed::programs::{CRANE, HELM, KUBECTL};
use olmfleet_testbed::*;

pub const NAMESPACE: &str = "olmfleet";
const RESOLVER: &str = "olmfleet-resolver.olmfleet.svc.cluster.local";
const STATEFUL_SET: Kind = Kind::new("apps/v1", "statefulsets");

pub fn image(name: &str) -> String {
    format!("{}/{name}", Node::REGISTRY)
}

fn deploy(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy").join(path)
}

/// Pushes olmfleet's image, and the operator's, which adds this program to it.
pub fn push_images() -> Result {
    let scratch = Scratch::new()?;
    let [small, layout, root] =
        ["olmfleet", "layout", "root"].map(|name| scratch.path().join(name));
    let olmfleet = binary()?;
    strip(&olmfleet.0, &small)?;
    strip(&olmfleet.agent_path(), &small.with_file_name("olmfleet-agent"))?;
    Command::new("sh").arg(deploy("image/assemble.sh")).arg(small).arg(&layout).run()?.ok()?;
    CRANE.command()?.arg("push").arg(layout).arg(image("olmfleet:test")).run()?.ok()?;
    fs::create_dir_all(root.join("bin"))?;
    strip(&env::current_exe()?, &root.join("bin/testbed"))?;
    push_layer(&root, "bin", "operator:test", &["--base", &image("olmfleet:test")])
}

fn strip(from: &Path, to: &Path) -> Result {
    Command::new("strip").arg("-o").args([to, from]).run()?.ok().map(drop)
}

/// Pushes a catalog image, and returns its name.
pub fn push_catalog(tag: &str, bundles: &[Bundle]) -> Result<String> {
    let (root, name) = (Scratch::new()?, format!("catalog:{tag}"));
    write_catalog(&root.path().join("configs"), bundles)?;
    push_layer(root.path(), "configs", &name, &["--oci-empty-base"])?;
    let label = "--label=operators.operatorframework.io.index.configs.v1=/configs";
    CRANE.command()?.args(["mutate", label, &image(&name)]).run()?.ok()?;
    Ok(image(&name))
}

fn push_layer(root: &Path, directory: &str, name: &str, base: &[&str]) -> Result {
    Command::new("tar").current_dir(root).args(["-cf", "layer.tar", directory]).run()?.ok()?;
    let append = ["append", "--new_layer", "layer.tar", "--new_tag", &image(name)];
    CRANE.command()?.current_dir(root).args(append).args(base).run()?.ok().map(drop)
}

fn helm_install(role: &str, values: &[String]) -> Result {
    let mut helm = HELM.command()?;
    helm.args(["install", &format!("olmfleet-{role}")]).arg(deploy("chart"));
    helm.args(["--namespace", NAMESPACE, "--set", &format!("{role}.enabled=true")]);
    helm.arg(format!("--set=image.repository={},image.tag=test", image("olmfleet")));
    helm.args(values.iter().map(|value| format!("--set={value}"))).run()?.ok().map(drop)
}

/// Installs the resolver, and saves its administrator's credential.
pub fn resolver(node: &Node) -> Result {
    node.api.namespace(NAMESPACE, json!({"pod-security.kubernetes.io/enforce": "restricted"}))?;
    let values = [
        format!("resolver.tlsNames={{{RESOLVER}}}"),
        format!("resolver.allowedRegistries={{{}}}", Node::REGISTRY),
    ];
    helm_install("resolver", &values)?;
    let is_ready = |set: &Value| set["status"]["readyReplicas"] == 1;
    node.api.wait(STATEFUL_SET, NAMESPACE, "olmfleet-resolver", "is ready", is_ready)?;

    let mut export = KUBECTL.command()?;
    export.args(["exec", "-n", NAMESPACE, "olmfleet-resolver-0", "--", "olmfleet", "context"]);
    export.args(["export", "--context", "/var/lib/olmfleet/data/admin"]);
    let file = node.dir.join("admin.context");
    fs::write(&file, export.run()?.ok()?)?;
    let url = format!("https://{RESOLVER}:8443");
    let mut save = binary()?.command(&["context", "save", "--resolver", &url, "--from"]);
    save.arg(file);
    until("the resolver's Service answers", || save.run()?.ok().map(Some)).map(drop)
}

/// Installs the agent, and enrols the cluster.
pub fn agent(node: &Node) -> Result {
    helm_install("agent", &[])?;
    let file = node.dir.join("join.yaml");
    fs::write(&file, olmfleet(&["cluster", "add", "node", "--secret-only"])?.ok()?)?;
    KUBECTL.command()?.args(["apply", "-f"]).arg(file).run()?.ok()?;
    agents_are_ready(node)?;
    until("the cluster is connected", || {
        let clusters = olmfleet(&["clusters"])?.ok()?;
        ensure!(clusters.contains("Connected"), "{clusters}");
        Ok(Some(()))
    })
}

pub fn agents_are_ready(node: &Node) -> Result {
    let are_ready = |agents: &Value| agents["status"]["readyReplicas"] == 2;
    node.api.wait(DEPLOYMENT, NAMESPACE, "olmfleet-agent", "is ready", are_ready).map(drop)
}
