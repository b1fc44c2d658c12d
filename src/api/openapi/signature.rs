//! What a handler's types say about its route. One with a type that says nothing cannot be routed.

use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::response::Sse;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde_json::json;

use super::Operation;
use crate::api::problem::Problem;

/// A handler with the arguments `A`.
pub trait Signature<A> {
    fn describe(operation: &mut Operation);
}

/// An argument of a handler.
pub trait Extractor {
    fn describe(operation: &mut Operation);
}

/// What a handler returns.
pub trait Described {
    fn describe(operation: &mut Operation);
}

macro_rules! signatures {
    ($(($($argument:ident)*))+) => {$(
        impl<H, F, $($argument: Extractor),*> Signature<($($argument,)*)> for H
        where
            H: FnOnce($($argument),*) -> F,
            F: Future<Output: Described>,
        {
            fn describe(operation: &mut Operation) {
                $($argument::describe(operation);)*
                F::Output::describe(operation);
            }
        }
    )+};
}

signatures! { () (A) (A B) (A B C) (A B C D) (A B C D E) }

impl<T> Extractor for State<T> {
    fn describe(_: &mut Operation) {}
}

impl<T> Extractor for Extension<T> {
    fn describe(_: &mut Operation) {}
}

impl Extractor for HeaderMap {
    fn describe(_: &mut Operation) {}
}

impl<T: JsonSchema> Extractor for Path<T> {
    fn describe(operation: &mut Operation) {
        let schema = operation.request_schema::<T>();
        operation.path_parameter(schema);
    }
}

impl<T: JsonSchema> Extractor for Query<T> {
    fn describe(operation: &mut Operation) {
        let schema = operation.request_schema::<T>();
        operation.query_parameters(&schema);
    }
}

/// For a handler that wants to see the refusal.
impl<T: Extractor> Extractor for Result<T, Problem> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
    }
}

impl<T: Described> Described for Result<T, Problem> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
        operation.may_fail();
    }
}

impl<T: JsonSchema> Described for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.gives_json::<T>(200);
    }
}

impl Described for () {
    fn describe(operation: &mut Operation) {
        operation.answers(200, "OK");
    }
}

impl Described for &'static str {
    fn describe(operation: &mut Operation) {
        operation.gives(200, "text/plain", json!({ "type": "string" }));
    }
}

impl<S> Described for Sse<S> {
    fn describe(operation: &mut Operation) {
        operation.gives(200, "text/event-stream", json!({ "type": "string" }));
    }
}
