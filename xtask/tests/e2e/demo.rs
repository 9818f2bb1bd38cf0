//! `cargo demo`.

use std::net::TcpStream;
use std::process::Command;

use olmfleet_testbed::*;

#[test]
fn upgrades_on_both_clusters_and_leaves_nothing_behind_when_killed() -> Result {
    let mut command = Command::new(env!("CARGO_BIN_EXE_testbed"));
    command.arg("demo");
    let log = logs("demo")?.join("demo.log");
    let mut demo = Process::start(command, &log)?;
    let said = demo.until("the demo is up", || {
        Ok(Some(std::fs::read_to_string(&log)?).filter(|said| said.contains("Ctrl-C stops")))
    })?;
    for cluster in ["east", "west"] {
        for csv in ["database.v2.3.0", "shop.v1.0.0", "shop.v1.1.0"] {
            assert!(said.contains(&format!("{cluster}      {csv} is Succeeded")), "{said}");
        }
    }
    assert!(said.contains("(telemetry.v1.0.0): Complete"), "{said}");
    assert!(
        said.lines().filter(|it| it.contains("Applied") && it.contains("upgrade shop")).count()
            == 2,
        "{said}"
    );
    let page = said.lines().find_map(|line| line.strip_prefix("There is a web page on http://"));
    assert_eq!(http_get(page.unwrap_or_default().trim_end_matches('/'), "/")?.0, 200);

    let suggested = said.lines().skip_while(|line| !line.starts_with("Try these"));
    let suggested: Vec<_> = suggested.filter(|line| line.starts_with("  ")).collect();
    let run = |line: &&str| Command::new("sh").args(["-c", line]).run()?.ok();
    let printed = suggested.iter().map(run).collect::<Result<String>>()?;
    assert!(printed.contains("olmfleet.v1.Fleet") && printed.contains("shop.v1.1.0"), "{printed}");

    let after =
        |flag| suggested.iter().filter_map(move |l| l.split_once(flag)?.1.split(' ').next());
    let mut addresses: Vec<_> = after("-plaintext ").map(str::to_owned).collect();
    for kubeconfig in after("--kubeconfig ") {
        let config: Value = serde_json::from_slice(&std::fs::read(kubeconfig)?)?;
        addresses.push(text(&config["clusters"][0]["cluster"]["server"]).replace("https://", ""));
    }
    assert!(addresses.len() > 2 && addresses.iter().all(|a| TcpStream::connect(a).is_ok()));
    demo.kill();
    until("its servers and files are gone", || {
        let listens = addresses.iter().any(|address| TcpStream::connect(address).is_ok());
        let has_files = after("--kubeconfig ").any(|file| std::path::Path::new(file).exists());
        Ok((!listens && !has_files).then_some(()))
    })
}
