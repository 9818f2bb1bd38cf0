//! What the commands that ask about the fleet have in common.

use std::fs;
use std::process::Command;

use olmfleet_testbed::simulated::Fleet;
use olmfleet_testbed::*;

/// With and without the characters that make YAML quote a string.
const HOSTILE: [&str; 2] = ["a\x1b[2J\u{9b}\r\nb\u{7f}", "c\u{202e}d"];

#[test]
fn every_format_says_the_same_and_none_can_drive_the_terminal() -> Result {
    let catalog = Scratch::new()?;
    write_catalog(catalog.path(), &[Bundle::new("shop", "1.0.0")])?;
    let offer = format!("--catalog=main={}", catalog.path().display());
    let resolver = Resolver::start("cli", &[&offer])?;
    let fleet = Fleet::of(&resolver)?;
    let (east, west) = (fleet.join("east", &[("env", "prod")])?, fleet.join("west", &[])?);
    east.edit("shop", |namespace| namespace.subscribe("shop", "main").manual = false);
    for package in HOSTILE {
        west.edit("odd", |namespace| namespace.subscribe(package, "main").manual = false);
    }
    east.settle()?;
    west.settle()?;
    let run = |args: &[&str]| olmfleet(&[args, &["--context", &resolver.context()]].concat());
    let status = until("all is counted", || {
        Ok(Some(run(&["status"])?.ok()?).filter(|it| it.contains("1 healthy, 2 blocked")))
    })?;
    assert!(status.starts_with("Clusters:       2 connected\n"), "{status}");

    let explained = format!("odd/{}", HOSTILE[0]);
    let commands: [&[&str]; 4] = [
        &["status"],
        &["subscriptions", "--cause", "ResolutionFailed"],
        &["history", "--cluster", "west"],
        &["explain", "west", &explained],
    ];
    for command in commands {
        let print = |format| run(&[command, &["-o", format]].concat())?.ok();
        let [text, json, yaml] = [print("text")?, print("json")?, print("yaml")?];
        for output in [&text, &json, &yaml] {
            let is_plain = |c: char| c == '\n' || (' '..='~').contains(&c);
            assert!(output.chars().all(is_plain), "{command:?} printed {output:?}");
        }
        assert!(text.contains("a\\u001b[2J"), "{text}");
        // The two were asked for at different times, between which an outcome may come in.
        until("JSON and YAML agree", || {
            let [json, yaml] = [print("json")?, print("yaml")?];
            let read = olmfleet_catalog::documents(format!("{yaml}\n").as_bytes()).next();
            let from_json: Value = serde_json::from_str(&json)?;
            anyhow::ensure!(read.transpose()? == Some(from_json), "{json}\n{yaml}");
            Ok(Some(()))
        })?;
    }
    let overview = run(&["status", "-o", "json"])?.json()?;
    assert_eq!(overview["operators"][0]["package"], HOSTILE[0]);

    let selected = run(&["status", "-l", "env=prod", "-o", "json"])?.json()?;
    assert_eq!(selected["subscriptions"], json!({"healthy": 1}));
    assert!(run(&["status", "-l", "env in"])?.failed()?.contains("selector"));
    assert!(!run(&["subscriptions", "--health", "blocked"])?.ok()?.contains("east"));
    drop(west);
    until("west is offline", || {
        let offline = run(&["clusters", "--state", "offline"])?.ok()?;
        Ok((offline.contains("west") && !offline.contains("east")).then_some(()))
    })
}

#[test]
fn nothing_stale_reads_as_live_and_nothing_undone_as_done() -> Result {
    let catalog = Scratch::new()?;
    write_catalog(catalog.path(), &[Bundle::new("shop", "1.0.0")])?;
    let offer = format!("--catalog=main={}", catalog.path().display());
    let mut resolver = Resolver::start("cli-truth", &[&offer])?;
    let (fleet, context) = (Fleet::of(&resolver)?, resolver.context());
    let run = |args: &[&str]| olmfleet(&[args, &["--context", &context]].concat());
    let shows = |args: &[&str], fragments: &[&str]| {
        until(&format!("{args:?} shows {fragments:?}"), || {
            let said = run(args)?.ok()?;
            let has_all = |line: &str| fragments.iter().all(|fragment| line.contains(fragment));
            anyhow::ensure!(said.lines().any(has_all), "{said}");
            Ok(Some(said))
        })
    };
    let (mut east, west) = (fleet.join("east", &[])?, fleet.join("west", &[])?);
    for agent in [&east, &west] {
        agent.edit("runs", |namespace| namespace.subscribe("shop", "main").manual = false);
    }
    east.edit("waits", |namespace| namespace.subscribe("shop", "main").manual = true);
    east.edit("fails", |namespace| {
        namespace.crashing.insert("shop.v1.0.0".into());
        namespace.subscribe("shop", "main");
    });
    shows(&["status"], &["2 healthy, 1 blocked, 1 failed"])?;
    east.settle()?;
    for (namespace, outcome) in [
        ("runs", "Applied"),
        ("waits", "Blocked(RequiresApproval)"),
        ("fails", "Failed(OperatorFailed)"),
    ] {
        let history = ["history", "-c", "east", "-n", namespace];
        let said = shows(&history, &[outcome, "install shop.v1.0.0"])?;
        assert_eq!(said.contains("Applied"), namespace == "runs", "{said}");
        let mut lines =
            Vec::from_iter(said.lines().map(|line| line.split_once(namespace).unzip().1));
        lines.dedup();
        assert_eq!(lines.len(), said.lines().count(), "{said}");
    }
    for command in ["status", "subscriptions", "history"] {
        assert!(run(&[command, "-l", "env=typo"])?.failed()?.contains("no cluster matches"));
    }

    run(&["cluster", "revoke", "west"])?.ok()?;
    shows(&["subscriptions"], &["west", "Revoked (last known: Succeeded)"])?;
    let crashed = jiff::Timestamp::now();
    resolver.process.kill();
    east.disconnect();
    resolver.restart()?;
    let clusters = run(&["clusters", "-o", "json"])?.json()?;
    let offline_since: jiff::Timestamp = text(&clusters[0]["stateTime"]).parse()?;
    assert!(offline_since >= crashed, "{clusters}");
    shows(&["status"], &["Subscriptions:  1 blocked, 1 failed, 1 unknown"])?;
    let unknown =
        shows(&["subscriptions", "--health=unknown"], &["Offline (last known: Succeeded)"])?;
    assert_eq!(unknown.lines().count(), 2, "{unknown}");
    assert_eq!(run(&["subscriptions", "--health=healthy", "-o", "json"])?.json()?, json!([]));
    assert!(run(&["explain", "east", "runs/shop"])?.ok()?.starts_with("Cluster east is offline"));

    fs::write(catalog.path().join("broken.json"), "{")?;
    shows(&["status"], &["main", "the rest"])?;
    fs::remove_dir_all(catalog.path())?;
    shows(&["status"], &["main", "old content"]).map(drop)
}

