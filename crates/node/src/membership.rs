//! Joining and leaving hubs, and what is published there. None of it needs a node.

use jiff::Timestamp;
use proxenos_net::HubClient;
use proxenos_proto::history::History;
use proxenos_proto::hub::{Card, Join, KEY_DAYS, Profile, Publication};
use proxenos_proto::signed::Signed;
use proxenos_proto::url::Url;
use proxenos_proto::version::V1;
use proxenos_proto::wire::{Day, DayKey, OpeningKey};
use proxenos_proto::{Error, Reason, Result};
use proxenos_store::Purpose;

use crate::events::Record;
use crate::tables::hubs;
use crate::{Agent, Hub};

impl Agent {
    /// Joins the hub at `url`, and publishes there. A closed hub is remembered, for when its operator admits us.
    pub async fn join(&self, url: Url) -> Result<Hub> {
        let about = HubClient::about(self.dialer.clone(), &url).await?;
        if History::verify(about.history).map(|history| history.id()) != Ok(about.id) {
            return Err(Reason::HubFaulty
                .error(format!("{url} does not have the key history of the id that it claims")));
        }
        let hub = Hub { id: about.id, url, is_leaving: false };
        let known = self.hubs()?;
        // Any server can claim a hub's id, and could then pass our signed requests on to that hub.
        let conflicts =
            |other: &&Hub| !other.is_leaving && (other.id == hub.id) != is_same(&other.url, &hub.url);
        if let Some(other) = known.iter().find(conflicts) {
            let error =
                Reason::AlreadyExists.error(format!("the hub {} was joined at {}", other.id, other.url));
            return Err(error.hint(format!(
                "If it has moved or been replaced, first run `proxenos leave {}`.",
                other.url
            )));
        }
        let client = self.client(&hub);
        let admitted = match client.join(&self.application()?).await {
            Err(error) if error.reason != Reason::AdmissionPending => return Err(error),
            admitted => admitted,
        };
        if !known.iter().any(|other| other.id == hub.id && !other.is_leaving) {
            self.save_hub(hub.clone()).await?;
        }
        let admit = format!("Ask its operator to run: proxenos hub admit {}", self.id());
        admitted.map_err(|error| error.hint(admit))?;
        client.publish(&self.publication(self.card()?)?).await?;
        // The node tries again, whatever else went wrong.
        let _ = self.witness_at(&client).await;
        self.check_not_behind().map(|()| hub)
    }

    /// Leaves the hub at `url`. If it cannot be told now, the cause is returned, and the node keeps trying.
    pub async fn leave(&self, url: &Url) -> Result<Option<Error>> {
        let hub = self.hubs()?.into_iter().find(|hub| is_same(&hub.url, url));
        let hub = hub.ok_or_else(|| {
            Reason::NoHub
                .error(format!("`{}` has not joined {url}", self.name()))
                .hint("See `proxenos status`.")
        })?;
        self.save_hub(Hub { is_leaving: true, ..hub.clone() }).await?;
        Ok(self.finish_leaving(&hub).await.err())
    }

    /// What it shows a hub or a listener in order to join.
    pub(crate) fn application(&self) -> Result<Join> {
        Ok(Join { history: self.history()?.events().to_vec(), name: self.name().into() })
    }

    pub(crate) async fn finish_leaving(&self, hub: &Hub) -> Result<()> {
        match self.client(hub).leave().await {
            Err(error) if error.reason != Reason::NotMember => return Err(error),
            _ => {}
        }
        let id = hub.id;
        self.write(move |tx, agent| hubs::forget(tx, agent, id)).await
    }

    /// All that a hub should hold from now on.
    pub(crate) fn publication(&self, card: Option<Card>) -> Result<Publication> {
        let (issued, agent, current) = (Timestamp::now(), self.id(), self.identity.signer());
        let signer = &current.key;
        let days = Day::of(issued).0..=Day::of(issued).0 + KEY_DAYS - 1;
        let expires = Day(*days.end()).end();
        let sign = |(secret, day)| {
            Signed::new(&DayKey { v: V1, agent, day: Day(day), key: OpeningKey(secret).public() }, signer)
        };
        Ok(Publication {
            history: current.history.events().to_vec(),
            profile: Signed::new(
                &Profile { v: V1, agent, issued, expires, name: self.name().into(), card },
                signer,
            ),
            keys: self.vault.ensure(Purpose::Mail, days.clone())?.into_iter().zip(days).map(sign).collect(),
        })
    }

    /// A client of each present hub.
    pub(crate) fn clients(&self) -> Result<Vec<HubClient>> {
        Ok(self.present_hubs()?.iter().map(|hub| self.client(hub)).collect())
    }

    /// The same, where having none is an error.
    pub(crate) fn some_clients(&self) -> Result<Vec<HubClient>> {
        let clients = self.clients()?;
        if clients.is_empty() { Err(self.no_hub()) } else { Ok(clients) }
    }

    pub(crate) fn no_hub(&self) -> Error {
        Reason::NoHub.error(format!("`{}` has joined no hub", self.name()))
            .hint("Join one with `proxenos join URL`, or reach a peer that listens with `proxenos peers add --address`.")
    }

    async fn save_hub(&self, hub: Hub) -> Result<()> {
        let saved = self.write(move |tx, agent| {
            hubs::save(tx, agent, &hub)?;
            let (is_leaving, url, hub) = (hub.is_leaving, &hub.url, hub.id);
            agent.record(
                tx,
                &if is_leaving { Record::HubLeft { hub, url } } else { Record::HubJoined { hub, url } },
            )
        });
        saved.await.map(drop)
    }
}

pub fn is_same(one: &Url, other: &Url) -> bool {
    let parts =
        |url: &Url| (url.is_tls(), url.target.clone(), url.uri.path().trim_end_matches('/').to_owned());
    parts(one) == parts(other)
}
