//! The outcome of a queued write, for a task to await or a thread to wait for.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use proxenos_proto::{Reason, Result};

use crate::{Tx, locked};

/// A write that is queued. It goes ahead even if this is dropped.
#[must_use = "the write may fail"]
pub struct Pending<T> {
    /// What the job returned. It is handed over only once the commit is known to have worked.
    value: Arc<Mutex<Option<T>>>,
    state: Arc<Mutex<State>>,
}

/// A job without the type of its result.
pub type Work = Box<dyn FnOnce(&mut Tx) -> Result<()> + Send>;

/// The writer's end. Dropping it unsent fails the write, so no caller waits for ever.
pub struct Reply {
    state: Arc<Mutex<State>>,
    outcome: Option<Result<()>>,
}

#[derive(Default)]
struct State {
    outcome: Option<Result<()>>,
    waker: Option<Waker>,
}

struct Unpark(Thread);

/// Splits a job into its caller's part and its writer's parts.
pub fn split<T: Send + 'static>(
    job: impl FnOnce(&mut Tx) -> Result<T> + Send + 'static,
) -> (Pending<T>, Work, Reply) {
    let pending = Pending { value: Arc::default(), state: Arc::default() };
    let value = Arc::clone(&pending.value);
    let work: Work = Box::new(move |tx| job(tx).map(|made| *locked(&value) = Some(made)));
    let reply = Reply { state: Arc::clone(&pending.state), outcome: None };
    (pending, work, reply)
}

impl<T> Pending<T> {
    /// Blocks until the write is done. It needs no runtime, and works inside one.
    pub fn wait(mut self) -> Result<T> {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            match Pin::new(&mut self).poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending => thread::park(),
            }
        }
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let mut state = locked(&self.state);
        let Some(outcome) = state.outcome.take() else {
            state.waker = Some(context.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(outcome.map(|()| locked(&self.value).take().expect("a job that worked left its value")))
    }
}

impl Reply {
    pub fn send(mut self, outcome: Result<()>) {
        self.outcome = Some(outcome);
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        let lost = || Err(Reason::StoreUnavailable.error("the store's writer has stopped"));
        let mut state = locked(&self.state);
        state.outcome = Some(self.outcome.take().unwrap_or_else(lost));
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
