//! OperatorGroups, their members' rights in other namespaces, and copied CSVs.

mod copies;
mod membership;
mod rights;
mod roles;

use olmfleet_testbed::*;

const V1: &str = "1.0.0";

/// Creates a further namespace for the stage.
fn tenant(s: &Stage, suffix: &str) -> Result<String> {
    let name = format!("{}-{suffix}", s.name);
    s.api.namespace(&name, json!({}))?;
    Ok(name)
}

/// Installs `bundle` in a group with that spec, and waits for it to succeed.
fn install(s: &Stage, group: Value, bundle: Bundle) -> Result<Value> {
    s.group(group)?;
    s.offer(std::slice::from_ref(&bundle))?;
    s.subscribe_to(bundle.name().trim_end_matches(&format!(".v{V1}")), json!({}))?;
    s.wait(CSV, &bundle.name(), "is Succeeded", is_succeeded)
}

/// Installs the stage's operator for those namespaces; with none, for all.
fn install_for(s: &Stage, targets: &[&str]) -> Result<Value> {
    install(s, json!({"targetNamespaces": targets}), s.bundle(V1))
}

fn retarget(s: &Stage, targets: &[&str]) -> Result<Value> {
    s.patch(OPERATOR_GROUP, "group", json!({"spec": {"targetNamespaces": targets}}))
}

/// Waits for a complete copy of the stage's operator.
fn copy(s: &Stage, namespace: &str) -> Result<Value> {
    s.api.wait(CSV, namespace, &s.csv_name(V1), "is a complete copy", |copy| {
        copy["status"]["phase"] == "Succeeded" && copy["status"]["reason"] == "Copied"
    })
}

fn no_copy(s: &Stage, namespace: &str) -> Result {
    s.api.gone(CSV, namespace, &s.csv_name(V1))
}

/// Waits until the operator has, or lacks, its namespaced permission in a namespace.
fn works_in(s: &Stage, namespace: &str, expected: bool) -> Result {
    until(&format!("whether {} may work in {namespace} is {expected}", s.name), || {
        Ok((s.may("list", "configmaps", namespace)? == expected).then_some(()))
    })
}

fn cleared(s: &Stage, type_: &str) -> Result<Value> {
    s.wait(OPERATOR_GROUP, "group", &format!("loses {type_}"), |g| condition(g, type_).is_none())
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// An admission policy that refuses writes, with the message "vetoed".
struct Veto<'a>(&'a Stage<'a>);

impl<'a> Veto<'a> {
    const API: &'static str = "admissionregistration.k8s.io/v1";

    /// Refuses writes of a resource for which the CEL `expression` holds. `probe` is such an object.
    fn start(
        s: &'a Stage<'a>,
        resource: &str,
        expression: &str,
        path: &str,
        probe: Value,
    ) -> Result<Self> {
        let object = |kind, spec| json!({"apiVersion": Self::API, "kind": kind, "metadata": {"name": s.name}, "spec": spec});
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]});
        let validation = json!({"expression": format!("!({expression})"), "message": "vetoed"});
        let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation], "failurePolicy": "Ignore"});
        s.api.create(object("ValidatingAdmissionPolicy", policy))?;
        let binding = json!({"policyName": s.name, "validationActions": ["Deny"]});
        s.api.create(object("ValidatingAdmissionPolicyBinding", binding))?;
        until("the policy is enforced", || {
            let answer = s.api.call("POST", &format!("{path}?dryRun=All"), &probe);
            Ok(answer.is_err_and(|error| format!("{error:#}").contains("vetoed")).then_some(()))
        })?;
        Ok(Self(s))
    }

    fn lift(self) -> Result {
        self.0.api.delete(
            Kind::new(Self::API, "validatingadmissionpolicybindings"),
            "",
            &self.0.name,
        )
    }
}
