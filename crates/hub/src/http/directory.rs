//! `/v1/publish` and `/v1/agents`.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use proxenos_proto::hub::{MAX_PAGE, MAX_REQUEST, Page};
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::Day;
use proxenos_proto::{Because, Reason, Result};

use super::exchange::parse;
use super::{Exchange, Service, route};
use crate::db::{Durability, Tx};
use crate::limits::MAX_PAGE_BYTES;
use crate::tables::directory::{self, Query, Verified};
use crate::tables::{agents, to_json};

/// More than a page's JSON has apart from its listings.
const PAGE_FRAME: usize = 1 << 10;

/// What a URL asks of the directory.
pub struct Search {
    pub words: String,
    pub after: Option<AgentId>,
    query: Arc<Query>,
}

impl Service {
    pub(super) async fn publish(&self, exchange: &mut Exchange) -> Result<()> {
        let member = self.member(exchange).await?;
        let (id, capacity) = (member.id, self.door_for(member.id).capacity);
        let body = exchange.body(&member.proof, MAX_REQUEST, self.room_of_member(id)).await?;
        let publication = parse(&body)?;
        let verified = self.verifiers.run(move || Verified::new(id, publication, Timestamp::now())).await?;
        self.database
            .write_bulk(Durability::Synced, move |tx| directory::publish(tx, capacity, verified))
            .await
    }

    pub(super) async fn look_up(&self, exchange: &Exchange, agent: AgentId) -> Result<Bytes> {
        let read = move |tx: &mut Tx| {
            let listing = directory::look_up(tx, agent, Some(Day::of(Timestamp::now())))?;
            to_json(&listing.ok_or_else(|| agents::peer_unknown(agent))?)
        };
        let load = || async {
            match self.database.read_bulk(read).await {
                Err(error) if error.reason == Reason::PeerUnknown && self.seek(agent).await? => {
                    self.database.read_bulk(read).await
                }
                listing => listing,
            }
        };
        exchange.load(self.room_of_anyone(exchange), load).await
    }

    pub(super) async fn search(&self, exchange: &Exchange) -> Result<Bytes> {
        let search = Search::of(exchange)?;
        let page = || async {
            let _turn = self.search_turns.acquire().await;
            to_json(&self.page(&search).await?)
        };
        exchange.load(self.room_of_anyone(exchange), page).await
    }

    /// In many short jobs, so that a search of a large directory holds nothing else up.
    pub(super) async fn page(&self, search: &Search) -> Result<Page> {
        let mut after = search.after;
        let (mut agents, mut last, mut size, now) = (Vec::new(), None, PAGE_FRAME, Timestamp::now());
        loop {
            let query = search.query.clone();
            let (found, rest) =
                self.database.read_bulk(move |tx| directory::search_some(tx, &query, after, now)).await?;
            for agent in found {
                let Some(listing) =
                    self.database.read_bulk(move |tx| directory::look_up(tx, agent, None)).await?
                else {
                    continue;
                };
                size += to_json(&listing)?.len();
                if agents.len() == MAX_PAGE || size > MAX_PAGE_BYTES {
                    return Ok(Page { agents, next: last });
                }
                agents.push(listing);
                last = Some(agent);
            }
            after = rest;
            if after.is_none() {
                return Ok(Page { agents, next: None });
            }
        }
    }
}

impl Search {
    pub fn of(exchange: &Exchange) -> Result<Search> {
        let (mut words, mut include_uncarded, mut after) = (String::new(), false, None);
        let pairs = exchange.head.uri.query().unwrap_or_default().split('&');
        for (name, value) in pairs.filter_map(|pair| pair.split_once('=')).filter(|pair| !pair.1.is_empty()) {
            match name {
                "q" => {
                    let value = value.replace('+', " ");
                    words = percent_decode_str(&value)
                        .decode_utf8()
                        .because(Reason::RequestMalformed, "`q`")?
                        .into();
                }
                "uncarded" => {
                    include_uncarded = value.parse().because(Reason::RequestMalformed, "`uncarded`")?
                }
                "after" => after = Some(route::agent(value)?),
                _ => {}
            }
        }
        Ok(Search { query: Query::new(&words, include_uncarded)?.into(), words, after })
    }
}
