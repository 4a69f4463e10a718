//! Writing reviews, and reading those of others. Neither needs a node.

use std::cmp::Reverse;
use std::collections::HashSet;

use futures_util::future::join_all;
use proxenos_net::HubClient;
use proxenos_proto::history::History;
use proxenos_proto::hub::{LATEST_REVIEWS, Review, Reviewed, Reviews, ServedReview, Tally};
use proxenos_proto::identity::AgentId;
use proxenos_proto::merkle::Hash;
use proxenos_proto::signed::Signed;
use proxenos_proto::url::Url;
use proxenos_proto::version::V1;
use proxenos_proto::wire::{Receipt, Role};
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::Tx;

use crate::events::Record;
use crate::faults::{briefly, most_telling};
use crate::reputation::{Posted, latest_history};
use crate::tables::{from_json, one, to_json};
use crate::{Agent, Dossier, ReceiptCheck, pins};

/// What the hubs have on one provider.
#[derive(Debug, Default)]
pub struct Reputation {
    /// Each hub's own totals. They count many of the same reviews, so they are never added up.
    pub tallies: Vec<(Url, Tally)>,
    /// Reviews that have been verified here: the latest of each reviewer, the newest first.
    pub latest: Vec<Reviewed>,
    /// What went wrong at some of the hubs.
    pub faults: Vec<Error>,
}

impl Agent {
    /// Reviews a task of ours, at every hub that knows its provider. Saying the same again sends it again.
    pub async fn review(&self, task: &Dossier, rating: u8, text: String) -> Result<(Reviewed, Posted)> {
        let (provider, receipt) = reviewable(self, task)?;
        // A hub that does not know the provider is not shown the review.
        let (mut clients, mut faults) = (Vec::new(), Vec::new());
        for (client, answer) in self.ask_for_reviews(provider).await? {
            match answer {
                Ok(_) => clients.push(client),
                Err(error) => faults.push(error),
            }
        }
        if clients.is_empty() {
            return Err(most_telling(faults));
        }
        faults.retain(|fault| fault.reason != Reason::PeerUnknown);
        let (signed, reviewed) =
            self.write(move |tx, agent| sign(tx, agent, provider, receipt, rating, text)).await?;
        let posted = Posted::to(&clients, faults, async |client| client.review(&signed).await).await?;
        Ok((reviewed, posted))
    }

    /// Fetches the latest reviews of the agent with this history from every hub, and verifies each.
    pub async fn reputation(&self, provider: &History) -> Result<Reputation> {
        let mut found = Reputation::default();
        for (client, answer) in self.ask_for_reviews(provider.id()).await? {
            match answer {
                Ok(reviews) => self.gather(&mut found, client.url(), reviews, provider),
                Err(error) if error.reason == Reason::PeerUnknown => {}
                Err(error) => found.faults.push(error),
            }
        }
        let mut reviewers = HashSet::new();
        found.latest.sort_by_key(|review| Reverse((review.time, review.key_stolen)));
        found.latest.retain(|review| reviewers.insert(review.reviewer));
        found.latest.truncate(LATEST_REVIEWS);
        Ok(found)
    }

    async fn ask_for_reviews(&self, provider: AgentId) -> Result<Vec<(HubClient, Result<Reviews>)>> {
        let ask = async |client: HubClient| {
            let answer = briefly(&client, client.reviews(provider)).await;
            (client, answer)
        };
        // Having no hub is no error, since a peer that is reached directly has a card all the same.
        Ok(join_all(self.clients()?.into_iter().map(ask)).await)
    }

    fn gather(&self, found: &mut Reputation, hub: &Url, reviews: Reviews, provider: &History) {
        // This hub may know of a later key than the one that the card came from.
        let later = History::verify(reviews.history).ok().filter(|shown| shown.extends(provider));
        let verify = |ServedReview { history, review }| {
            let shown = History::verify(history)?;
            let reviewer = self.store.read(|sql| latest_history(sql, self, shown))?;
            review.verify(&reviewer, later.as_ref().unwrap_or(provider))
        };
        let mut is_honest = reviews.tally.is_possible();
        for served in reviews.latest.into_iter().take(LATEST_REVIEWS) {
            match verify(served) {
                Ok(review) => found.latest.push(review),
                Err(_) => is_honest = false,
            }
        }
        if is_honest {
            found.tallies.push((hub.clone(), reviews.tally));
        } else {
            found
                .faults
                .push(Reason::HubFaulty.error(format!("the hub {hub} served reviews that do not verify")));
        }
    }
}

/// The provider and the receipt of a task that we may review.
fn reviewable(agent: &Agent, task: &Dossier) -> Result<(AgentId, Signed<Receipt>)> {
    let view = task.view();
    let fault = match task.receipt() {
        _ if view.peer == agent.id() => "an agent cannot review itself".into(),
        _ if view.role == Role::Provider => format!("only the requester of task {} can review it", view.id),
        Some(receipt) if view.receipt == ReceiptCheck::Verified => return Ok((view.peer, receipt.clone())),
        _ => format!("task {} is {}, and has no verified receipt", view.id, view.state),
    };
    Err(Reason::ReviewInvalid.error(fault))
}

/// Signs the task's one review with the current key, and records it before any hub sees it.
fn sign(
    tx: &mut Tx,
    agent: &Agent,
    provider: AgentId,
    receipt: Signed<Receipt>,
    rating: u8,
    text: String,
) -> Result<(Signed<Review>, Reviewed)> {
    let (signer, task) = (tx.signer(&agent.identity)?, receipt.unchecked()?.task);
    let history = pins::history(tx.sql(), agent, provider)?
        .ok_or_else(|| Reason::PeerUnknown.error(format!("no key history of {provider} is pinned")))?;
    let select = "SELECT signed FROM reviews WHERE identity = ? AND task = ?";
    let earlier: Option<String> = one(tx.sql(), select, (agent.name(), task.to_string()), |row| row.get(0))?;
    let earlier = earlier.map(|json| from_json::<Signed<Review>>(json)?.unchecked()).transpose()?;

    let time = earlier.as_ref().map_or(tx.now(), |earlier| earlier.time);
    let review = Review { v: V1, key: signer.history.key(), time, rating, text, receipt };
    let signed = Signed::new(&review, &signer.key);
    let reviewed = signed.verify(&signer.history, &history)?;
    if let Some(earlier) = earlier {
        return reviewed.check_repeats(earlier.rating, &earlier.text).map(|()| (signed, reviewed));
    }
    reviewed.check_new(time)?;
    tx.execute("INSERT INTO reviews VALUES (?, ?, ?)", (agent.name(), task.to_string(), to_json(&signed)?))?;
    let sha256 = Hash::of(&[signed.text().as_bytes()]);
    agent.record(tx, &Record::ReviewSigned { task, peer: provider, rating, sha256 })?;
    Ok((signed, reviewed))
}
