//! The configuration language: text to a syntax tree, diagnostics with spans, and evaluation.

pub mod ast;
mod body;
mod budget;
mod diagnostic;
pub mod edit;
mod eval;
pub mod functions;
mod literal;
mod newer;
mod references;
mod secret_set;
mod source;
pub mod syntax;
mod type_constraint;

pub use body::BodyReader;
pub use budget::Budget;
pub use diagnostic::{Diagnostic, Diagnostics, Severity, nearest};
pub use eval::{Bindings, Evaluator, Scope, constant, follow};
pub use literal::{is_invisible, quoted};
pub use newer::{LANGUAGE_VERSION, Release};
pub use references::{Traversal, Uses};
pub use secret_set::{HIDDEN, SecretSet, names_credential, without_colours};
pub use source::{Source, Span};
pub use type_constraint::Constraint;
