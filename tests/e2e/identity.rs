//! A resolver with its default TLS, a real agent that joins it, and people who call it.

use std::fs;

use olmfleet_testbed::*;

fn start(name: &str, flags: &[&str]) -> Result<Resolver> {
    let command =
        binary()?.command(&[&["resolver", "--log", "warn,olmfleet=debug"], flags].concat());
    Resolver::launch(command, &logs(name)?.join("resolver.log"))
}

fn admin(resolver: &Resolver, args: &[&str]) -> Result<Ran> {
    olmfleet(&[args, &["--context", &resolver.context()]].concat())
}

fn wait_for_state(resolver: &Resolver, state: &str) -> Result {
    until(&format!("the cluster is {state}"), || {
        Ok(admin(resolver, &["clusters"])?.ok()?.contains(state).then_some(()))
    })
}

#[test]
fn an_agent_joins_renews_is_revoked_and_rejoins() -> Result {
    let resolver = start("identity-agent-resolver", &["--agent-certificate-lifetime", "20s"])?;
    let cluster = Cluster::start("identity-agent")?;
    let ca = format!("{}/ca.crt", resolver.context());
    let start_agent = |token: &str| {
        let flags = ["--ca", &ca, "--join-token", token, "--log", "warn,olmfleet=debug"];
        cluster.agent("east", &resolver, &flags)
    };
    let invite = |flag: &str| -> Result<String> {
        let added = admin(&resolver, &["cluster", "add", "east", flag, "-o", "json"])?.json()?;
        Ok(text(&added["joinToken"]).to_owned())
    };
    let first = invite("--label=env=prod")?;
    let mut agent = start_agent(&first)?;
    wait_for_state(&resolver, "Connected")?;
    let saved = || cluster.api.get(SECRET, "default", "olmfleet-agent-identity");
    let enrolled = saved()?;
    until("the key is replaced", || {
        Ok((saved()?["data"]["tls.key"] != enrolled["data"]["tls.key"]).then_some(()))
    })?;

    // The token is spent, so this start works from the Secret.
    agent.restart()?;
    let stage = Stage::on(&cluster, "joined")?;
    stage.install(&[stage.bundle("1.0.0")])?;

    admin(&resolver, &["cluster", "revoke", "east"])?.ok()?;
    agent.wait_for_log("olmfleet cluster add east --rejoin")?;
    wait_for_state(&resolver, "Revoked")?;
    stage.succeeded("1.0.0")?;

    let earlier_log = agent.log();
    agent.kill();
    let second = invite("--rejoin")?;
    let agent = start_agent(&second)?;
    wait_for_state(&resolver, "Connected")?;
    assert!(admin(&resolver, &["clusters", "-l", "env=prod"])?.ok()?.contains("east"));

    let audit = admin(&resolver, &["audit", "--limit", "1000"])?.ok()?;
    assert_eq!(audit.matches("Enroll").count(), 2, "{audit}");
    let history = admin(&resolver, &["history", "-o", "yaml"])?.ok()?;
    for written in [resolver.process.log(), earlier_log, agent.log(), audit, history] {
        assert!(["olmfleet_join_", "PRIVATE KEY"].iter().all(|secret| !written.contains(secret)));
    }
    Ok(())
}

#[test]
fn tokens_and_certificates_work_from_grpcurl() -> Result {
    let mut resolver = start("identity-people", &[])?;
    let (context, home) = (resolver.context(), Scratch::new()?);
    let token = admin(&resolver, &["user", "add", "vera"])?.ok()?;
    let theirs = home.path().join("ada").display().to_string();
    admin(&resolver, &["user", "add", "ada", "--role", "admin", "--certificate", &theirs])?.ok()?;
    resolver.restart()?;
    let call = |credential: &[&str], method: &str, body: &str| {
        let mut command = programs::GRPCURL.command()?;
        command.args(["-cacert", &format!("{context}/ca.crt"), "-d", body]).args(credential);
        command.arg(&resolver.address).arg(format!("olmfleet.v1.Fleet/{method}")).run()
    };
    let bearer = ["-H", &format!("authorization: Bearer {}", token.trim())];
    let certificate = ["-cert", &format!("{theirs}/tls.crt"), "-key", &format!("{theirs}/tls.key")];
    let east = r#"{"name": "east"}"#;
    assert!(call(&[], "ListClusters", "{}")?.failed()?.contains("Unauthenticated"));
    assert!(call(&bearer, "AddCluster", east)?.failed()?.contains("PermissionDenied"));
    call(&certificate, "AddCluster", east)?.ok()?;
    assert_eq!(call(&bearer, "ListClusters", "{}")?.json()?["clusters"][0]["name"], "east");
    assert!(admin(&resolver, &["audit", "--actor", "user/ada"])?.ok()?.contains("cluster/east"));
    assert!(!resolver.process.log().contains(token.trim()));

    let at_home = |args: &[&str]| binary()?.command(args).env("XDG_CONFIG_HOME", home.path()).run();
    assert!(at_home(&["clusters"])?.failed()?.contains("no resolver is named"));
    let exported = home.path().join("exported.json");
    fs::write(&exported, at_home(&["context", "export", "--context", &theirs])?.ok()?)?;
    at_home(&["context", "save", "--from", &exported.display().to_string()])?.ok()?;
    assert!(at_home(&["clusters"])?.ok()?.contains("Pending"));
    admin(&resolver, &["user", "remove", "ada"])?.ok()?;
    assert!(at_home(&["clusters"])?.failed()?.contains("was removed"));
    Ok(())
}
