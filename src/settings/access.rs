//! Roles, and what a token or a person is granted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Scope;

/// A reporter may only tell of changes. From the viewer on, each may do all that those before it may.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
    sqlx::Type,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Reporter,
    Viewer,
    Approver,
    Operator,
    Admin,
}

/// A role on some stacks.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    pub role: Role,
    pub stacks: Scope,
}

/// Whoever acts: a person, a named token or the admin token.
#[derive(Clone, Debug, Default, sqlx::FromRow)]
pub struct Principal {
    /// A person's has an `@`, which no token's has.
    pub name: String,
    pub person_id: Option<i64>,
    pub groups: Vec<String>,
}

impl Role {
    pub fn includes(self, other: Self) -> bool {
        self >= other && (other != Self::Reporter || !matches!(self, Self::Viewer | Self::Approver))
    }
}

impl Principal {
    pub fn token(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// A person stays the same under a new name, and a name stays the same at a new provider.
    pub fn is(&self, other: &Self) -> bool {
        self.name == other.name || (self.person_id.is_some() && self.person_id == other.person_id)
    }

    /// `entry` is the name of a group, a person or a token, perhaps with its kind before it.
    pub fn is_named_by(&self, entry: &str) -> bool {
        let is_member = |group: &str| self.groups.iter().any(|it| it == group);
        entry.strip_prefix("group:").map_or_else(
            || self.is_called(entry) || (!entry.contains('@') && is_member(entry)),
            is_member,
        )
    }

    pub(super) fn is_called(&self, entry: &str) -> bool {
        match self.person_id {
            Some(_) => entry.strip_prefix("person:").unwrap_or(entry).to_lowercase() == self.name,
            None => entry.strip_prefix("token:").unwrap_or(entry) == self.name,
        }
    }
}
