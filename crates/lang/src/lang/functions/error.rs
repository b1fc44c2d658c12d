//! How a function fails.

use super::Environment;
use crate::lang::Release;
use crate::value::{NumberError, PathError, Value};

pub type FunctionResult<T = Value> = Result<T, FunctionError>;

#[derive(Debug)]
pub struct FunctionError {
    /// The position of the argument at fault.
    pub argument: Option<usize>,
    pub message: String,
    /// See [`crate::lang::Diagnostic::is_limit`]. Its message quotes no argument.
    pub is_limit: bool,
    /// Whether a newer release accepts the call. Its message quotes no argument either.
    pub is_newer: bool,
}

impl FunctionError {
    pub fn new(message: impl ToString) -> Self {
        Self { argument: None, message: message.to_string(), is_limit: false, is_newer: false }
    }

    pub fn at(position: usize, message: impl ToString) -> Self {
        Self { argument: Some(position), ..Self::new(message) }
    }

    pub fn limit(message: impl ToString) -> Self {
        Self::new(message).limit_if(true)
    }

    /// Refuses a use of a function that only `release` accepts.
    pub fn newer(feature: &str, release: Release, environment: &Environment) -> Self {
        let is_limit = environment.expects_newer;
        Self { is_limit, is_newer: true, ..Self::new(release.introduces(feature)) }
    }

    pub fn limit_if(self, is_limit: bool) -> Self {
        Self { is_limit, ..self }
    }
}

impl From<PathError> for FunctionError {
    fn from(error: PathError) -> Self {
        Self::new(error)
    }
}

impl From<NumberError> for FunctionError {
    fn from(error: NumberError) -> Self {
        Self::new(error).limit_if(error == NumberError::OutOfRange)
    }
}
