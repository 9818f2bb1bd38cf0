//! Backups as an admin takes and restores them, and the files that every later version must open.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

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
