//! Waits that double, with jitter so that the nodes of a hub that comes back do not all call at once.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);

pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Backoff {
        Backoff { next: FIRST, longest }
    }

    pub fn next(&mut self) -> Duration {
        let wait = self.next;
        self.next = self.longest.min(wait * 2);
        let [jitter] = crate::random().unwrap_or_default();
        wait - wait * jitter.into() / 512
    }

    pub fn reset(&mut self) {
        self.next = FIRST;
    }
}
