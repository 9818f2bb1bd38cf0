//! Runs a pod template's container as a kubelet would, but on a loopback address of this machine.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use olmfleet_testbed::programs::BUBBLEWRAP;
use olmfleet_testbed::*;

const NAMESPACE: &str = "olmfleet";
const ACCOUNT_FILES: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The container sees only the image, read-only, and its volumes.
pub struct Pod {
    pub ip: String,
    name: String,
    container: Value,
    entrypoint: String,
    /// What bubblewrap is told.
    sandbox: Vec<String>,
    root: PathBuf,
    volumes: Scratch,
}

impl Pod {
    /// `image` is an unpacked image and its configuration. Pods differ by `number`.
    pub fn new(
        cluster: &Cluster,
        image: &(Scratch, Value),
        workload: &Value,
        number: u8,
    ) -> Result<Self> {
        let (spec, root) = (&workload["spec"]["template"]["spec"], image.0.path());
        let user = text(&image.1["User"]).split(':').next().unwrap_or_default();
        let confined =
            ["--unshare-user", "--uid", user, "--gid", user, "--cap-drop", "ALL", "--clearenv"];
        let mut pod = Self {
            ip: format!("127.2.{}.{number}", std::process::id() % 256),
            name: format!("{}-{number}", text(&workload["metadata"]["name"])),
            container: spec["containers"][0].clone(),
            entrypoint: text(&image.1["Entrypoint"][0]).into(),
            sandbox: confined.map(Into::into).into(),
            root: root.into(),
            volumes: Scratch::new()?,
        };
        pod.sandbox.extend(["--ro-bind".into(), root.display().to_string(), "/".into()]);
        for (flag, at) in [("--dev", "/dev"), ("--proc", "/proc")] {
            fs::create_dir_all(root.join(&at[1..]))?;
            pod.sandbox.extend([flag.into(), at.into()]);
        }
        pod.set("HOSTNAME", &pod.name.clone());
        pod.add_environment(cluster)?;
        pod.add_volumes(cluster, spec)?;
        if spec["automountServiceAccountToken"] != false {
            pod.add_account(cluster, text(&spec["serviceAccountName"]))?;
        }
        Ok(pod)
    }

    pub fn set(&mut self, variable: &str, value: &str) {
        self.sandbox.extend(["--setenv", variable, value].map(Into::into));
    }

    /// Runs the container's program with other arguments, as `kubectl exec` would.
    pub fn exec(&self, args: &[&str]) -> Result<Command> {
        let mut command = BUBBLEWRAP.command()?;
        let program = self.container["command"][0].as_str().unwrap_or(&self.entrypoint);
        command.args(&self.sandbox).arg(program).args(args);
        Ok(command)
    }

    /// Starts the container with further arguments, and waits for its readiness probe.
    pub fn start(&self, cluster: &Cluster, more: &[&str]) -> Result<Process> {
        let own =
            |arg| text(arg).replace("0.0.0.0", &self.ip).replace("$(POD_NAMESPACE)", NAMESPACE);
        let mut command = self.exec(&[])?;
        command.args(items(&self.container["args"]).iter().map(own)).args(more);
        let mut process =
            Process::start(command, &cluster.logs().join(format!("{}.log", self.name)))?;
        process.until("the pod is ready", || Ok(self.passes("readinessProbe")?.then_some(())))?;
        Ok(process)
    }

    pub fn passes(&self, probe: &str) -> Result<bool> {
        use std::io::{Read, Write};
        let get = &self.container[probe]["httpGet"];
        let port = items(&self.container["ports"]).iter().find(|port| port["name"] == get["port"]);
        let port = &port.expect("the probe names a port")["containerPort"];
        let mut socket = std::net::TcpStream::connect(format!("{}:{port}", self.ip))?;
        write!(socket, "GET {} HTTP/1.0\r\n\r\n", text(&get["path"]))?;
        let mut answer = String::new();
        socket.read_to_string(&mut answer)?;
        Ok(answer.split(' ').nth(1) == Some("200"))
    }

    fn add_environment(&mut self, cluster: &Cluster) -> Result {
        for variable in items(&self.container["env"].clone()) {
            let (field, key) =
                (&variable["valueFrom"]["fieldRef"], &variable["valueFrom"]["secretKeyRef"]);
            let value = match field["fieldPath"].as_str() {
                Some("status.podIP") => self.ip.clone(),
                Some(_) => NAMESPACE.into(),
                None if key.is_object() => secret(cluster, &key["name"], &key["key"])?,
                None => text(&variable["value"]).into(),
            };
            self.set(text(&variable["name"]), &value);
        }
        Ok(())
    }

    fn add_volumes(&mut self, cluster: &Cluster, spec: &Value) -> Result {
        for mount in items(&self.container["volumeMounts"].clone()) {
            let directory = self.mount(text(&mount["mountPath"]), mount["readOnly"] == true)?;
            let volume =
                items(&spec["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
            let Some(source) = volume.map(|volume| &volume["secret"]) else { continue };
            for item in items(&source["items"]) {
                let content = secret(cluster, &source["secretName"], &item["key"])?;
                fs::write(directory.join(text(&item["path"])), content)?;
            }
        }
        Ok(())
    }

    fn add_account(&mut self, cluster: &Cluster, account: &str) -> Result {
        let directory = self.mount(ACCOUNT_FILES, true)?;
        let token =
            cluster.kubectl()?.args(["create", "token", "-n", NAMESPACE, account]).run()?.ok()?;
        fs::write(directory.join("token"), token.trim())?;
        fs::write(directory.join("namespace"), NAMESPACE)?;
        fs::copy(cluster.dir().join("ca.crt"), directory.join("ca.crt"))?;
        let config = cluster.kubectl()?.args(["config", "view", "-o", "json"]).run()?.json()?;
        let port = text(&config["clusters"][0]["cluster"]["server"]).rsplit(':').next();
        self.set("KUBERNETES_SERVICE_HOST", "127.0.0.1");
        self.set("KUBERNETES_SERVICE_PORT", port.unwrap_or_default());
        Ok(())
    }

    fn mount(&mut self, at: &str, read_only: bool) -> Result<PathBuf> {
        let relative = Path::new(at).strip_prefix("/")?;
        let directory = self.volumes.path().join(relative);
        fs::create_dir_all(&directory)?;
        fs::create_dir_all(self.root.join(relative))?;
        let flag = if read_only { "--ro-bind" } else { "--bind" };
        self.sandbox.extend([flag.into(), directory.display().to_string(), at.into()]);
        Ok(directory)
    }
}

/// Sends SIGTERM to the container's process, which is bubblewrap's child, and waits for it.
pub fn terminate(sandbox: &mut Process) -> Result<std::process::ExitStatus> {
    let child = fs::read_to_string(format!("/proc/{0}/task/{0}/children", sandbox.id()))?;
    Command::new("sh").args(["-c", r#"kill "$0""#, child.trim()]).run()?.ok()?;
    sandbox.wait()
}

fn secret(cluster: &Cluster, name: &Value, key: &Value) -> Result<String> {
    let secret = cluster.api.exists(SECRET, NAMESPACE, text(name))?;
    Ok(String::from_utf8(BASE64_STANDARD.decode(text(&secret["data"][text(key)]))?)?)
}
