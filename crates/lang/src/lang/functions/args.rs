//! The arguments of a call, as a function's body sees them.

use super::{Environment, FunctionError, FunctionResult};
use crate::value::{Fields, Marks, Number, Type, Value};

/// Each value has been converted to its parameter's type.
pub struct Args<'a> {
    pub values: &'a [Value],
    /// What `returns` said. While that runs, this is `Dynamic`.
    pub result_type: Type,
    pub environment: &'a Environment,
}

impl Args<'_> {
    /// An unknown of the result's type.
    pub fn unknown(&self) -> Value {
        Value::unknown(self.result_type.clone())
    }

    pub fn value(&self, position: usize) -> FunctionResult<&Value> {
        self.values.get(position).ok_or_else(|| FunctionError::new("an argument is missing"))
    }

    pub fn text(&self, position: usize) -> FunctionResult<&str> {
        self.value(position)?
            .as_str()
            .ok_or_else(|| FunctionError::at(position, "a string is required"))
    }

    pub fn number(&self, position: usize) -> FunctionResult<&Number> {
        self.value(position)?
            .as_number()
            .ok_or_else(|| FunctionError::at(position, "a number is required"))
    }

    pub fn integer(&self, position: usize) -> FunctionResult<i64> {
        self.number(position)?
            .to_i64()
            .ok_or_else(|| FunctionError::at(position, "a whole number of 64 bits is required"))
    }

    pub fn count(&self, position: usize) -> FunctionResult<usize> {
        usize::try_from(self.integer(position)?)
            .map_err(|_| FunctionError::at(position, "it must not be negative"))
    }

    pub fn items(&self, position: usize) -> FunctionResult<&[Value]> {
        self.value(position)?
            .items()
            .ok_or_else(|| FunctionError::at(position, "a list, set or tuple is required"))
    }

    pub fn fields(&self, position: usize) -> FunctionResult<&Fields> {
        self.value(position)?
            .fields()
            .ok_or_else(|| FunctionError::at(position, "a map or an object is required"))
    }

    pub fn types(&self) -> Vec<Type> {
        self.values.iter().map(Value::ty).collect()
    }

    /// The marks on the arguments themselves, for parameters that see them.
    pub fn marks(&self) -> Marks {
        self.values.iter().fold(Marks::NONE, |marks, value| marks | value.marks())
    }

    pub fn at_least(&self, count: usize) -> FunctionResult<()> {
        match self.values.len() {
            given if given < count => {
                Err(FunctionError::new(format!("too few arguments: it takes {count} or more")))
            }
            _ => Ok(()),
        }
    }

    /// A list or a set if the result's type is one, and otherwise a tuple.
    pub fn sequence(&self, items: impl IntoIterator<Item = Value>) -> FunctionResult {
        Value::collect(&self.result_type, items.into_iter().collect()).ok_or_else(mixed_elements)
    }

    /// A map if the result's type is one, and otherwise an object.
    pub fn mapping(&self, fields: Fields) -> FunctionResult {
        Value::collect_fields(&self.result_type, fields).ok_or_else(mixed_elements)
    }
}

fn mixed_elements() -> FunctionError {
    FunctionError::new("the elements of the result have no type in common")
}
