//! The thread that syncs, so that commits go on while the disk works.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use crate::database::Database;
use crate::pending::Reply;

/// How long a commit that nobody waits for may stay unsynced. The rest of its 100 ms is the disk's.
const DELAY: Duration = Duration::from_millis(50);

/// Each message is one commit, with the callers who wait for its sync. Ends when the writer does.
pub fn run(database: &Database, commits: &Receiver<Vec<Reply>>) {
    while let Ok(mut waiting) = commits.recv() {
        let due = Instant::now() + DELAY;
        while waiting.is_empty()
            && let Some(left) = due.checked_duration_since(Instant::now())
            && let Ok(more) = commits.recv_timeout(left)
        {
            waiting = more;
        }
        waiting.extend(commits.try_iter().flatten());
        let outcome = database.sync();
        waiting.into_iter().for_each(|reply| reply.send(outcome.clone()));
    }
    // Only speed depends on this, and the next process to write will try again.
    let _ = database.check_health().and_then(|()| database.shorten_wal());
}
