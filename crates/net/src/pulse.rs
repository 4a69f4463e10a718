//! Tells a server that hangs from one that is slow. A call may rightly take a minute, but a ping may not.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

/// How long a call goes unanswered before the server is pinged.
const SUSPICION: Duration = Duration::from_millis(500);
const MAX_PATIENCE: Duration = Duration::from_secs(30);

/// What all calls to one server know of it.
pub struct Pulse {
    least_patience: Duration,
    /// One ping serves all who wait.
    turn: Mutex<()>,
    /// It signals only when `endings` grows.
    state: watch::Sender<State>,
}

struct State {
    heard: Instant,
    /// It doubles at each silence, so that a slow network is not taken for a dead one again and again.
    patience: Duration,
    /// How long a ping went unanswered, if nothing has come since.
    silence: Option<Duration>,
    is_closed: bool,
    /// How often all calls under way were given up.
    endings: u64,
}

impl Pulse {
    /// For a server that should answer a ping within `patience`.
    pub fn new(patience: Duration) -> Pulse {
        let state = State { heard: Instant::now(), patience, silence: None, is_closed: false, endings: 0 };
        Pulse { least_patience: patience, turn: Mutex::default(), state: watch::Sender::new(state) }
    }

    /// Notes that the server has answered something.
    pub fn heard(&self) {
        self.change(|state| (state.heard, state.silence) = (Instant::now(), None));
    }

    /// Why the server counts as gone, if it does.
    pub fn trouble(&self) -> Option<String> {
        let state = self.state.borrow();
        let silence = state.silence.map(|time| format!("no answer in {} seconds", time.as_secs()));
        silence.or_else(|| state.is_closed.then(|| "the way to it has changed".into()))
    }

    /// Gives up all calls, now and from now on.
    pub fn close(&self) {
        self.state.send_modify(|state| (state.is_closed, state.endings) = (true, state.endings + 1));
    }

    /// Returns why a call that begins now should be given up, once it should.
    pub async fn ending(&self) -> String {
        let mut changes = self.state.subscribe();
        let before = changes.borrow().endings;
        drop(changes.wait_for(|state| state.is_closed || state.endings != before).await);
        self.trouble().unwrap_or_else(|| "it was slow to answer".into())
    }

    /// Pings for as long as a call is under way.
    pub async fn attend<F: Future>(&self, ping: impl Fn() -> F) -> Infallible {
        loop {
            let since = Instant::now();
            sleep(SUSPICION).await;
            // Boxed, since few calls get this far.
            Box::pin(self.check(since, ping())).await;
        }
    }

    /// Pings, unless the server has been heard `since`. One that is silent already is not pinged, so that a
    /// call which finds out whether it is back has all of its time.
    pub async fn check(&self, since: Instant, ping: impl Future) {
        let _turn = self.turn.lock().await;
        let (began, patience) = match &*self.state.borrow() {
            state if state.silence.is_some() || state.heard > since => return,
            state => (Instant::now(), state.patience),
        };
        let has_ended = timeout(patience, ping).await.is_ok();
        if has_ended && began.elapsed() < patience / 8 {
            self.change(|state| state.patience = self.least_patience.max(patience / 2));
        } else if !has_ended && self.state.borrow().heard < began {
            self.state.send_modify(|state| {
                (state.silence, state.patience) = (Some(patience), MAX_PATIENCE.min(patience * 2));
                state.endings += 1;
            });
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        self.state.send_if_modified(|state| {
            change(state);
            false
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_network_is_given_up_only_until_the_patience_has_grown() {
        let pulse = Pulse::new(Duration::from_secs(2));
        let ping = || async {
            sleep(Duration::from_secs(5)).await;
            pulse.heard();
        };
        let mut outcomes = Vec::new();
        for _ in 0..3 {
            outcomes.push(tokio::select! {
                cause = pulse.ending() => cause,
                never = pulse.attend(ping) => match never {},
                () = sleep(Duration::from_secs(50)) => "answered".into(),
            });
            pulse.heard();
        }
        assert_eq!(outcomes, ["no answer in 2 seconds", "no answer in 4 seconds", "answered"]);
    }
}
