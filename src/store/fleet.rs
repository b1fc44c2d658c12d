//! Lists a large fleet without reading each stack.
//!
//! A stack is quiet if its row alone says that it is in sync or pending, and needs nobody. Those are
//! counted and paged here. Only the others must be read whole.

use super::{Result, Scope, StackStatus, Store};

/// `$1` is a scope's regular expressions.
macro_rules! stacks_in_scope {
    () => {
        "(SELECT name, repository, path, pattern, status,
              status IN ('in_sync', 'pending') AND configured AND NOT gone AND client_lock IS NULL
                  AND (paused_at IS NULL OR NOT is_paused(stacks)) AND coalesce(overdue_at >= now(), true)
                  AND (status = 'in_sync' OR id NOT IN (
                      SELECT stack_id FROM drift WHERE resolved_at IS NULL UNION SELECT stack_id FROM intents))
                  AS is_quiet
          FROM stacks WHERE $1::text[] IS NULL OR name ~ ANY($1)) AS stacks"
    };
}

/// `$2` to `$5` are the fields of a [`Search`].
macro_rules! is_found {
    () => {
        "(($2::text IS NULL OR repository = $2) AND ($3::text[] = '{}' OR name ~* ALL($3))
          AND ($4::text[] = '{}' OR NOT EXISTS (SELECT FROM unnest($4) AS word WHERE strpos(
              lower(concat_ws(' ', name, repository, path, status, replace(status, '_', ' '))), word) = 0))
          AND ($5::text[] IS NULL OR coalesce(pattern, name) IN (SELECT unnest($5))))"
    };
}

/// A stack must match all of it.
#[derive(Default)]
pub struct Search {
    pub repository: Option<String>,
    /// Regular expressions for its name, in any case.
    pub names: Vec<String>,
    /// In lower case. Each is a part of its name, repository, path or status.
    pub words: Vec<String>,
    /// Those of the settings. It comes from one of them.
    pub tables: Option<Vec<String>>,
}

/// Quiet stacks that are alike for a list, or one other stack.
#[derive(sqlx::FromRow)]
pub struct Group {
    pub repository: Option<String>,
    /// The table of the settings that they come from.
    pub table: String,
    pub status: StackStatus,
    pub is_found: bool,
    pub count: i64,
    /// The name of a stack that is not quiet.
    pub other: Option<String>,
}

pub async fn groups(store: &Store, scope: &Scope, search: &Search) -> Result<Vec<Group>> {
    let query = sqlx::query_as(concat!(
        "SELECT repository, coalesce(pattern, name) AS table, status, coalesce(",
        is_found!(),
        ", false) AS is_found, CASE WHEN NOT is_quiet THEN name END AS other, count(*)
         FROM ",
        stacks_in_scope!(),
        " GROUP BY 1, 2, 3, 4, 5",
    ));
    let query =
        query.persistent(false).bind(scope.regexes()).bind(&search.repository).bind(&search.names);
    Ok(query.bind(&search.words).bind(&search.tables).fetch_all(&store.pool).await?)
}

/// The names of some quiet stacks: the pending ones first, and then by name.
pub async fn quiet(
    store: &Store,
    scope: &Scope,
    search: &Search,
    status: Option<StackStatus>,
    range: std::ops::Range<usize>,
) -> Result<Vec<String>> {
    let query = sqlx::query_scalar(concat!(
        "SELECT name FROM ",
        stacks_in_scope!(),
        " WHERE is_quiet AND ($6 IS NULL OR status = $6) AND ",
        is_found!(),
        " ORDER BY status = 'in_sync', name OFFSET $7 LIMIT $8",
    ));
    let query =
        query.persistent(false).bind(scope.regexes()).bind(&search.repository).bind(&search.names);
    let query = query.bind(&search.words).bind(&search.tables).bind(status);
    Ok(query.bind(range.start as i64).bind(range.len() as i64).fetch_all(&store.pool).await?)
}

pub async fn names(store: &Store, scope: &Scope, search: &Search) -> Result<Vec<String>> {
    let query = sqlx::query_scalar(concat!(
        "SELECT name FROM ",
        stacks_in_scope!(),
        " WHERE ",
        is_found!()
    ));
    let query =
        query.persistent(false).bind(scope.regexes()).bind(&search.repository).bind(&search.names);
    Ok(query.bind(&search.words).bind(&search.tables).fetch_all(&store.pool).await?)
}
