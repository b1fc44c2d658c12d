//! The edits that might do, and why there are no others.

use super::Obstacle;
use crate::lang::Span;
use crate::lang::edit::TextEdit;

/// In the order of preference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// It changes or removes what is written.
    Change,
    Addition,
    /// It writes the value where a shared literal was referred to.
    Override,
    /// It sets one instance of a block apart, by a condition on its key.
    Exception,
}

#[derive(Clone)]
pub struct Candidate {
    /// How many module calls lead to the edit. What a module's caller can say is said there.
    pub depth: usize,
    pub kind: Kind,
    pub edits: Vec<TextEdit>,
}

#[derive(Default)]
pub struct Found {
    pub candidates: Vec<Candidate>,
    pub obstacles: Vec<Obstacle>,
}

impl Found {
    /// Without `edits`, the place `near` is in a JSON file.
    pub fn new(depth: usize, kind: Kind, near: &Span, edits: Option<Vec<TextEdit>>) -> Self {
        match edits {
            Some(edits) => {
                Self { candidates: vec![Candidate { depth, kind, edits }], obstacles: Vec::new() }
            }
            None => Obstacle::Json(near.to_string()).into(),
        }
    }

    pub fn any(alternatives: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::default();
        for found in alternatives {
            all.candidates.extend(found.candidates);
            all.obstacles.extend(found.obstacles);
        }
        all.candidates.sort_by_key(|it| (it.depth, it.kind));
        all
    }

    /// Joins the best candidates of all `parts`, then their second best, and so on.
    pub fn all(parts: Vec<Self>) -> Self {
        let counts = parts.iter().map(|it| it.candidates.len());
        let count = if counts.clone().min() == Some(0) { 0 } else { counts.max().unwrap_or(0) };
        let joined = |rank: usize| {
            let chosen = parts.iter().map(|it| &it.candidates[rank.min(it.candidates.len() - 1)]);
            let (depth, kind) = chosen.clone().map(|it| (it.depth, it.kind)).max()?;
            Some(Candidate { depth, kind, edits: chosen.flat_map(|it| it.edits.clone()).collect() })
        };
        let candidates = (0..count).filter_map(joined).collect();
        Self { candidates, obstacles: parts.into_iter().flat_map(|it| it.obstacles).collect() }
    }
}

impl From<Obstacle> for Found {
    fn from(obstacle: Obstacle) -> Self {
        Self { candidates: Vec::new(), obstacles: vec![obstacle] }
    }
}
