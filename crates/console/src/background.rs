//! A value that takes long to work out, kept fresh by a thread for as long as somebody looks at it.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use proxenos_proto::locked;

/// After each round the thread rests this many times as long, so it takes a small share of one core.
const REST_FACTOR: u32 = 30;
const LEAST_REST: Duration = Duration::from_secs(1);

pub struct Background<T> {
    shared: Arc<Mutex<Shared<T>>>,
    wake: SyncSender<()>,
}

/// What one round found.
pub struct Dated<T> {
    pub value: T,
    /// When the round began.
    pub as_of: Timestamp,
}

struct Shared<T> {
    latest: Option<Arc<Dated<T>>>,
    /// `None` while a round is due or under way.
    rests_until: Option<Instant>,
}

impl<T: Send + Sync + 'static> Background<T> {
    /// Begins the first round. The thread ends after this is dropped.
    pub fn start(work: impl Fn() -> T + Send + 'static) -> Background<T> {
        let (shared, (wake, woken)) =
            (Arc::new(Mutex::new(Shared { latest: None, rests_until: None })), sync_channel(1));
        let theirs = shared.clone();
        thread::spawn(move || keep_fresh(&theirs, &woken, work));
        Background { shared, wake }
    }

    /// The latest value, at once. If the thread has rested enough, this starts the next round.
    pub fn latest(&self) -> Option<Arc<Dated<T>>> {
        self.wake_if(|rests_until| rests_until <= Instant::now());
        locked(&self.shared).latest.clone()
    }

    /// Starts a round now, unless one is under way.
    pub fn hurry(&self) {
        self.wake_if(|_| true);
    }

    fn wake_if(&self, is_due: impl FnOnce(Instant) -> bool) {
        if locked(&self.shared).rests_until.take_if(|until| is_due(*until)).is_some() {
            let _ = self.wake.try_send(());
        }
    }
}

fn keep_fresh<T>(shared: &Mutex<Shared<T>>, woken: &Receiver<()>, work: impl Fn() -> T) {
    loop {
        let (as_of, began) = (Timestamp::now(), Instant::now());
        let latest = Some(Arc::new(Dated { value: work(), as_of }));
        let rests_until = Some(Instant::now() + (began.elapsed() * REST_FACTOR).max(LEAST_REST));
        *locked(shared) = Shared { latest, rests_until };
        if woken.recv().is_err() {
            return;
        }
    }
}
