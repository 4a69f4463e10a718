//! An identity's peers and hubs.

use maud::{Markup, html};
use proxenos_node::{Hub, Peer, Standing};
use proxenos_pages::Column::Text as Plain;
use proxenos_pages::{Row, Text, Tone, badge, card, count, empty, facts, notice, pager, table};
use proxenos_proto::Result;
use proxenos_proto::text::counted;
use proxenos_store::IdentityInfo;

use super::{Words, text};
use crate::visit::Visit;

const SHOWN: usize = 100;

pub fn content(visit: &Visit, identity: &IdentityInfo) -> Result<Markup> {
    let agent = visit.home.agent(&identity.name)?;
    let (peers, hubs, skipped) =
        (agent.peers()?, agent.hubs()?, visit.query.get::<usize>("skip")?.unwrap_or(0));
    let shown = skipped.saturating_add(SHOWN);
    let next = (peers.len() > shown).then(|| visit.link("peers", &[("skip", &shown.to_string())]));
    let listing = html! {
        @if peers.is_empty() {
            (empty("No peers yet", Words("Name one with `proxenos peers add ID --name NAME`.")))
        } @else {
            (table("Peers", [Plain("Peer"), Plain("Standing"), Plain("Key history"), Plain("Reached")], peers.iter().skip(skipped).take(SHOWN).map(row)))
        }
        (pager((skipped > 0).then(|| visit.link("peers", &[])), next))
    };
    let own = facts([
        ("Name", Some(text(identity.name.as_str()))),
        ("Id", Some(html! { code { (identity.id) } })),
        ("Owner", identity.owner.as_ref().map(text)),
    ]);
    Ok(html! {
        @if peers.iter().any(|peer| peer.forked) {
            (notice(Tone::Bad, "A peer has shown two key histories", Words("`proxenos status` lists both. Ask its operator which is true, and run `proxenos peers pin`.")))
        }
        (card("Known agents", counted(count(peers.len() as u64), "peer"), listing))
        div.columns { (card("This identity", "", html! { div.padded { (own) } })) (card("Hubs", "", joined(&hubs))) }
    })
}

fn row(Peer { id, name, standing, address, forked }: &Peer) -> Row<4> {
    let tone = match standing {
        Standing::Stranger => Tone::Plain,
        Standing::Allowed => Tone::Good,
        Standing::Denied => Tone::Bad,
    };
    let cells = [
        html! { @match name { Some(name) => (Text(name.as_str())), None => span.muted { "No name" } } span.below { code { (id) } } },
        badge(tone, standing.as_str()),
        html! { @if *forked { (badge(Tone::Bad, "forked")) } @else { span.muted { "No fork seen" } } },
        html! { @match address { Some(url) => (text(url.to_string())), None => span.muted { "Through a hub" } } },
    ];
    Row { key: id.to_string(), cells }
}

fn joined(hubs: &[Hub]) -> Markup {
    html! {
        @for Hub { id, url, is_leaving } in hubs {
            div.padded { div { (text(url.to_string())) @if *is_leaving { " " (badge(Tone::Warn, "leaving")) } span.below { code { (id) } } } }
        }
        @if hubs.is_empty() { p.padded.muted { span { (Words("None. Join one with `proxenos join URL`.")) } } }
    }
}
