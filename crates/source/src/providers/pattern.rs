//! The patterns of `include` and `exclude`, such as `example.com/*/*`.

use crate::module::addr::ProviderSource;

/// Stands for `*` while the rest is checked as an address.
const STAND_IN: &str = "any";

/// The leading parts of an address. Those that follow may be anything.
pub struct Pattern {
    example: ProviderSource,
    fixed_parts: usize,
}

impl Pattern {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts: Vec<_> = text.split('/').collect();
        let open = parts.iter_mut().rev().take_while(|part| **part == "*");
        let open_parts = open.map(|part| *part = STAND_IN).count();
        let example = parts.join("/").parse().ok().filter(|_| parts.len() > 1)?;
        Some(Self { example, fixed_parts: 3 - open_parts })
    }

    pub fn names_host(&self) -> bool {
        self.fixed_parts > 0
    }

    pub fn matches(&self, source: &ProviderSource) -> bool {
        let Self { example, fixed_parts } = self;
        let same = [
            example.host == source.host,
            example.namespace == source.namespace,
            example.name == source.name,
        ];
        same.into_iter().take(*fixed_parts).all(|same| same)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_trailing_parts_may_be_open_and_the_default_host_is_implied() {
        let table = [
            ("*/*/*", "example.com/a/b", Some(true)),
            ("*/*", "a/b", Some(true)),
            ("*/*", "example.com/a/b", Some(false)),
            ("HashiCorp/*", "hashicorp/local", Some(true)),
            ("example.com/a/b", "example.com/a/c", Some(false)),
            ("*/a/b", "a/b", None),
            ("*/local", "a/local", None),
            ("*", "a/b", None),
            ("*/*/*/*", "a/b", None),
        ];
        for (text, source, expected) in table {
            let matches = Pattern::parse(text).map(|p| p.matches(&source.parse().unwrap()));
            assert_eq!(matches, expected, "{text} against {source}");
        }
    }
}
