//! `olmfleet catalog graph`.

use std::collections::HashMap;

use olmfleet_catalog::{Channel, Entry, Package};
use olmfleet_model::BundleName;

use super::{Source, find};
use crate::failure::WithHint;
use crate::output::{print, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// The package
    package: String,
    /// Show only this channel
    #[arg(long)]
    channel: Option<String>,
    /// Output format
    #[arg(short = 'o', long = "output", value_enum, default_value_t, value_name = "FORMAT")]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Mermaid,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let catalog = self.source.browse(Some(&self.package)).await?;
        let package = find(&catalog, &self.package)?;
        if let Some(problem) = catalog.withheld(&self.package, self.channel.as_deref()) {
            anyhow::bail!("{problem}");
        }
        let channels = match &self.channel {
            Some(name) => std::slice::from_ref(find_channel(package, name)?),
            None => package.channels(),
        };
        Ok(print(&match self.format {
            Format::Text => channels.iter().map(|channel| text(package, channel)).collect(),
            Format::Mermaid => mermaid(package, channels),
        })?)
    }
}

fn find_channel<'a>(package: &'a Package, name: &str) -> anyhow::Result<&'a Channel> {
    let known: Vec<_> = package.channels().iter().map(|channel| channel.name.as_str()).collect();
    let missing = || anyhow::anyhow!("package {} has no channel {name}", package.name);
    package.channel(name).ok_or_else(missing).hint(format!("it has {}", known.join(", ")))
}

fn title(package: &Package, channel: &Channel) -> String {
    let default = if channel.name == package.default_channel().name { " (default)" } else { "" };
    let deprecated = if channel.deprecation.is_some() { " (deprecated)" } else { "" };
    format!("{}{default}{deprecated}", channel.name)
}

/// The entries in the order in which resolution prefers them.
fn text(package: &Package, channel: &Channel) -> String {
    let row = |(position, entry): (usize, &Entry)| {
        let note = match position {
            0 => " (head)",
            _ if position >= channel.ordered().len() => " (skipped)",
            _ => "",
        };
        [
            format!("{}{note}", entry.bundle.name),
            entry.replaces.as_ref().map(ToString::to_string).unwrap_or_default(),
            entry.skip_range.as_ref().map(ToString::to_string).unwrap_or_default(),
            entry.skips.iter().map(BundleName::as_str).collect::<Vec<_>>().join(","),
        ]
    };
    let rows = channel.entries().iter().enumerate().map(row);
    let table = table(["BUNDLE", "REPLACES", "SKIP RANGE", "SKIPS"], rows);
    format!("Channel {}\n{table}\n\n", title(package, channel))
}

/// Arrows lead from older to newer. A `skipRange` is written in its node: as arrows it would
/// join nearly every pair.
fn mermaid(package: &Package, channels: &[Channel]) -> String {
    let mut lines = vec!["flowchart LR".to_owned()];
    for (c, channel) in channels.iter().enumerate() {
        lines.push(format!("  subgraph c{c}[\"{}\"]", escaped(&title(package, channel))));
        let mut nodes = HashMap::new();
        for (n, entry) in channel.entries().iter().enumerate() {
            let range = entry.skip_range.as_ref().map(|range| escaped(range.as_str()));
            let range = range.map(|range| format!("<br>from {range}")).unwrap_or_default();
            lines.push(format!("    c{c}n{n}[\"{}{range}\"]", escaped(entry.bundle.name.as_str())));
            nodes.insert(&entry.bundle.name, n);
        }
        for (newer, entry) in channel.entries().iter().enumerate() {
            let replaces = entry.replaces.iter().map(|name| (name, "-->"));
            for (name, arrow) in replaces.chain(entry.skips.iter().map(|name| (name, "-.->"))) {
                let next = nodes.len();
                let older = *nodes.entry(name).or_insert_with(|| {
                    let label = escaped(name.as_str());
                    lines.push(format!("    c{c}n{next}([\"{label}<br>not in the channel\"])"));
                    next
                });
                lines.push(format!("    c{c}n{older} {arrow} c{c}n{newer}"));
            }
        }
        lines.push("  end".into());
    }
    lines.join("\n")
}

/// Writes all but plain characters as Mermaid's entity codes, so that a name stays text.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        c if c.is_alphanumeric() || " .-+=()".contains(c) => c.to_string(),
        c => format!("#{};", u32::from(c)),
    };
    text.chars().map(escape).collect()
}
