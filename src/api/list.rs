//! Lists in pages. A cursor is the key of the last item, so new rows never shift a page.

use std::str::FromStr;

use axum::Json;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use schemars::JsonSchema;
use serde::Deserialize;

use super::problem::Problem;
use super::types::List;
use crate::store::Page;

const DEFAULT_LIMIT: u16 = 100;
const MAX_LIMIT: u16 = 1000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    #[schemars(with = "Option<Limit>")]
    pub limit: Option<u16>,
    #[schemars(with = "Option<Cursor>")]
    pub cursor: Option<String>,
}

/// The most items that a page holds.
#[derive(JsonSchema)]
#[schemars(with = "u16", extend("minimum" = 1, "maximum" = MAX_LIMIT, "default" = DEFAULT_LIMIT))]
pub enum Limit {}

/// The `next` of an earlier answer.
#[derive(JsonSchema)]
#[schemars(with = "String")]
pub enum Cursor {}

impl Paging {
    /// Asks for one row more than the limit, to learn whether there is a next page.
    pub fn page<K: FromStr>(&self) -> Result<Page<K>, Problem> {
        if !(1..=MAX_LIMIT).contains(&self.limit()) {
            return Err(Problem::bad_request(format!("`limit` must be between 1 and {MAX_LIMIT}")));
        }
        let key = |cursor: &String| {
            let text = String::from_utf8(URL_SAFE_NO_PAD.decode(cursor).ok()?).ok()?;
            text.parse().ok().filter(|_| !text.contains('\0'))
        };
        let invalid = || Problem::bad_request("`cursor` must be the `next` of an earlier answer");
        let after =
            self.cursor.as_ref().map(|cursor| key(cursor).ok_or_else(invalid)).transpose()?;
        Ok(Page { after, limit: i64::from(self.limit()) + 1 })
    }

    /// `items` are the rows of [`Paging::page`].
    pub fn list<R, T: From<R>>(
        &self,
        mut items: Vec<R>,
        key: impl Fn(&R) -> String,
    ) -> Json<List<T>> {
        let has_more = items.len() > self.limit().into();
        items.truncate(self.limit().into());
        let next = items.last().filter(|_| has_more).map(|last| URL_SAFE_NO_PAD.encode(key(last)));
        Json(List { items: items.into_iter().map(T::from).collect(), next })
    }

    fn limit(&self) -> u16 {
        self.limit.unwrap_or(DEFAULT_LIMIT)
    }
}
