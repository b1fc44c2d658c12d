//! What providers have answered for one stack, by the inputs of each call.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::provider::Planned;
use crate::provider::pool::Key;
use crate::value::Value;

#[derive(Default)]
pub struct Answers(Mutex<HashMap<Key, Entry>>);

struct Entry {
    answer: Answer,
    was_used: bool,
}

#[derive(Clone)]
pub enum Answer {
    Valid,
    Value(Value),
    Plan(Box<Proposed>),
}

/// Most plans leave the object as it is, and then no second copy of it is kept.
#[derive(Clone)]
pub struct Proposed {
    planned: Planned,
    is_prior: bool,
}

impl Proposed {
    pub fn new(mut planned: Planned, prior: &Value) -> Self {
        let is_prior = planned.object.value == *prior;
        if is_prior {
            planned.object.value = Value::NULL;
        }
        Self { planned, is_prior }
    }

    pub fn into_planned(mut self, prior: &Value) -> Planned {
        if self.is_prior {
            self.planned.object.value = prior.clone();
        }
        self.planned
    }
}

impl Answers {
    pub(super) fn recall(&self, question: Key) -> Option<Answer> {
        let mut entries = self.0.lock();
        let entry = entries.get_mut(&question)?;
        entry.was_used = true;
        Some(entry.answer.clone())
    }

    pub(super) fn remember(&self, question: Key, answer: Answer) {
        self.0.lock().insert(question, Entry { answer, was_used: true });
    }

    /// Keeps only what was asked since the last call, so that moving values cannot pile up.
    pub fn forget_unused(&self) {
        self.0.lock().retain(|_, entry| std::mem::take(&mut entry.was_used));
    }
}

/// A call's result that can be remembered.
pub trait Memorable: Sized {
    fn to_answer(&self) -> Answer;
    fn from_answer(answer: Answer) -> Option<Self>;
}

impl Memorable for () {
    fn to_answer(&self) -> Answer {
        Answer::Valid
    }

    fn from_answer(answer: Answer) -> Option<Self> {
        matches!(answer, Answer::Valid).then_some(())
    }
}

impl Memorable for Value {
    fn to_answer(&self) -> Answer {
        Answer::Value(self.clone())
    }

    fn from_answer(answer: Answer) -> Option<Self> {
        if let Answer::Value(value) = answer { Some(value) } else { None }
    }
}

impl Memorable for Proposed {
    fn to_answer(&self) -> Answer {
        Answer::Plan(Box::new(self.clone()))
    }

    fn from_answer(answer: Answer) -> Option<Self> {
        if let Answer::Plan(planned) = answer { Some(*planned) } else { None }
    }
}