#[test]
fn a_rollback_and_its_progress_are_a_stream_of_documents() -> Result {
    let (files, shop) = (Scratch::new()?, |version| Bundle::new("shop", version));
    let (catalog, object) = (files.path().join("catalog"), files.path().join("object.json"));
    write_catalog(&catalog, &[shop("1.0.0"), shop("1.1.0").replaces("1.0.0")])?;
    let resolver =
        Resolver::start("cli-stream", &[&format!("--catalog=main={}", catalog.display())])?;
    let _east = Fleet::of(&resolver)?.join("east", &[])?;
    let run = |args: &[&str]| olmfleet(&[args, &["--context", &resolver.context()]].concat())?.ok();
    until("east is connected", || Ok(run(&["clusters"])?.contains("Connected").then_some(())))?;
    for version in ["1.0.0", "1.1.0"] {
        let declared = json!({
            "apiVersion": "olmfleet.io/v1", "kind": "FleetSubscription", "metadata": {"name": "shop"},
            "spec": {"namespace": "shop", "catalog": "main", "package": "shop", "version": version, "rollout": {"stableFor": "0s"}},
        });
        fs::write(&object, declared.to_string())?;
        run(&["apply", "-f", &object.to_string_lossy()])?;
        assert!(
            run(&["rollout", "status", "shop", "--watch"])?.contains("[####################] 1/1")
        );
    }
    let yaml = run(&["rollback", "shop", "-o", "yaml"])?;
    let documents: Vec<_> =
        olmfleet_catalog::documents(yaml.as_bytes()).collect::<Result<_, _>>()?;
    assert_eq!(documents[0]["rollout"]["name"], "shop", "{yaml}");
    assert_eq!(documents[documents.len() - 1]["phase"], "RolledBack", "{yaml}");
    Ok(())
}

#[test]
fn a_replica_counts_the_clusters_of_another() -> Result {
    let logs = logs("cli-replicas")?;
    let postgres = Postgres::start(Some(&logs.join("postgres.log")))?;
    let url = postgres.database()?;
    let start = |log| crate::storage::replica(&postgres, &url, &logs.join(log), &[]);
    let (holder, other) = (start("holder.log")?, start("other.log")?);
    let shows = |expected: &str| {
        until(expected, || {
            let status = olmfleet(&["status", "--context", &other.context()])?.ok()?;
            anyhow::ensure!(status.starts_with(expected), "{status}");
            Ok(Some(()))
        })
    };
    shows("Clusters:       none")?;
    let mut east = Fleet::of(&holder)?.join("east", &[])?;
    east.edit("shop", |namespace| namespace.subscribe("shop", "absent").manual = false);
    shows("Clusters:       1 connected\nSubscriptions:  1 blocked")?;
    east.disconnect();
    shows("Clusters:       1 offline\nSubscriptions:  1 blocked")
}

#[test]
fn bash_completes_commands_and_their_flags() -> Result {
    let files = Scratch::new()?;
    let script = files.path().join("olmfleet.bash");
    fs::write(&script, olmfleet(&["completions", "bash"])?.ok()?)?;
    let complete = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _olmfleet olmfleet "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}""#;
    for (typed, expected) in [("stat", "status\n"), ("rollout status --wa", "--watch\n")] {
        let mut bash = Command::new("bash");
        bash.args(["-c", complete]).arg(&script).arg("olmfleet").args(typed.split(' '));
        assert_eq!(bash.run()?.ok()?, expected);
    }
    assert!(olmfleet(&["completions", "zsh"])?.ok()?.starts_with("#compdef olmfleet"));
    assert!(olmfleet(&["completions", "dos"])?.failed()?.contains("fish"));
    Ok(())
}
