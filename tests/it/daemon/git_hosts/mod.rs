//! Webhooks and previews.

mod gitea;
pub mod shapes;
