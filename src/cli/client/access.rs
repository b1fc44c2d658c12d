//! `aplomb token` and `aplomb audit`

use std::time::Duration;

use clap::{Args, Subcommand};
use jiff::Timestamp;

use super::output::{Column, or_blank, text, time};
use super::{Api, Output};
use crate::api::types::{AuditRecord, Token, TokenRequest, TokenWithSecret};
use crate::cli::values::{duration, moment, word_of};
use crate::lang::Diagnostic;
use crate::store::Role;

#[derive(Args)]
pub struct TokenArguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Command {
    /// Make a token, and print its secret this once
    Create {
        /// What the audit log will call it
        name: String,
        /// What it may do
        #[arg(long, value_parser = word_of::<Role>())]
        role: String,
        /// Only the stacks whose names match, with `*` and `?`; repeatable
        #[arg(long = "stack", value_name = "PATTERN")]
        stacks: Vec<String>,
        /// Such as 12h or 90d [default: when your own token does]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        expires_in: Option<Duration>,
    },
    /// List the tokens, also those that have expired or are revoked
    List,
    /// End a token at once
    Revoke {
        /// Its name
        name: String,
    },
}

#[derive(Args)]
pub struct AuditArguments {
    /// The stack [default: all]
    stack: Option<String>,
    /// Only what the person or token of this name did
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Only this action, such as state.push, or those of this subject, such as state
    #[arg(long)]
    action: Option<String>,
    /// Only at this time or later, as in 2026-03-02T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    /// The most entries to list
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    output: Output,
}

const TOKENS: [Column<Token>; 6] = [
    ("NAME", |token| token.name.clone()),
    ("ROLE", |token| token.role.to_string()),
    ("STATUS", |token| token.status.to_string()),
    ("EXPIRES", |token| time(token.expires_at)),
    ("MADE BY", |token| token.created_by.clone()),
    ("STACKS", |token| token.stacks.patterns().map_or("(all)".into(), |all| all.join(" "))),
];

const ENTRIES: [Column<AuditRecord>; 5] = [
    ("TIME", |entry| time(entry.at)),
    ("ACTOR", |entry| entry.actor.clone()),
    ("ACTION", |entry| entry.action.clone()),
    ("STACK", |entry| or_blank(entry.stack.as_ref())),
    ("DETAIL", |entry| {
        let fields = entry.detail.as_object().into_iter().flatten();
        let given = fields.filter(|(_, value)| !value.is_null());
        given.map(|(name, value)| format!("{name}={}", text(value))).collect::<Vec<_>>().join(" ")
    }),
];

pub fn token(
    api: &Api,
    TokenArguments { command, output }: TokenArguments,
) -> Result<(), Diagnostic> {
    match command {
        Command::Create { name, role, stacks, expires_in } => {
            let end = expires_in.map(|lifetime| Timestamp::now().checked_add(lifetime));
            let end = end.transpose().map_err(|_| Diagnostic::error("--expires-in is too long"))?;
            let stacks = (!stacks.is_empty()).then_some(stacks);
            let role = serde_json::from_value(role.into()).map_err(Diagnostic::error)?;
            let request = TokenRequest { name, role, stacks, expires_at: end };
            let answer: TokenWithSecret = api.at(&["tokens"]).post(&request)?;
            // Nothing but the secret, so that a shell can capture it.
            output.lines(&answer, vec![answer.token.clone()])
        }
        Command::List => output.table(&api.at(&["tokens"]).items(None)?, &TOKENS),
        Command::Revoke { name } => {
            let answer: Token = api.at(&["tokens", &name, "revoke"]).post_bytes(&[])?;
            output.lines(&answer, vec![format!("`{name}` is revoked.")])
        }
    }
}

pub fn audit(api: &Api, arguments: AuditArguments) -> Result<(), Diagnostic> {
    let AuditArguments { stack, actor, action, since, until, limit, output } = arguments;
    let call = api.at(&["audit"]).with("stack", stack).with("actor", actor).with("action", action);
    output.table(&call.with("since", since).with("until", until).items(Some(limit))?, &ENTRIES)
}
