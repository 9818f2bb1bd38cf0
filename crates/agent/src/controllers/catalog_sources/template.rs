//! The annotation that makes `spec.image` follow the cluster's Kubernetes version.

use olm_api::{CatalogSource, Condition};

const ANNOTATION: &str = "olm.catalogImageTemplate";
const VARIABLES: [&str; 3] =
    ["{kube_major_version}", "{kube_minor_version}", "{kube_patch_version}"];
pub const CONDITIONS: [&str; 2] = ["TemplatesHaveResolved", "ResolvedImage"];

pub fn of(source: &CatalogSource) -> Option<&String> {
    source.metadata.annotations.as_ref()?.get(ANNOTATION).filter(|text| !text.is_empty())
}

/// A template with the variables that we know filled in.
pub struct Filled(String);

impl Filled {
    /// `version` is as the API server gives it, such as `v1.34.3-eks-1`.
    pub fn new(template: &str, version: &str) -> Self {
        let numbers = version.split(|c: char| !c.is_ascii_digit()).filter(|n| !n.is_empty());
        let fill = |text: String, (variable, number)| text.replace(variable, number);
        Self(VARIABLES.into_iter().zip(numbers).fold(template.to_owned(), fill))
    }

    /// The image, unless a variable is left.
    pub fn image(&self) -> Option<&str> {
        (!self.0.contains(['{', '}'])).then_some(&self.0)
    }

    pub fn conditions(&self) -> [Condition; 2] {
        let (reason, message) = match self.image() {
            Some(_) => {
                ("AllTemplatesResolved", "catalog image reference was successfully resolved".into())
            }
            None => {
                ("UnableToResolve", format!("{ANNOTATION} may use only {}", VARIABLES.join(", ")))
            }
        };
        let condition = |type_: &str, message| Condition {
            type_: type_.into(),
            status: self.image().is_some().into(),
            reason: reason.into(),
            message,
            ..Condition::default()
        };
        [condition(CONDITIONS[0], message), condition(CONDITIONS[1], self.0.clone())]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_template_with_no_variable_left_gives_an_image() {
        let filled = |template| Filled::new(template, "v1.34.3-eks-1");
        assert_eq!(filled("a:v{kube_major_version}.{kube_minor_version}").image(), Some("a:v1.34"));
        assert_eq!(filled("a:{kube_patch_version}-{other}").image(), None);
    }
}
