//! The forms that ask for a run which replaces, refreshes or destroys.

use maud::{Markup, html};

use super::session::Visitor;
use crate::store::StackRecord;

pub fn are_possible(visitor: &Visitor, stack: &StackRecord) -> bool {
    visitor.may_operate(&stack.name) && stack.vanished.is_none() && !stack.is_watched()
}

pub fn refresh_or_destroy(visitor: &Visitor, stack: &StackRecord) -> Markup {
    let fields = html! {
        p { "Save the objects to the state as they are now. None is changed." }
        button name="refresh_only" value="true" { "Refresh the state" }
        p { "Plan to delete every object. That plan waits for approval." }
        button.danger name="destroy" value="true" { "Plan to destroy" }
    };
    html! { details #more .menu { summary.button { "More…" } (form(visitor, stack, fields)) } }
}

pub fn replace(visitor: &Visitor, stack: &StackRecord, address: &str) -> Markup {
    let fields = html! {
        p { "The object is deleted and created again, at once if the stack's policy allows that." }
        button.danger name="replace" value=(address) { "Replace it" }
    };
    html! { details.replace { summary.button { "Replace…" } (form(visitor, stack, fields)) } }
}

fn form(visitor: &Visitor, stack: &StackRecord, fields: Markup) -> Markup {
    visitor.form(&format!("/stacks/{}/reconcile", stack.name), fields)
}
