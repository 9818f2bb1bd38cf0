//! Time and peak memory to load a file-based catalog, and one ten times its size.
//!
//! `cargo bench -p olmfleet-catalog --bench load -- DIR`, where DIR is an absolute path and holds
//! the catalog's files directly. Each load runs in a process of its own. Needs Linux.

use std::{
    env, fs,
    io::{BufWriter, Write},
    path::Path,
    process::Command,
    time::Instant,
};

use olmfleet_catalog::{CatalogBuilder, DiscardBlobs, documents};
use serde_json::Value;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const RUNS: usize = 7;
const SECONDS_GOAL: f64 = 0.5;
const MIB_GOAL: f64 = 40.0;
const GROWTH_GOAL: f64 = 12.0;

#[derive(serde::Serialize, serde::Deserialize)]
struct Cost {
    bundles: usize,
    seconds: f64,
    mib: f64,
}

fn main() -> Result {
    let args: Vec<String> = env::args().skip(1).filter(|arg| arg != "--bench").collect();
    match &args[..] {
        [flag, catalog] if flag == "--once" => load_once(catalog.as_ref()),
        [catalog] => compare(catalog.as_ref()),
        _ => Err("usage: cargo bench -p olmfleet-catalog --bench load -- DIR".into()),
    }
}

fn compare(catalog: &Path) -> Result {
    let tenfold = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tenfold-catalog");
    fs::create_dir_all(&tenfold)?;
    write_tenfold(catalog, &tenfold)?;
    let [small, large] = medians([catalog, &tenfold])?;
    fs::remove_dir_all(tenfold)?;
    for Cost { bundles, seconds, mib } in [&small, &large] {
        println!("{bundles:>7} bundles: {seconds:.3} s, {mib:.1} MiB");
    }
    let (time, memory) = (large.seconds / small.seconds, large.mib / small.mib);
    println!("ten times the size: {time:.1} times the time, {memory:.1} times the memory");
    let met = large.bundles == 10 * small.bundles
        && small.seconds < SECONDS_GOAL
        && small.mib < MIB_GOAL
        && time.max(memory) <= GROWTH_GOAL;
    let goal = format!("the goal is {SECONDS_GOAL} s, {MIB_GOAL} MiB and {GROWTH_GOAL} times");
    if met { Ok(()) } else { Err(goal.into()) }
}

/// Runs alternate, so that a busy spell of the machine falls on both catalogs alike.
fn medians(catalogs: [&Path; 2]) -> Result<[Cost; 2]> {
    let mut costs: [Vec<Cost>; 2] = Default::default();
    for _ in 0..RUNS {
        for (catalog, costs) in catalogs.iter().zip(&mut costs) {
            let output = Command::new(env::current_exe()?).arg("--once").arg(catalog).output()?;
            let failure = |_| String::from_utf8_lossy(&output.stderr).into_owned();
            costs.push(serde_json::from_slice(&output.stdout).map_err(failure)?);
        }
    }
    Ok(costs.map(|mut costs| {
        costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        costs.swap_remove(RUNS / 2)
    }))
}

fn load_once(catalog: &Path) -> Result {
    let start = Instant::now();
    let mut builder = CatalogBuilder::new(&DiscardBlobs);
    for file in fs::read_dir(catalog)? {
        let file = file?;
        builder.add_file(&file.file_name().to_string_lossy(), &fs::read(file.path())?)?;
    }
    let loaded = builder.finish()?;
    let seconds = start.elapsed().as_secs_f64();
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let mib = peak.ok_or("no VmHWM")?.trim().parse::<f64>()? / 1024.0;
    let cost = Cost { bundles: loaded.catalog.bundles().count(), seconds, mib };
    Ok(serde_json::to_writer(std::io::stdout(), &cost)?)
}

/// Ten copies in one file, which share no package, bundle or API.
fn write_tenfold(catalog: &Path, destination: &Path) -> Result {
    let mut output = BufWriter::new(fs::File::create(destination.join("catalog.json"))?);
    for file in fs::read_dir(catalog)? {
        let bytes = fs::read(file?.path())?;
        for copy in 'a'..='j' {
            for document in documents(&bytes) {
                let mut document = document?;
                rename(&mut document, copy, false);
                writeln!(output, "{document}")?;
            }
        }
    }
    Ok(output.flush()?)
}

fn rename(value: &mut Value, prefix: char, is_name: bool) {
    let names = ["name", "package", "packageName", "defaultChannel", "replaces", "skips", "group"];
    match value {
        Value::String(name) if is_name && !name.is_empty() => name.insert(0, prefix),
        Value::Array(items) => items.iter_mut().for_each(|item| rename(item, prefix, is_name)),
        Value::Object(fields) => {
            for (key, value) in fields {
                rename(value, prefix, names.contains(&key.as_str()));
            }
        }
        _ => {}
    }
}
