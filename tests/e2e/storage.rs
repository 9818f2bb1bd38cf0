//! Backups as an admin takes and restores them, and the files that every later version must open.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use olmfleet_e2e::simulated::Fleet;
use olmfleet_e2e::*;

fn admin(resolver: &Resolver, args: &[&str]) -> Result<Ran> {
    olmfleet(&[args, &["--context", &resolver.context()]].concat())
}

/// A resolver with TLS, on PostgreSQL.
pub fn replica(postgres: &Postgres, url: &str, log: &Path, flags: &[&str]) -> Result<Resolver> {
    let mut command = binary()?.command(&[&["resolver"], flags].concat());
    command.env("OLMFLEET_STORE", url).env("OLMFLEET_STORE_CA", postgres.ca());
    Resolver::launch(command, log)
}

#[test]
fn a_fleet_moves_from_a_data_directory_to_postgres() -> Result {
    let (logs, files) = (logs("storage-move")?, Scratch::new()?);
    let at = |name: &str| files.path().join(name).display().to_string();
    let mut old = Resolver::launch(binary()?.command(&["resolver"]), &logs.join("old.log"))?;
    admin(&old, &["cluster", "add", "east", "--label=env=prod"])?.ok()?;
    let token = admin(&old, &["user", "add", "vera"])?.ok()?;

    let refused = admin(&old, &["backup", &at("backup"), "--token", token.trim()])?.failed()?;
    assert!(refused.contains("which is for admins"), "{refused}");
    assert_eq!(fs::read_dir(files.path())?.count(), 0);
    admin(&old, &["backup", &at("backup")])?.ok()?;
    assert_eq!(fs::metadata(at("backup"))?.permissions().mode() & 0o777, 0o600);
    assert!(admin(&old, &["backup", &at("backup")])?.failed()?.contains("exists already"));
    let piped = binary()?.command(&["backup", "-", "--context", &old.context()]).output()?;
    fs::write(at("cut"), &piped.stdout[..piped.stdout.len() - 1])?;
    fs::write(at("piped"), piped.stdout)?;
    old.process.kill();

    let into = |file: &str, directory: &str| olmfleet(&["restore", file, "--data-dir", directory]);
    let used = old.data_dir().display().to_string();
    assert!(into(&at("backup"), &used)?.failed()?.contains("a restore overwrites nothing"));
    assert!(into(&at("cut"), &at("new/data"))?.failed()?.contains("cut short"));
    assert!(!Path::new(&at("new")).exists());
    let mut restore = binary()?.command(&["restore", "-", "--data-dir", &at("new/data")]);
    restore.stdin(fs::File::open(at("piped"))?).run()?.ok()?;

    let postgres = Postgres::start(Some(&logs.join("postgres.log")))?;
    let (url, ca) = (postgres.database()?, postgres.ca().display().to_string());
    let restore = ["restore", &at("backup"), "--store", &url, "--store-ca", &ca];
    let said = olmfleet(&restore)?.ok()? + &olmfleet(&restore)?.failed()?;
    assert!(said.contains("Restored") && said.contains("overwrites nothing"), "{said}");
    let new = replica(&postgres, &url, &logs.join("new.log"), &[])?;

    // The old admin's certificate, the old CA and the old token all still count.
    let ask = |args: &[&str]| admin(&old, &[args, &["--resolver", &new.url()]].concat())?.ok();
    assert!(ask(&["clusters", "-l", "env=prod", "--token", token.trim()])?.contains("east"));
    assert_eq!(ask(&["audit"])?.matches("Backup").count(), 1);
    assert!(!(said + &new.process.log()).contains(postgres.password()));
    Ok(())
}

fn format_1(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("formats/1").join(file)
}

