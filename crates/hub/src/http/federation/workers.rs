//! What every replica does for each peer by itself: follow its feed, forward its mail, and reconcile claims.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use proxenos_proto::{Error, Result};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Service;
use crate::db::Durability;
use crate::http::answer::brief;
use crate::tables::federation::peers::{self, Peer};

/// How often the table of peers is read, and a peer is tried again or its queues looked at without cause.
const PAUSE: Duration = Duration::from_secs(1);

pub async fn federate(service: &Arc<Service>) -> Infallible {
    let replica = getrandom::u32().unwrap_or_else(|_| std::process::id());
    let (mut served, mut workers) = (Vec::new(), JoinSet::new());
    loop {
        // Trouble with the database is reported by those who sweep it.
        if let Ok(peers) = service.database.read(peers::all).await
            && peers != served
        {
            workers.shutdown().await;
            for peer in &peers {
                workers.spawn(reconcile(service.clone(), peer.clone()));
                if peer.is_active {
                    workers.spawn(follow(service.clone(), peer.clone()));
                    workers.spawn(forward(service.clone(), peer.clone(), replica));
                }
            }
            served = peers;
        }
        sleep(PAUSE).await;
    }
}

/// This is in touch with the peer all the time, so it alone tells of trouble, and of each only once.
async fn follow(service: Arc<Service>, peer: Peer) -> Infallible {
    let mut reported = None;
    loop {
        let Err(error) = follow_until_trouble(&service, &peer, &mut reported).await;
        service.note_mismatch(Some(peer.id), &error).await;
        let (id, error) =
            (peer.id, brief(Error { message: format!("peer {}: {}", peer.id, error.message), ..error }));
        if reported.replace(error.message.clone()).as_ref() != Some(&error.message) {
            (service.report)(&error);
        }
        let _ = service.database.write(Durability::Lazy, move |tx| peers::note_trouble(tx, id, &error)).await;
        sleep(PAUSE).await;
    }
}

async fn follow_until_trouble(
    service: &Service,
    peer: &Peer,
    reported: &mut Option<String>,
) -> Result<Infallible> {
    service.greet(peer).await?;
    loop {
        let began = Instant::now();
        // A peer that is stopping answers at once, with nothing.
        if !service.follow(peer).await? {
            sleep_until(began + PAUSE / 4).await;
        }
        *reported = None;
    }
}

async fn forward(service: Arc<Service>, peer: Peer, replica: u32) -> Infallible {
    loop {
        let ear = service.database.bell().listen(peer.id);
        match (service.forward(&peer, replica).await, ear) {
            (Ok(true), _) => {}
            (Ok(false), Ok(mut ear)) => _ = timeout(PAUSE, ear.rung()).await,
            _ => sleep(PAUSE).await,
        }
    }
}

async fn reconcile(service: Arc<Service>, peer: Peer) -> Infallible {
    loop {
        if service.reconcile(&peer).await != Ok(true) {
            sleep(PAUSE).await;
        }
    }
}
