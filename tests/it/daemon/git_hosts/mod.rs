//! Webhooks and previews.

mod gitea;
mod logins;
pub mod shapes;
