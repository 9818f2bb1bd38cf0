//! Disks that are damaged or full.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::*;

fn files(directory: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(directory)? {
        match entry?.path() {
            path if path.is_dir() => all.extend(files(&path)?),
            path => drop(all.insert(path.clone(), fs::read(path)?)),
        }
    }
    Ok(all)
}

fn ids(rig: &Rig, s: &Stage) -> Result<Vec<Value>> {
    Ok(rig.decisions(&s.name)?.iter().map(|decision| decision["id"].clone()).collect())
}

/// Waits until the resolver has given up, and returns its last words.
fn refusal(resolver: &mut Resolver) -> Result<String> {
    assert_eq!(resolver.process.wait()?.code(), Some(1), "{}", resolver.process.log());
    resolver.process.wait_for_log("error: ")
}

/// Spoils the first mention of a text, which is in a record that others follow.
fn spoil(content: &mut [u8], text: &str) {
    let at = content.windows(text.len()).position(|window| window == text.as_bytes());
    content[at.expect("the store mentions it")] ^= 0xff;
}

#[test]
fn a_store_that_is_damaged_beyond_repair_is_refused_and_left_as_it_is() -> Result {
    let cluster = cluster()?;
    let s = Stage::on(&cluster, "damaged")?;
    let mut rig = Rig::start(&cluster, "faults-damaged", &chain("damaged", 2))?;
    install(&s, "1.0.0")?;
    let history = ids(&rig, &s)?;
    rig.resolver.process.kill();
    let store = rig.resolver.data_dir().join("store");
    let journal = fs::read(store.join("journal"))?;
    fs::write(store.join("journal"), &journal[..journal.len() - 1])?;
    type Damage = fn(&mut Vec<u8>);
    let damages: [(&str, Damage); 5] = [
        ("records/db", |content| spoil(content, "decisions/")),
        ("records/db", |content| content.truncate(4096)),
        ("records/db", |content| content.fill(0x55)),
        ("records/db", Vec::clear),
        ("format", |content| content.fill(0)),
    ];
    for (file, damage) in damages {
        let whole = fs::read(store.join(file))?;
        let mut content = whole.clone();
        damage(&mut content);
        fs::write(store.join(file), content)?;
        let before = files(&store)?;
        rig.resolver.process.restart()?;
        let error = refusal(&mut rig.resolver)?;
        assert!(error.contains("the store is damaged"), "{error}");
        assert!(rig.resolver.process.log().contains("olmfleet restore"));
        assert!(files(&store)? == before, "the store was written to: {error}");
        fs::write(store.join(file), whole)?;
    }

    // What a start leaves that is killed at the wrong moment is no damage.
    fs::write(store.join("records/snap.00000000FFFFFFFF.generating"), "")?;
    // Content is known by its digest, so it is simply loaded again.
    for blob in files(&store.join("blobs"))?.keys() {
        fs::write(blob, "rubbish")?;
    }
    rig.resolver.restart()?;
    install(&s, "1.1.0")?;
    assert!(ids(&rig, &s)?.ends_with(&history));
    Ok(())
}

/// A small file system, which lasts as long as the process that has it mounted.
struct Disk {
    path: PathBuf,
    _holder: Process,
}

