//! The node's part: it keeps its witnesses up to date, and stands still once one shows that it is a copy.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use proxenos_proto::checkpoint::Checkpoint;
use proxenos_proto::{Reason, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Twin;
use crate::Node;
use crate::link::Link;

/// How often the journal is looked at. Other processes add to it too, and tell nobody.
const GLANCE: Duration = Duration::from_secs(1);
/// How often a witness is asked about other homes while the journal stays the same.
const IDLE_CHECK: Duration = Duration::from_secs(30);
/// The longest that a new node waits for a witness, and for the others once one has answered.
const FIRST_ANSWER: Duration = Duration::from_secs(5);
const OTHER_ANSWERS: Duration = Duration::from_millis(250);
const LAST_WORD: Duration = Duration::from_secs(2);

/// What a node knows of other homes.
#[derive(Default)]
pub struct Vigil(watch::Sender<Knowledge>);

#[derive(Default)]
struct Knowledge {
    has_asked: bool,
    twin: Option<Twin>,
}

impl Node {
    /// Fails if this home is a copy. In a new node, it first waits for what the witnesses say.
    pub(crate) async fn check_original(&self) -> Result<()> {
        let _ = self.vigil.0.subscribe().wait_for(|known| known.has_asked).await;
        self.vigil
            .0
            .borrow()
            .twin
            .as_ref()
            .filter(|twin| twin.stops)
            .map_or(Ok(()), |twin| Err(twin.error.clone()))
    }

    /// Asks all hubs at once, as the node starts.
    pub(crate) async fn ask_witnesses(self: Arc<Self>) {
        let (links, mut deadline) = (self.links(), Instant::now() + FIRST_ANSWER);
        let mut answers: FuturesUnordered<_> = links.iter().map(|link| self.ask_witness(link)).collect();
        while let Ok(Some(answer)) = timeout_at(deadline, answers.next()).await {
            if answer.is_ok() {
                deadline = deadline.min(Instant::now() + OTHER_ANSWERS);
            }
        }
        self.recall_twin();
        self.vigil.0.send_modify(|known| known.has_asked = true);
        // Those that are slow are still heard out.
        answers.count().await;
    }

    /// Asks a hub before mail is taken from it. A false answer counts as none, which the hub could give as well.
    pub(crate) async fn ask_witness(&self, link: &Link) -> Result<()> {
        let answer = self.agent.consult(&link.client).await;
        self.recall_twin();
        match answer {
            Err(error)
                if !matches!(
                    error.reason,
                    Reason::HubFaulty | Reason::PeerUnknown | Reason::HistoryForked
                ) =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// Shows a hub the journal's head now, and soon after each time that it moves.
    pub(crate) async fn keep_witnessed(&self, link: &Link) -> Infallible {
        let (mut witnessed, mut asked, mut fault) = (None, Instant::now(), None);
        loop {
            if link.error().is_none() && (witnessed != self.head() || asked.elapsed() > IDLE_CHECK) {
                asked = Instant::now();
                let outcome = self.agent.witness_at(&link.client).await;
                if let Err(error) = &outcome
                    && !matches!(error.reason, Reason::HubUnreachable | Reason::IdentityCloned)
                    && fault.replace(error.reason) != Some(error.reason)
                {
                    (self.log)(&format!("the journal is not witnessed: {error}"));
                }
                witnessed = outcome.ok().map(|checked| checked.head);
                self.recall_twin();
            }
            sleep(GLANCE).await;
        }
    }

    /// Shows the hubs that work where the journal ends, as the node closes.
    pub(crate) async fn witness_last(&self) {
        let links = self.links();
        let working = links.iter().filter(|link| link.error().is_none());
        let _ = timeout(LAST_WORD, join_all(working.map(|link| self.agent.witness_at(&link.client)))).await;
    }

    fn head(&self) -> Option<Checkpoint> {
        self.agent.store.latest_head(&self.agent.identity.info().name).ok().map(|(_, head)| head)
    }

    /// Takes up what the store has, which a command may have found too.
    fn recall_twin(&self) {
        match self.agent.twin() {
            Ok(Some(twin)) if self.vigil.0.borrow().twin.as_ref() != Some(&twin) => {
                (self.log)(&format!("{}. {}", twin.error, twin.error.hint));
                self.vigil.0.send_modify(|known| known.twin = Some(twin));
            }
            Ok(_) => {}
            Err(error) => (self.log)(&error.message),
        }
    }
}
