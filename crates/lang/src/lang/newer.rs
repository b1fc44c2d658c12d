//! What releases after the reference have added, so that a refusal can say so.

use std::fmt::Display;

use super::Diagnostic;

/// The OpenTofu release whose behaviour this engine has.
pub const LANGUAGE_VERSION: semver::Version = semver::Version::new(1, 12, 6);

/// A release that has something which the reference lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    OpenTofu1_13,
    Terraform1_14,
    Terraform1_15,
}

const FUNCTIONS: [&str; 12] = [
    "assumeequal",
    "assumelistlength",
    "assumelistlengthmax",
    "assumelistlengthmin",
    "assumemaplength",
    "assumemaplengthmax",
    "assumemaplengthmin",
    "assumenotnull",
    "assumesetlength",
    "assumesetlengthmax",
    "assumesetlengthmin",
    "assumestringprefix",
];

impl Release {
    pub(super) fn of_function(name: &str) -> Option<Self> {
        FUNCTIONS.contains(&name).then_some(Self::OpenTofu1_13)
    }

    /// A sentence that names `feature` as this release's.
    pub fn introduces(self, feature: impl Display) -> String {
        let release = match self {
            Self::OpenTofu1_13 => "OpenTofu 1.13",
            Self::Terraform1_14 => "Terraform 1.14",
            Self::Terraform1_15 => "Terraform 1.15",
        };
        let semver::Version { major, minor, .. } = LANGUAGE_VERSION;
        format!("{feature} is new in {release}, and aplomb implements OpenTofu {major}.{minor}")
    }

    pub fn refuse(self, feature: impl Display) -> Diagnostic {
        Diagnostic::error(self.introduces(feature))
    }
}
