//! Answers from servers, shared by all loads for a while.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::error::ModuleError;

type Slot<T> = Mutex<Option<(Instant, Result<T, ModuleError>)>>;

pub struct Memo<T>(Mutex<HashMap<String, Arc<Slot<T>>>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Memo<T> {
    /// Gives a success that was at most `lifetime` old when the load `began`, or any answer that came
    /// since. So one load asks once, and loads that wait for the same answer share a failure too.
    pub fn get(
        &self,
        key: String,
        began: Instant,
        lifetime: Duration,
        ask: impl FnOnce() -> Result<T, ModuleError>,
    ) -> Result<T, ModuleError> {
        let slot = self.0.lock().entry(key).or_default().clone();
        let mut slot = slot.lock();
        match &*slot {
            Some((at, answer)) if *at >= began || (answer.is_ok() && began - *at < lifetime) => {
                answer.clone()
            }
            _ => {
                let answer = ask();
                *slot = Some((Instant::now(), answer.clone()));
                answer
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_success_lasts_its_lifetime_and_a_failure_only_for_the_loads_under_way() {
        let (memo, start, minute) = (Memo::default(), Instant::now(), Duration::from_secs(60));
        let get = |began, answer: Option<u8>| {
            memo.get("key".into(), began, minute * 10, || answer.ok_or(ModuleError::Redirects)).ok()
        };
        assert_eq!(get(start, None), None);
        assert_eq!(get(start, Some(1)), None);
        assert_eq!(get(start + minute * 5, Some(2)), Some(2));
        assert_eq!(get(start + minute * 9, Some(3)), Some(2));
        assert_eq!(get(start + minute * 60, Some(4)), Some(4));
    }
}
