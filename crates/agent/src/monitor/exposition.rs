//! Prometheus' classic text format.
//!
//! OpenMetrics libraries cannot write OLM's metrics: they know no summaries, and they would rename
//! the counter `csv_upgrade_count`.

use std::fmt::{Display, Write};

#[derive(Default)]
pub struct Page(String);

/// Adds samples to the metric that was declared last.
pub struct Family<'a> {
    text: &'a mut String,
    name: &'static str,
}

impl Page {
    pub fn gauge(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "gauge", help)
    }

    pub fn counter(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "counter", help)
    }

    pub fn summary(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "summary", help)
    }

    fn family(&mut self, name: &'static str, type_: &str, help: &str) -> Family<'_> {
        let _ = write!(self.0, "# HELP {name} {help}\n# TYPE {name} {type_}\n");
        Family { text: &mut self.0, name }
    }

    pub fn finish(self) -> String {
        self.0
    }
}

impl Family<'_> {
    pub fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.part("", labels, value);
    }

    /// A sample whose name has a suffix, such as `_sum`.
    pub fn part(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let pair = |(key, value): &(&str, &str)| {
            let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            format!("{key}=\"{value}\"")
        };
        let labels = match labels {
            [] => String::new(),
            _ => format!("{{{}}}", labels.iter().map(pair).collect::<Vec<_>>().join(",")),
        };
        let _ = writeln!(self.text, "{}{suffix}{labels} {value}", self.name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_value_cannot_start_another_sample() {
        let mut page = Page::default();
        page.gauge("up", "Help.").sample(&[("a", "\\\"} 1\nup 2"), ("b", "")], 1);
        let sample = r#"up{a="\\\"} 1\nup 2",b=""} 1"#;
        assert_eq!(page.finish(), format!("# HELP up Help.\n# TYPE up gauge\n{sample}\n"));
    }
}
