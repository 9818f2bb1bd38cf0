//! Runs the commands of docs/grpcurl.md, and checks the excerpts under them.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, ensure};
use olmfleet_testbed::simulated::Fleet;
use olmfleet_testbed::*;

const PAGE: &str = include_str!("../../docs/grpcurl.md");

/// The content of each fenced block.
fn blocks() -> impl Iterator<Item = &'static str> {
    PAGE.split("```").skip(1).step_by(2)
}

/// Whether the lines of the excerpt are lines of the output, in that order.
fn has_excerpt(output: &str, excerpt: &str) -> bool {
    let bare = |line: &str| line.trim().trim_end_matches(',').to_owned();
    let mut lines = output.lines().map(bare);
    excerpt.lines().map(bare).all(|wanted| match wanted.strip_suffix('…') {
        Some(start) => lines.any(|line| line.starts_with(start)),
        None => lines.any(|line| line == wanted),
    })
}

#[test]
fn every_rpc_is_in_the_cookbook() -> Result {
    let fleet = olmfleet_protocol::json::descriptors().get_service_by_name("olmfleet.v1.Fleet");
    for rpc in fleet.context("no such service")?.methods() {
        let calls = [format!("fleet {}", rpc.name()), format!("Fleet/{}", rpc.name())];
        let is_called = blocks().any(|block| calls.iter().any(|call| block.contains(call)));
        assert!(is_called, "docs/grpcurl.md has no example of {}", rpc.name());
    }
    Ok(())
}

#[test]
fn the_cookbook_works_as_written() -> Result {
    let (logs, files) = (logs("cookbook")?, Scratch::new()?);
    let (catalog, shop) = (files.path().join("catalog"), |version| Bundle::new("shop", version));
    let bundles = [shop("1.0.0"), shop("1.1.0").replaces("1.0.0"), Bundle::new("db", "2.0.0")];
    write_catalog(&catalog, &bundles)?;
    let resolver = Resolver::launch(binary()?.command(&["resolver"]), &logs.join("resolver.log"))?;
    let fleet = Fleet::of(&resolver)?;
    let join = |name, env| fleet.join(name, &[("env", env)]);
    let (canary, east, west) =
        (join("canary", "canary")?, join("east", "prod")?, join("west", "prod")?);
    east.edit("team", |team| team.subscribe("db", "main").manual = true);

    // Links, since the directory of one program may hold another version of the next.
    let tools = files.path().join("bin");
    fs::create_dir(&tools)?;
    for program in [programs::GRPCURL, programs::JQ, programs::OPENSSL] {
        let path = fs::canonicalize(program.path()?)?;
        std::os::unix::fs::symlink(&path, tools.join(path.file_name().context("no name")?))?;
    }
    std::os::unix::fs::symlink(binary()?.0, tools.join("olmfleet"))?;
    let path = format!("{}:{}", tools.display(), env::var("PATH")?);
    let mut blocks = blocks();
    let setup = blocks.next().and_then(|block| block.strip_prefix("sh\n")).context("no setup")?;
    let shell = |commands: &str| {
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", &[setup, commands].concat()])
            .current_dir(files.path());
        bash.env("PATH", &path)
            .env("CATALOG", &catalog)
            .env("OLMFLEET_CONTEXT", resolver.context());
        bash
    };

    while let Some(block) = blocks.next() {
        let commands = block.strip_prefix("sh\n").context(block)?;
        let excerpt =
            blocks.next().and_then(|block| block.strip_prefix("text\n")).context(block)?;
        if commands.contains("Preview") {
            // The rollout that follows stays at its first wave, where it can be paused.
            canary.edit("shop", |namespace| namespace.stalled = true);
        } else if commands.contains("GetOverview") {
            canary.edit("shop", |namespace| namespace.stalled = false);
        }
        if commands.contains("Watch") {
            let mut n = 0;
            let provoke = || {
                n += 1;
                west.edit(&format!("new-{n}"), |it| it.subscribe("db", "main").manual = true);
            };
            watch(shell(commands), &logs.join("watch.log"), excerpt, provoke)?;
        } else {
            repeat(|| shell(commands).run(), excerpt).context(commands)?;
        }
    }
    Ok(())
}

/// The fleet may take a moment to get where the page says, but no command may fail.
fn repeat(run: impl Fn() -> Result<Ran>, excerpt: &str) -> Result {
    until("the output has the excerpt", || match run().and_then(Ran::ok) {
        Ok(output) => {
            ensure!(has_excerpt(&output, excerpt), "it is\n{output}");
            Ok(Some(Ok(())))
        }
        Err(failure) => Ok(Some(Err(failure))),
    })?
}

fn watch(command: Command, log: &Path, excerpt: &str, mut provoke: impl FnMut()) -> Result {
    Process::start(command, log)?.until("the watch prints the excerpt", || {
        provoke();
        Ok(has_excerpt(&fs::read_to_string(log)?, excerpt).then_some(()))
    })
}