impl Disk {
    fn mount(at: &Path) -> Result<Self> {
        fs::create_dir(at)?;
        let mut command = programs::BUBBLEWRAP.command()?;
        command
            .args(["--unshare-user", "--bind", "/", "/", "--size", "16777216", "--tmpfs"])
            .arg(at);
        command.args(["sh", "-c", r#"echo "mounted by $$"; exec sleep 3600"#]);
        let _holder = Process::start(command, &at.with_extension("log"))?;
        let holder = _holder.wait_for_log("mounted by ")?.replace("mounted by ", "");
        Ok(Self { path: format!("/proc/{holder}/root{}", at.display()).into(), _holder })
    }

    /// Moves the resolver's data to a new one.
    fn under_resolver(rig: &mut Rig) -> Result<Self> {
        let disk = Self::mount(&rig.file("disk"))?;
        rig.resolver.process.kill();
        // It is sized for the volume that it is on.
        fs::remove_file(rig.resolver.data_dir().join("store/reserve"))?;
        for name in ["store", "admin"] {
            let (usual, moved) = (rig.resolver.data_dir().join(name), disk.path.join(name));
            std::process::Command::new("mv").args([&usual, &moved]).run()?.ok()?;
            std::os::unix::fs::symlink(moved, usual)?;
        }
        rig.resolver.restart().map(|()| disk)
    }

    fn fill(&self) -> Result {
        let mut ballast = fs::File::create(self.path.join("ballast"))?;
        let end = io::copy(&mut io::Read::take(io::repeat(1), 32 << 20), &mut ballast);
        assert_eq!(end.map_err(|error| error.kind()), Err(io::ErrorKind::StorageFull));
        Ok(())
    }

    fn free(&self) -> Result {
        Ok(fs::remove_file(self.path.join("ballast"))?)
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_full_disk_stops_only_new_work_and_loses_nothing() -> Result {
    let cluster = cluster()?;
    let s = Stage::on(&cluster, "full")?;
    let mut rig = Rig::start(&cluster, "faults-full", &chain("full", 2))?;
    let disk = Disk::under_resolver(&mut rig)?;
    rig.rejoin(&cluster, &["--data-dir", &disk.path.join("agent").display().to_string()])?;
    install(&s, "1.0.0")?;
    let history = ids(&rig, &s)?;

    disk.fill()?;
    // sled has up to half a mebibyte of room left in its file.
    let mut changes = 0;
    let refused = until("a change is refused", || {
        changes += 1;
        let labels = Vec::from_iter((0..60).map(|n| format!("{n:063}/{n:063}={changes:063}")));
        let labels = Vec::from_iter(labels.iter().map(String::as_str));
        let ran = rig.admin(&[&["cluster", "label", "east"], &labels[..]].concat())?;
        Ok((ran.code != Some(0)).then_some(ran.stderr))
    })?;
    assert!(refused.contains("No space left"), "{refused}");
    assert!(refusal(&mut rig.resolver)?.contains("No space left"));

    ask_for(&s, "1.1.0")?;
    let server = CatalogServer::start(&chain("full-other", 1))?;
    s.catalog_source("own", json!({"sourceType": "grpc", "address": server.address}))?;
    s.wait(CATALOG_SOURCE, "own", "names the cause", |source| {
        source["status"].to_string().contains("No space left")
    })?;
    s.delete(DEPLOYMENT, "full")?;
    s.exists(DEPLOYMENT, "full")?;

    // It starts on the room that it has set aside.
    rig.resolver.restart()?;
    assert!(ids(&rig, &s)?.ends_with(&history));
    disk.free()?;
    runs_alone(&s, "1.1.0")?;
    assert!(ids(&rig, &s)?.ends_with(&history));
    s.wait(CATALOG_SOURCE, "own", "is READY", |source| {
        source["status"]["connectionState"]["lastObservedState"] == "READY"
    })?;
    s.delete(CATALOG_SOURCE, "own")
}

#[test]
#[ignore = "needs user namespaces"]
fn uploads_leave_room_for_decisions() -> Result {
    let cluster = cluster()?;
    let (s, tenant) = (Stage::on(&cluster, "roomy")?, Stage::on(&cluster, "uploader")?);
    let mut rig = Rig::start(&cluster, "faults-uploads", &chain("roomy", 1))?;
    let _disk = Disk::under_resolver(&mut rig)?;
    tenant.catalog_source("catalog", json!({"sourceType": "configmap", "configMap": "content"}))?;
    tenant.own_group()?;
    // Each index has 2 MiB, on a disk of 16.
    for version in 0..10 {
        let package = format!("v{version}");
        let properties = json!([{"type": "padding", "value": "x".repeat(512 << 10)}]).to_string();
        let metadata = json!({"name": "csv", "annotations": {"olm.properties": properties}});
        let csvs = json!([{"metadata": metadata, "spec": {"version": "1.0.0"}}]);
        let channels = json!([{"name": "sole-channel", "currentCSV": "csv"}]);
        let packages = [&package, "a", "b", "c"]
            .map(|name| json!({"packageName": name, "channels": channels}));
        let data = json!({"clusterServiceVersions": csvs.to_string(), "packages": json!(packages).to_string()});
        tenant.apply(merge(catalog_config_map("content", &[]), &json!({"data": data})))?;
        tenant.subscribe(json!({"name": package}))?;
        tenant.wait(SUBSCRIPTION, "uploader", "is resolved against it", |subscription| {
            let conditions = subscription["status"]["conditions"].to_string();
            conditions.contains(&package) && conditions.contains("sole-channel")
        })?;
    }
    install(&s, "1.0.0")?;
    tenant.delete(SUBSCRIPTION, "uploader")?;
    tenant.delete(CATALOG_SOURCE, "catalog")
}
