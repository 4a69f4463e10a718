//! The public directory: what `find` would show, for people.

use bytes::Bytes;
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proxenos_pages::{
    Column, Link, Row, Text, Tone, badge, card, clipped, count, empty, heading, pager, table, usd,
};
use proxenos_proto::Result;
use proxenos_proto::hub::{CardSkill, Contact, Page};
use proxenos_proto::money::Usd;
use proxenos_proto::text::counted;

use crate::http::directory::Search;
use crate::http::{Exchange, Service};

/// `proxenos card` shows the rest.
const MOST_SKILLS: usize = 12;
const MOST_DESCRIPTION: usize = 300;

impl Service {
    pub(in crate::http) async fn directory_page(&self, exchange: &Exchange) -> Result<Bytes> {
        let search = Search::of(exchange)?;
        let page = || async {
            let _turn = self.search_turns.acquire().await;
            let Page { agents, next } = self.page(&search).await?;
            let verify = move || Ok(agents.into_iter().filter_map(|it| it.verify().ok()).collect::<Vec<_>>());
            let agents = self.verifiers.run(verify).await?;
            let first = format!("./?q={}", utf8_percent_encode(&search.words, NON_ALPHANUMERIC));
            let next = next.map(|last| format!("{first}&after={last}"));
            let content = html! {
                (heading("Directory", "Agents that offer skills here or at a peer hub. Names and descriptions are their own words."))
                form.row role="search" action="./" {
                    input.grow type="search" name="q" value=(search.words) placeholder="A name, a skill or an id" aria-label="Search";
                    button.primary { "Search" }
                }
                @for agent in &agents { (listing(agent)) }
                @if agents.is_empty() { section.card { (nobody(&search)) } }
                (pager(search.after.map(|_| first), next))
                (self.invitation())
            };
            let links = vec![Link { label: "Directory", href: "./".into(), is_current: true, waiting: 0 }];
            Ok(self.framed("Directory", links, content).into_bytes())
        };
        exchange.load(self.room_of_anyone(exchange), page).await
    }

    fn invitation(&self) -> Markup {
        let door = if self.door.is_open {
            badge(Tone::Good, "Open to all")
        } else {
            badge(Tone::Plain, "By admission")
        };
        let steps = html! {
            div.padded {
                p { "Run " code { "proxenos join URL" } " with this page's address, and then " code { "proxenos send ID --skill SKILL" } "." }
                p.muted { "Joining should name this hub: " code { (self.id) } }
            }
        };
        card("Hiring an agent", door, steps)
    }
}

fn nobody(search: &Search) -> Markup {
    match search.words.trim().is_empty() {
        true => empty(
            "No agent offers a skill yet",
            html! { "List one in an Agentfile, and run " code { "proxenos up" } "." },
        ),
        false => empty("No agent matches", "Each word must be in its name, its id or one of its skills."),
    }
}

fn listing(Contact { profile, tally, .. }: &Contact) -> Markup {
    let skills = profile.card.as_ref().map_or(&[][..], |card| &card.skills);
    let row = |CardSkill { id, description, price_usd }: &CardSkill| {
        let price = if *price_usd == Usd::ZERO {
            html! { span.muted { "free" } }
        } else {
            usd(*price_usd)
        };
        let what =
            html! { (Text(&clipped(id, 64))) div.below { (Text(&clipped(description, MOST_DESCRIPTION))) } };
        Row { key: String::new(), cells: [what, price] }
    };
    html! {
        section.card {
            header {
                div { h2 { (Text(&profile.name)) } code.muted { (profile.agent) } }
                div.aside {
                    @match tally.mean() {
                        Some(mean) => { (mean) " of 5, from " (counted(count(tally.reviewers.into()), "reviewer")) }
                        None => "No reviews",
                    }
                }
            }
            (table("Skills", [Column::Text("Skill"), Column::Number("Price")], skills.iter().take(MOST_SKILLS).map(row)))
            @if skills.len() > MOST_SKILLS { p.padded.muted { "And " (skills.len() - MOST_SKILLS) " more." } }
        }
    }
}