/// Checks for the fleet that `formats/README.md` describes, and that it can go on.
fn has_the_fleet_of_format_1(resolver: &Resolver) -> Result {
    let ca = fs::read_to_string(format!("{}/ca.crt", resolver.context()))?;
    assert_eq!(ca, fs::read_to_string(format_1("ca.crt"))?);
    let rows = |args: &[&str], fields: &[&str]| -> Result<Vec<String>> {
        let listed = admin(resolver, &[args, &["-o", "json"]].concat())?.json()?;
        let cell = |row: &Value, field| row.pointer(field).map_or("-", text).to_owned();
        let row = |row| fields.iter().map(|field| cell(row, field)).collect::<Vec<_>>().join(" ");
        Ok(items(&listed).iter().map(row).collect())
    };
    let clusters = [
        "east prod CLUSTER_STATE_OFFLINE",
        "gone - CLUSTER_STATE_REVOKED",
        "new - CLUSTER_STATE_PENDING",
        "west prod CLUSTER_STATE_OFFLINE",
    ];
    assert_eq!(rows(&["clusters"], &["/name", "/labels/env", "/state"])?, clusters);
    assert_eq!(
        rows(&["subscriptions"], &["/cluster", "/currentCsv", "/reason"])?,
        [
            "east shop.v2.0.0 Succeeded",
            "east till.v1.0.0 RequiresApproval",
            "west shop.v1.0.0 Succeeded"
        ]
    );
    assert_eq!(
        rows(&["history", "--with-plans"], &["/cluster", "/plans/0/bundles/0/name"])?,
        ["east till.v1.0.0", "east shop.v2.0.0", "west shop.v1.0.0", "east shop.v1.0.0"]
    );
    assert_eq!(
        rows(&["user", "list"], &["/name", "/role"])?,
        ["admin ROLE_ADMIN", "vera ROLE_VIEWER"]
    );
    assert!(
        rows(&["audit"], &["/action", "/target"])?.contains(&"RevokeCluster cluster/gone".into())
    );
    let said = |args: &[&str]| admin(resolver, args)?.ok();
    let objects = said(&["get", "-o", "yaml"])?;
    assert!(objects.contains("kind: Catalog") && objects.contains("canary"), "{objects}");
    assert!(said(&["rollout", "status", "shop"])?.contains("Paused"));

    // A newcomer gets the release before the paused one, whose content is only in the blobs.
    let north = Fleet::of(resolver)?.join("north", &[("env", "prod")])?;
    let content = until("the newcomer has a plan", || {
        let plans = north.view("shop").plans.into_values();
        Ok(plans.flat_map(|plan| plan.bundles).next())
    })?;
    assert_eq!(content.0.as_str(), "shop.v1.0.0");
    assert!(!block_on(north.link().fetch(content.1.parse()?))?.is_empty());
    Ok(())
}

#[test]
fn the_store_and_the_backup_of_format_1_open_whole() -> Result {
    let (logs, files) = (logs("storage-format-1")?, Scratch::new()?);
    let backup = files.path().join("backup").display().to_string();
    let mut gunzip = Command::new("gzip");
    gunzip.arg("-dc").arg(format_1("backup.gz")).stdout(fs::File::create(&backup)?).run()?.ok()?;

    let mut resolver = Resolver::launch(binary()?.command(&["resolver"]), &logs.join("sled.log"))?;
    let data = resolver.data_dir().display().to_string();
    let mut untar = Command::new("tar");
    untar.arg("-xzf").arg(format_1("store.tar.gz")).args(["-C", &data]);
    for mut fill in [untar, binary()?.command(&["restore", &backup, "--data-dir", &data])] {
        resolver.process.kill();
        fs::remove_dir_all(resolver.data_dir().join("store"))?;
        fs::remove_dir_all(resolver.context())?;
        fill.run()?.ok()?;
        resolver.restart()?;
        has_the_fleet_of_format_1(&resolver)?;
    }

    let postgres = Postgres::start(Some(&logs.join("postgres.log")))?;
    let (url, ca) = (postgres.database()?, postgres.ca().display().to_string());
    olmfleet(&["restore", &backup, "--store", &url, "--store-ca", &ca])?.ok()?;
    has_the_fleet_of_format_1(&replica(&postgres, &url, &logs.join("replica.log"), &[])?)
}
