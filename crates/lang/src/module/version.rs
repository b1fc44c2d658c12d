//! Version constraints, such as `>= 1.2, < 2.0` and `~> 3.7`.

use std::fmt;
use std::str::FromStr;

use semver::Version;

/// Every clause must hold. With none, any release will do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VersionConstraint(Vec<Clause>);

#[derive(Clone, Debug, PartialEq)]
struct Clause {
    operator: &'static str,
    version: Version,
    /// How many of the three numbers were written, which `~>` depends on.
    written: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a version constraint, such as \"~> 3.7\" or \">= 1.2, < 2.0\"")]
pub struct InvalidConstraint(String);

impl VersionConstraint {
    pub fn allows(&self, version: &Version) -> bool {
        // A pre-release is chosen only by naming it.
        let named = |clause: &Clause| clause.operator == "=" && clause.allows(version);
        (version.pre.is_empty() || self.0.iter().any(named))
            && self.0.iter().all(|clause| clause.allows(version))
    }

    /// For modules, `~> 1` has no upper bound, and a pre-release must be all that is asked for.
    pub fn allows_module(&self, version: &Version) -> bool {
        if !version.pre.is_empty() {
            return self.0.len() == 1 && self.allows(version);
        }
        self.0.iter().all(|clause| match clause.operator {
            "~>" if !clause.version.pre.is_empty() => false,
            "~>" if clause.written == 1 => version.major >= clause.version.major,
            _ => clause.allows(version),
        })
    }

    /// The lowest release with this major number that it allows.
    pub fn lowest(&self, major: u64) -> Option<Version> {
        // The lowest is the very first, one that a clause names, or the one after that.
        let named = self.0.iter().flat_map(|Clause { version: at, .. }| {
            [0, 1].map(|step| Version::new(at.major, at.minor, at.patch.saturating_add(step)))
        });
        let candidates = named.chain([Version::new(major, 0, 0)]);
        candidates.filter(|it| it.major == major && self.allows(it)).min()
    }

    /// The version that a clause names with `=`, if the others allow it.
    pub fn exact(&self) -> Option<&Version> {
        let named = self.0.iter().find(|clause| clause.operator == "=")?;
        Some(&named.version).filter(|version| self.allows(version))
    }

    /// As a JSON plan has it: from the lowest version up, with the zeros that mean nothing.
    pub fn in_full(&self) -> String {
        let mut clauses: Vec<_> = self.0.iter().collect();
        clauses.sort_by_key(|clause| &clause.version);
        let in_full = |Clause { operator, version, written }: &Clause| match (*operator, written) {
            ("=", _) => version.to_string(),
            ("~>", 1 | 2) => format!("~> {}.{}", version.major, version.minor),
            _ => format!("{operator} {version}"),
        };
        let mut texts: Vec<_> = clauses.into_iter().map(in_full).collect();
        texts.dedup();
        texts.join(", ")
    }

    pub fn add(&mut self, other: &Self) {
        for clause in &other.0 {
            if !self.0.contains(clause) {
                self.0.push(clause.clone());
            }
        }
    }
}

impl Clause {
    fn allows(&self, version: &Version) -> bool {
        let order = version.cmp_precedence(&self.version);
        match self.operator {
            "!=" => order.is_ne(),
            ">" => order.is_gt(),
            ">=" => order.is_ge(),
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            "~>" => {
                let same_minor = self.written < 3 || version.minor == self.version.minor;
                order.is_ge() && version.major == self.version.major && same_minor
            }
            _ => order.is_eq(),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let operator =
            ["!=", ">=", "<=", "~>", ">", "<", "="].into_iter().find(|sign| text.starts_with(sign));
        let version = text[operator.map_or(0, str::len)..].trim();
        let version = version.strip_prefix('v').unwrap_or(version);
        let (numbers, suffix) = version.split_at(version.find(['-', '+']).unwrap_or(version.len()));
        let numbers: Vec<u64> =
            numbers.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        let part = |position: usize| numbers.get(position).copied().unwrap_or(0);
        let version = format!("{}.{}.{}{suffix}", part(0), part(1), part(2)).parse().ok()?;
        (numbers.len() <= 3).then(|| Self {
            operator: operator.unwrap_or("="),
            version,
            written: numbers.len(),
        })
    }
}

impl FromStr for VersionConstraint {
    type Err = InvalidConstraint;

    fn from_str(text: &str) -> Result<Self, InvalidConstraint> {
        let clauses =
            text.split(',').map(|clause| Clause::parse(clause.trim())).collect::<Option<_>>();
        clauses.map(Self).ok_or_else(|| InvalidConstraint(text.to_owned()))
    }
}

/// As text, or as null for any version.
impl serde::Serialize for VersionConstraint {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (!self.0.is_empty()).then(|| self.to_string()).serialize(serializer)
    }
}

impl<'de> serde::Deserialize<'de> for VersionConstraint {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Option::<String>::deserialize(deserializer)?;
        text.map_or(Ok(Self::default()), |it| it.parse().map_err(serde::de::Error::custom))
    }
}

impl fmt::Display for VersionConstraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clause = |Clause { operator, version, written }: &Clause| match written {
            1 => format!("{operator} {}", version.major),
            2 => format!("{operator} {}.{}", version.major, version.minor),
            _ => format!("{operator} {version}"),
        };
        match self.0.as_slice() {
            [] => f.write_str("any version"),
            clauses => f.write_str(&clauses.iter().map(clause).collect::<Vec<_>>().join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constraints_mean_what_they_mean_to_opentofu() {
        let table = [
            ("~> 3.7", "3.9.0", true),
            ("~> 3.7", "4.0.0", false),
            ("~> 3.7.1", "3.8.0", false),
            ("1.2", "1.2.0", true),
            ("1.2.0", "1.2.1", false),
            (">= 1.0, != 1.2.3, < 2", "1.2.3", false),
            (">= 1.0", "2.0.0-beta1", false),
            ("2.0.0-beta1", "2.0.0-beta1", true),
        ];
        for (constraint, version, expected) in table {
            let allowed =
                constraint.parse::<VersionConstraint>().unwrap().allows(&version.parse().unwrap());
            assert_eq!(allowed, expected, "{version} against {constraint}");
        }
        assert!("newest".parse::<VersionConstraint>().is_err());
    }

    #[test]
    fn the_lowest_release_is_found_for_every_operator() {
        let table = [
            ("~> 1.5.0", Some("1.5.0")),
            ("1.5.7", Some("1.5.7")),
            (">= 0.13", Some("1.0.0")),
            ("< 1.11", Some("1.0.0")),
            ("!= 1.0.0, != 1.0.1", Some("1.0.2")),
            ("> 1.12.9, < 2", Some("1.12.10")),
            (">= 1.6.0-beta1", Some("1.6.0")),
            ("~> 0.15", None),
            (">= 2.0", None),
            (">= 1.6, < 1.5", None),
        ];
        for (constraint, expected) in table {
            let lowest = constraint.parse::<VersionConstraint>().unwrap().lowest(1);
            assert_eq!(lowest.map(|it| it.to_string()).as_deref(), expected, "{constraint}");
        }
    }
}
