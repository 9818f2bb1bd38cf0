//! Compares our CRDs with another set, such as upstream's.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use olmfleet_testbed::*;

use crate::name;

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";
/// Keywords that can refuse a value. Ours may lack one, but not add or change it.
const LIMITS: [&str; 12] = [
    "format",
    "maxItems",
    "maxLength",
    "maximum",
    "minItems",
    "minLength",
    "minimum",
    "pattern",
    "type",
    "x-kubernetes-list-map-keys",
    "x-kubernetes-list-type",
    "x-kubernetes-validations",
];

/// Check that olmfleet's CRDs accept and keep all that the CRDs in a directory do
#[derive(clap::Args)]
pub struct Args {
    /// A directory of CustomResourceDefinition manifests
    directory: PathBuf,
}

impl Args {
    pub fn run(self) -> Result {
        let (ours, mut comparison) = (olm_api::crds(), Comparison::default());
        let theirs = read(&self.directory)?;
        for crd in &theirs {
            comparison.crd(named(&ours, name(crd)), crd);
        }
        for crd in ours.iter().filter(|crd| named(&theirs, name(crd)).is_null()) {
            comparison.faults.push(format!("{}: not in the directory", name(crd)));
        }
        let Comparison { faults, fields } = comparison;
        ensure!(faults.is_empty(), "the CRDs differ:\n{}", faults.join("\n"));
        println!("{} CRDs: all {fields} fields are accepted and kept", theirs.len());
        Ok(())
    }
}

/// The manifests in a directory.
pub fn read(directory: &Path) -> Result<Vec<Value>> {
    let read = || -> Result<Vec<Value>> {
        let mut crds = Vec::new();
        for entry in std::fs::read_dir(directory)? {
            for document in olmfleet_catalog::documents(&std::fs::read(entry?.path())?) {
                crds.push(document?);
            }
        }
        ensure!(!crds.is_empty(), "it holds no manifest");
        Ok(crds)
    };
    read().with_context(|| format!("cannot read {directory:?}"))
}

fn named<'a>(crds: &'a [Value], wanted: &str) -> &'a Value {
    crds.iter().find(|crd| name(crd) == wanted).unwrap_or(&Value::Null)
}

#[derive(Default)]
struct Comparison {
    faults: Vec<String>,
    fields: usize,
}

impl Comparison {
    fn same(&mut self, at: &str, what: &str, ours: &Value, theirs: &Value) {
        if ours != theirs {
            self.faults.push(format!("{at}: {what} is {ours}, not {theirs}"));
        }
    }

    fn crd(&mut self, ours: &Value, theirs: &Value) {
        let (at, ours, theirs) = (name(theirs), &ours["spec"], &theirs["spec"]);
        for key in ["group", "names", "scope"] {
            self.same(at, key, &ours[key], &theirs[key]);
        }
        for theirs in items(&theirs["versions"]) {
            let at = format!("{at}/{}", text(&theirs["name"]));
            let ours = items(&ours["versions"]).iter().find(|ours| ours["name"] == theirs["name"]);
            let ours = ours.unwrap_or(&Value::Null);
            for key in ["served", "storage", "subresources"] {
                self.same(&at, key, &ours[key], &theirs[key]);
            }
            self.same(&at, "the list of columns", &columns(ours), &columns(theirs));
            self.schema(
                &at,
                &ours["schema"]["openAPIV3Schema"],
                &theirs["schema"]["openAPIV3Schema"],
            );
        }
    }

    fn schema(&mut self, at: &str, ours: &Value, theirs: &Value) {
        self.limits(at, ours, theirs);
        if theirs[PRESERVE] == true {
            self.same(at, PRESERVE, &ours[PRESERVE], &theirs[PRESERVE]);
        }
        let properties = theirs["properties"].as_object().into_iter().flatten();
        let properties = properties.map(|(key, theirs)| (&**key, &ours["properties"][key], theirs));
        let members = ["items", "additionalProperties"].map(|key| ("*", &ours[key], &theirs[key]));
        for (key, our_part, their_part) in properties.chain(members) {
            let at = format!("{at}.{key}");
            self.fields += usize::from(key != "*");
            if their_part.is_null() {
                continue;
            } else if !our_part.is_null() {
                self.schema(&at, our_part, their_part);
            } else if ours[PRESERVE] == true {
                self.fields += count_fields(their_part);
            } else {
                self.faults.push(format!("{at}: would be dropped"));
            }
        }
    }

    fn limits(&mut self, at: &str, ours: &Value, theirs: &Value) {
        // No integer in Kubernetes is wider than int64.
        for key in LIMITS.into_iter().filter(|key| !ours[key].is_null() && ours[key] != "int64") {
            self.same(at, key, &ours[key], &theirs[key]);
        }
        self.same(at, "the default", &ours["default"], &theirs["default"]);
        let within = |few: &Value, many: &Value| items(few).iter().all(|x| items(many).contains(x));
        if !within(&ours["required"], &theirs["required"]) {
            self.same(at, "required", &ours["required"], &theirs["required"]);
        }
        let (our_values, their_values) = (&ours["enum"], &theirs["enum"]);
        if !our_values.is_null() && (their_values.is_null() || !within(their_values, our_values)) {
            self.same(at, "enum", our_values, their_values);
        }
    }
}

fn columns(version: &Value) -> Value {
    let columns = items(&version["additionalPrinterColumns"]).iter();
    columns.map(|c| json!([c["name"], c["type"], c["jsonPath"], c["priority"]])).collect()
}

fn count_fields(schema: &Value) -> usize {
    let properties = schema["properties"].as_object().into_iter().flatten();
    let members = ["items", "additionalProperties"].into_iter().filter_map(|key| schema.get(key));
    properties.map(|(_, field)| 1 + count_fields(field)).chain(members.map(count_fields)).sum()
}
