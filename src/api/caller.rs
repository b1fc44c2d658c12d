//! Whoever a request is from, and what they may do.

use jiff::Timestamp;

use crate::settings::{Grant, Principal, Role, Scope};

#[derive(Clone)]
pub struct Caller {
    pub name: String,
    pub principal: Principal,
    /// A token has one, and a person at least one.
    pub grants: Vec<Grant>,
    /// The highest of those. In a handler, that on the stack which the path names.
    pub role: Role,
    /// All that they may see. In a handler, those on which they have the route's role.
    pub stacks: Scope,
    /// The end of a named token.
    pub expires_at: Option<Timestamp>,
    /// The hash of the session that the request came through.
    pub session: Option<Vec<u8>>,
}

impl Caller {
    /// `None` without a grant.
    pub fn new(principal: Principal, grants: Vec<Grant>) -> Option<Self> {
        let role = grants.iter().map(|it| it.role).max()?;
        let stacks = Scope::union(grants.iter().map(|it| &it.stacks));
        Some(Self {
            name: principal.name.clone(),
            principal,
            grants,
            role,
            stacks,
            expires_at: None,
            session: None,
        })
    }

    pub fn token(name: &str, role: Role, stacks: Scope) -> Self {
        let (principal, grants) =
            (Principal::token(name), vec![Grant { role, stacks: stacks.clone() }]);
        Self { name: name.into(), principal, grants, role, stacks, expires_at: None, session: None }
    }

    /// `None` if they may not see the stack.
    pub fn role_on(&self, stack: &str) -> Option<Role> {
        self.grants.iter().filter(|it| it.stacks.has(stack)).map(|it| it.role).max()
    }

    pub fn may(&self, role: Role, stack: &str) -> bool {
        self.role_on(stack).is_some_and(|it| it.includes(role))
    }

    pub fn stacks_with(&self, role: Role) -> Scope {
        Scope::union(self.grants.iter().filter(|it| it.role.includes(role)).map(|it| &it.stacks))
    }
}
