//! A requester's public word on a task. It carries the provider's receipt, so two key histories verify it.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::bytes::Id;
use crate::history::{History, SignedEvent, Tenure};
use crate::identity::AgentId;
use crate::key::DidKey;
use crate::signed::{Signable, Signed};
use crate::version::V1;
use crate::wire::{Effect, Receipt, SKEW, State};
use crate::{Reason, Result};

/// The size of the largest review, with its receipt.
pub const MAX_REVIEW: usize = 16 << 10;
/// The most reviews that a hub shows of one agent.
pub const LATEST_REVIEWS: usize = 10;
/// A receipt of this size fits a review, however much of it must be escaped.
const MAX_RECEIPT: usize = 4 << 10;
const MAX_TEXT_CHARS: usize = 500;
const MAX_RATING: u8 = 5;
const WINDOW_DAYS: i64 = 30;

/// What a requester signs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Review {
    /// The format.
    pub v: V1,
    /// Which of the requester's keys signs.
    pub key: DidKey,
    /// When it was written.
    pub time: Timestamp,
    /// From 1 to 5.
    pub rating: u8,
    /// The requester's own words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// It names the task and both parties.
    pub receipt: Signed<Receipt>,
}

/// A review that both parties' signatures hold up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Reviewed {
    /// The task's requester.
    pub reviewer: AgentId,
    /// Who is reviewed.
    pub provider: AgentId,
    /// The task.
    pub task: Id,
    /// How it ended, by the provider's word.
    pub state: State,
    /// What came of it, by the provider's word.
    pub effect: Effect,
    /// When it ended.
    pub ended: Timestamp,
    /// When the review was written.
    pub time: Timestamp,
    /// From 1 to 5.
    pub rating: u8,
    /// The reviewer's own words.
    pub text: String,
    /// Whether either party has since declared its key stolen.
    pub key_stolen: bool,
}

/// A hub's totals of one agent's reviews. Nobody signs them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tally {
    /// How many agents wrote them. It comes first, so the greater of two tallies has more reviewers.
    pub reviewers: u32,
    /// How many reviews there are.
    pub count: u32,
    /// The sum of each reviewer's latest rating.
    pub sum: u32,
}

/// The answer to `GET /v1/agents/ID/reviews`. It holds all that is needed to verify them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reviews {
    /// The provider's key history.
    pub history: Vec<SignedEvent>,
    /// The totals.
    pub tally: Tally,
    /// The latest of each reviewer, the newest first.
    pub latest: Vec<ServedReview>,
}

/// One of [`Reviews`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ServedReview {
    /// The reviewer's key history.
    pub history: Vec<SignedEvent>,
    /// The review.
    pub review: Signed<Review>,
}

impl Signable for Review {
    const KIND: &str = "review";
}

impl Signed<Receipt> {
    /// Whether a review can rest on it, for a task sent at `asked`. Else a provider could escape by padding or
    /// backdating its receipts.
    pub fn can_be_reviewed(&self, asked: Timestamp) -> bool {
        let is_recent =
            |receipt: Receipt| asked.duration_since(receipt.time) <= SignedDuration::from_hours(24);
        self.text().len() <= MAX_RECEIPT && self.claimed().is_ok_and(is_recent)
    }
}

impl Signed<Review> {
    /// Whom it claims to be about.
    pub fn provider(&self) -> Result<AgentId> {
        Ok(self.claimed()?.receipt.claimed()?.provider)
    }

    /// Checks all that stays true for good, so a change of key undoes no review.
    pub fn verify(&self, reviewer: &History, provider: &History) -> Result<Reviewed> {
        if self.text().len() > MAX_REVIEW {
            return Err(invalid(format!("with its receipt, a review has at most {MAX_REVIEW} bytes")));
        }
        let Review { key, time, rating, text, receipt: signed, .. } = self.claimed()?;
        let receipt = signed.claimed()?;
        self.check(key)?;
        signed.check(receipt.key)?;
        let keys = [
            tenure(reviewer, receipt.requester, key, "the review is not signed by the task's requester")?,
            tenure(provider, receipt.provider, receipt.key, "the receipt is not signed by its provider")?,
        ];
        if receipt.requester == receipt.provider {
            return Err(invalid("an agent cannot review itself"));
        }
        if !(1..=MAX_RATING).contains(&rating) {
            return Err(invalid(format!("a rating is from 1 to {MAX_RATING}")));
        }
        if text.chars().count() > MAX_TEXT_CHARS {
            return Err(invalid(format!("a review's text has at most {MAX_TEXT_CHARS} characters")));
        }
        let Receipt { requester: reviewer, provider, task, state, effect, time: ended, .. } = receipt;
        let key_stolen = keys.iter().any(|key| key.is_stolen);
        let reviewed =
            Reviewed { reviewer, provider, task, state, effect, ended, time, rating, text, key_stolen };
        reviewed.check_window(time).map(|()| reviewed)
    }
}

