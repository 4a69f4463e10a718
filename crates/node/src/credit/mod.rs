//! The identity's credit at its hubs. Nothing here needs a node.

mod books;
mod check;
mod redeem;

use futures_util::future::join_all;
use proxenos_net::HubClient;
use proxenos_proto::identity::AgentId;
use proxenos_proto::payment::{Attested, Balance, Statement};
use proxenos_proto::url::Url;
use proxenos_proto::{Reason, Result};

use self::books::Books;
pub use self::check::{Checked, Finding, Flaw};
use crate::faults::briefly;
use crate::membership::is_same;
use crate::{Agent, Hub};

/// The pages of a statement, up to what was its last line when the first was fetched.
pub struct Pages {
    client: HubClient,
    agent: AgentId,
    after: u64,
    last: Option<u64>,
}

impl Agent {
    /// The hub at `url`, even if it has been left, since credit outlives that. With none, all present hubs.
    pub fn hubs_with_credit(&self, url: Option<&Url>) -> Result<Vec<Hub>> {
        let present = self.present_hubs()?;
        let Some(url) = url else { return if present.is_empty() { Err(self.no_hub()) } else { Ok(present) } };
        let is_wanted = |hub: &Hub| is_same(&hub.url, url);
        let hub = match present.into_iter().find(is_wanted) {
            None => Books::of(self)?.joined.into_iter().rfind(is_wanted),
            present => present,
        };
        let never = || Reason::NoHub.error(format!("`{}` has never joined {url}", self.name()));
        hub.map(|hub| vec![hub]).ok_or_else(|| never().hint("See `proxenos status`."))
    }

    /// The hub `id`, as the journal last had it.
    pub(crate) fn former_hub(&self, id: AgentId) -> Result<Hub> {
        let hub = Books::of(self)?.joined.into_iter().rfind(|hub| hub.id == id);
        hub.ok_or_else(|| Reason::NoHub.error(format!("`{}` has never joined the hub {id}", self.name())))
    }

    /// What each of `hubs` says that we have.
    pub async fn balances(&self, hubs: &[Hub]) -> Vec<Result<Balance>> {
        let ask = async |client: HubClient| briefly(&client, client.balance()).await;
        join_all(hubs.iter().map(|hub| ask(self.client(hub)))).await
    }

    /// Our statement at `hub`, from the line that follows `after`.
    pub fn statement(&self, hub: &Hub, after: u64) -> Pages {
        Pages { client: self.client(hub), agent: self.id(), after, last: None }
    }
}

impl Pages {
    /// The next page, verified, and as the hub signed it. There is always a first.
    pub async fn next(&mut self) -> Result<Option<(Statement, Attested<Statement>)>> {
        if self.last.is_some_and(|last| self.after >= last) {
            return Ok(None);
        }
        let signed = briefly(&self.client, self.client.statement(self.after)).await?;
        let page = signed.open(self.client.id())?;
        let reached = page.lines.last().map(|line| line.number);
        if page.agent != self.agent || reached.is_some_and(|number| number <= self.after) {
            let message = format!("the hub {} sent another page than was asked for", self.client.url());
            return Err(Reason::HubFaulty.error(message));
        }
        let last = *self.last.get_or_insert(page.last);
        self.after = reached.unwrap_or(last);
        Ok(Some((page, signed)))
    }
}
