//! One resolver and two clusters, each in its own process, as people see them.

use olmfleet_testbed::*;

fn grpcurl(resolver: &Resolver, flags: &[&str], words: &[&str]) -> Result<Ran> {
    let mut command = programs::GRPCURL.command()?;
    command.arg("-plaintext").args(flags).arg(&resolver.address).args(words).run()
}

fn decisions(resolver: &Resolver, filter: Value) -> Result<Vec<Value>> {
    let call = ["olmfleet.v1.Fleet/ListDecisions"];
    let page = grpcurl(resolver, &["-d", &filter.to_string()], &call)?.json()?;
    Ok(items(&page["decisions"]).to_vec())
}

fn ask(resolver: &Resolver, args: &[&str]) -> Result<Ran> {
    olmfleet(&[args, &["--context", &resolver.context()]].concat())
}

/// Waits until both clusters are connected and at rest, and returns their installed versions.
fn settled(resolver: &Resolver) -> Result<Vec<String>> {
    until("both clusters are at rest", || {
        let clusters = ask(resolver, &["clusters", "-o", "json"])?.json()?;
        let all = ask(resolver, &["subscriptions", "-p", "app", "-o", "json"])?.json()?;
        let connected = items(&clusters).iter().all(|c| c["state"] == "CLUSTER_STATE_CONNECTED");
        let resting = items(&all).iter().filter(|s| s["ready"] == true && s["findings"].is_null());
        let line = |s: &Value| format!("{} {}", text(&s["cluster"]), text(&s["installedVersion"]));
        Ok(Some(resting.map(line).collect::<Vec<_>>()).filter(|all| connected && all.len() == 2))
    })
}

#[test]
fn two_clusters_get_their_own_decisions_which_outlast_a_kill() -> Result {
    let catalog = Scratch::new()?;
    let app = |version| Bundle::new("app", version);
    let mut bundles = vec![app("1.0.0"), app("2.0.0").channel("fast")];
    write_catalog(catalog.path(), &bundles)?;
    let offer = format!("shared={}", catalog.path().display());
    let mut resolver = Resolver::start("fleet", &["--catalog", &offer])?;
    let (east, west) = (Cluster::start("fleet-east")?, Cluster::start("fleet-west")?);
    let _agents = (east.agent("east", &resolver, &[])?, west.agent("west", &resolver, &[])?);
    let stages = [Stage::on(&east, "app")?, Stage::on(&west, "app")?];
    let from = |channel| json!({"source": "shared", "sourceNamespace": "olm", "channel": channel});
    for (stage, channel, version) in
        [(&stages[0], "stable", "1.0.0"), (&stages[1], "fast", "2.0.0")]
    {
        stage.own_group()?;
        stage.subscribe(from(channel))?;
        stage.succeeded(version)?;
    }
    assert_eq!(settled(&resolver)?, ["east 1.0.0", "west 2.0.0"]);

    let services = grpcurl(&resolver, &[], &["list"])?.ok()?;
    assert!(services.contains("olmfleet.v1.Fleet") && services.contains("grpc.health.v1.Health"));
    let manual = grpcurl(&resolver, &[], &["describe", "olmfleet.v1.Fleet"])?.ok()?;
    assert!(manual.contains("Lists decisions, newest first"), "{manual}");
    let health = grpcurl(&resolver, &[], &["grpc.health.v1.Health/Check"])?.json()?;
    assert_eq!(health["status"], "SERVING");
    for (cluster, bundle) in [("east", "app.v1.0.0"), ("west", "app.v2.0.0")] {
        let planned = decisions(&resolver, json!({"cluster": cluster, "with_plans": true}))?;
        let chosen = &planned[0]["plans"][0]["bundles"][0];
        assert_eq!(chosen["name"], bundle);
        assert!(text(&chosen["catalog"]["digest"]).starts_with("sha256:"));
        assert!(ask(&resolver, &["history", text(&planned[0]["id"])])?.ok()?.contains(bundle));
    }

    let ids = |resolver: &Resolver| -> Result<Vec<Value>> {
        Ok(decisions(resolver, json!({}))?.iter().map(|decision| decision["id"].clone()).collect())
    };
    let before = ids(&resolver)?;
    resolver.restart()?;
    assert_eq!(settled(&resolver)?, ["east 1.0.0", "west 2.0.0"]);
    assert!(ids(&resolver)?.ends_with(&before));

    // A plan that the restart had duplicated would be there by the end of this upgrade.
    bundles.push(app("1.1.0").replaces("1.0.0"));
    write_catalog(catalog.path(), &bundles)?;
    stages[0].succeeded("1.1.0")?;
    assert_eq!(stages[0].list(INSTALL_PLAN, "")?.len(), 2);
    assert_eq!(stages[1].list(INSTALL_PLAN, "")?.len(), 1);

    stages[1].subscribe_to("ap", from("stable"))?;
    let failed = stages[1].condition(SUBSCRIPTION, "ap", "ResolutionFailed")?;
    let explained = ask(&resolver, &["explain", "west", "app/ap"])?.ok()?;
    assert!(!text(&failed["message"]).is_empty() && explained.contains(text(&failed["message"])));
    ask(&resolver, &["cluster", "label", "west", "env=prod"])?.ok()?;
    let table = ask(&resolver, &["subscriptions", "-l", "env=prod"])?.ok()?;
    assert!(table.contains("ResolutionFailed") && !table.contains("east"), "{table}");
    assert!(resolver.process.terminate()?.success());
    Ok(())
}
