//! Rate limits, by the generic cell rate algorithm: one instant for each caller who was recently active.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use proxenos_proto::{Reason, Result, locked};

use crate::limits::Rate;

/// The size from which the table is first cleared of callers who are back at their full burst.
const MIN_SWEEP: usize = 1024;

pub struct Limiter<K> {
    rate: Rate,
    callers: Mutex<Callers<K>>,
}

struct Callers<K> {
    /// When each will have its whole burst again.
    rested: HashMap<K, Instant>,
    sweep_at: usize,
}

impl<K: Eq + Hash> Limiter<K> {
    pub fn new(rate: Rate) -> Self {
        Limiter { rate, callers: Mutex::new(Callers { rested: HashMap::new(), sweep_at: MIN_SWEEP }) }
    }

    pub fn take(&self, caller: K, now: Instant) -> Result<()> {
        let Rate { burst, per_second } = self.rate;
        let mut callers = locked(&self.callers);
        if callers.rested.len() >= callers.sweep_at {
            callers.rested.retain(|_, rested| *rested > now);
            callers.sweep_at = MIN_SWEEP.max(callers.rested.len() * 2);
        }
        let (rested, cost) =
            (callers.rested.entry(caller).or_insert(now), Duration::from_secs(1) / per_second);
        let later = now.max(*rested) + cost;
        if later > now + cost * burst {
            let message =
                format!("the limit is {per_second} such requests a second, after the first {burst}");
            return Err(Reason::RateLimited.error(message));
        }
        *rested = later;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_gets_its_burst_and_then_its_rate() {
        let (limiter, start) = (Limiter::new(Rate { burst: 5, per_second: 2 }), Instant::now());
        let granted = |caller, seconds| {
            (0..20).filter(|_| limiter.take(caller, start + Duration::from_secs(seconds)).is_ok()).count()
        };
        assert_eq!([granted('a', 0), granted('b', 0), granted('a', 1), granted('a', 100)], [5, 5, 2, 5]);
    }

    #[test]
    fn callers_who_have_gone_are_forgotten() {
        let (limiter, start) = (Limiter::new(Rate { burst: 1, per_second: 1 }), Instant::now());
        (0..10_000).for_each(|caller| limiter.take(caller, start + Duration::from_secs(caller)).unwrap());
        assert!(limiter.callers.lock().unwrap().rested.len() <= MIN_SWEEP);
    }
}