impl Reviewed {
    /// Checks what must also hold of a review that is new at `now`.
    pub fn check_new(&self, now: Timestamp) -> Result<()> {
        if self.key_stolen {
            return Err(invalid("the receipt or the review is signed by a key that was declared stolen"));
        }
        if self.time.duration_since(now) > SKEW {
            return Err(Reason::ClockSkew.error(format!("the review is dated {}, at {now}", self.time)));
        }
        self.check_window(now)
    }

    /// Fails unless the task's earlier review, with this rating and text, said the same.
    pub fn check_repeats(&self, rating: u8, text: &str) -> Result<()> {
        if (self.rating, self.text.as_str()) == (rating, text) {
            return Ok(());
        }
        let message = format!("task {} already has a review, with the rating {rating}", self.task);
        Err(Reason::AlreadyReviewed.error(message))
    }

    fn check_window(&self, time: Timestamp) -> Result<()> {
        if time.duration_since(self.ended) > SignedDuration::from_hours(24 * WINDOW_DAYS) {
            return Err(invalid(format!("the task ended at {:.0}, over {WINDOW_DAYS} days ago", self.ended)));
        }
        Ok(())
    }
}

impl Tally {
    /// Whether some set of reviews would give it.
    pub fn is_possible(self) -> bool {
        let sums = self.reviewers..=self.reviewers.saturating_mul(MAX_RATING.into());
        sums.contains(&self.sum) && self.reviewers <= self.count && (self.reviewers == 0) == (self.count == 0)
    }

    /// The mean rating to two decimals, in which each reviewer counts once.
    pub fn mean(self) -> Option<f64> {
        (self.reviewers > 0)
            .then(|| (f64::from(self.sum) * 100.0 / f64::from(self.reviewers)).round() / 100.0)
    }

    /// As commands and tools show it.
    pub fn summary(self) -> serde_json::Value {
        serde_json::json!({ "count": self.count, "reviewers": self.reviewers, "mean": self.mean() })
    }
}

fn tenure(history: &History, id: AgentId, key: DidKey, fault: &str) -> Result<Tenure> {
    history.tenure(key).filter(|_| history.id() == id).ok_or_else(|| Reason::SignerMismatch.error(fault))
}

fn invalid(message: impl Into<String>) -> crate::Error {
    Reason::ReviewInvalid.error(message.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::bytes::Base64;
    use crate::history::tests::begun;
    use crate::merkle::Hash;

    #[test]
    fn a_padded_or_backdated_receipt_cannot_be_reviewed() {
        let (agent, said) = (begun(), json!({ "count": 1, "root": Hash::ZERO }));
        let receipt = json!({
            "v": 1, "task": Id([0; 16]), "requester": agent.id(), "provider": agent.id(), "key": agent.key(),
            "time": Timestamp::UNIX_EPOCH, "state": "failed", "effect": "FAILED", "asked": said, "answered": said,
            "journal": { "epoch": 1, "seq": 1 },
        });
        let passes = |(padding, hours_early)| {
            let signed =
                Signed::<Receipt>::from_parts(Base64([0; 64]), format!("{receipt}{}", " ".repeat(padding)));
            signed.can_be_reviewed(Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hours_early))
        };
        assert_eq!([(0, -1), (0, 24), (0, 25), (MAX_RECEIPT, 0)].map(passes), [true, true, false, false]);
    }

    #[test]
    fn a_tally_that_no_reviews_would_give_is_noticed() {
        let is_possible = |(reviewers, count, sum)| Tally { reviewers, count, sum }.is_possible();
        assert!([(0, 0, 0), (2, 3, 2), (2, 2, 10)].into_iter().all(is_possible));
        assert!(![(0, 1, 0), (2, 1, 2), (2, 2, 1), (2, 2, 11)].into_iter().any(is_possible));
    }
}
