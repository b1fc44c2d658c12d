//! Tokens and the audit log.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::store::{self, Role, Scope, Time, TokenStatus};

/// A named token, without its secret.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub stacks: Scope,
    pub status: TokenStatus,
    created_at: Time,
    pub created_by: String,
    pub expires_at: Option<Time>,
    revoked_at: Option<Time>,
    revoked_by: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TokenWithSecret {
    #[serde(flatten)]
    pub record: Token,
    /// The secret, which is shown only this once.
    pub token: String,
}

/// Something that a person did, or was refused.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AuditRecord {
    id: i64,
    pub at: Time,
    pub actor: String,
    pub action: String,
    /// Its name today.
    pub stack: Option<String>,
    #[schemars(extend("type" = "object"))]
    pub detail: Json,
}

impl From<store::Token> for Token {
    fn from(token: store::Token) -> Self {
        let store::Token { name, role, stacks, status, created_at, created_by, .. } = token;
        let store::Token { expires_at, revoked_at, revoked_by, .. } = token;
        Self {
            name,
            role,
            stacks,
            status,
            created_at,
            created_by,
            expires_at,
            revoked_at,
            revoked_by,
        }
    }
}

impl From<store::AuditRecord> for AuditRecord {
    fn from(
        store::AuditRecord { id, at, actor, action, stack, detail }: store::AuditRecord,
    ) -> Self {
        Self { id, at, actor, action, stack, detail }
    }
}
