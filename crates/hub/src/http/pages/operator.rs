//! The operator's view: queues, admissions, federation, forks and version mismatches.

use jiff::Timestamp;
use maud::{Markup, html};
use proxenos_pages::Column::{Number, Text as Words};
use proxenos_pages::{
    Link, Row, Text, Tone, ago, badge, card, count, empty, heading, short_id, stat, table, usd,
};
use proxenos_proto::Result;

use crate::db::Tx;
use crate::http::Service;
use crate::tables::agents::{self, AgentInfo, Standing};
use crate::tables::federation::peers::{self, PeerInfo};
use crate::tables::incidents::{self, Incident, Kind};
use crate::tables::mail::{self, Queue};
use crate::tables::totals::{self, Totals};

/// Of each list.
const SHOWN: usize = 25;

struct View {
    now: Timestamp,
    totals: Totals,
    stored: u64,
    queues: Vec<Queue>,
    pending: Vec<AgentInfo>,
    peers: Vec<PeerInfo>,
    forks: Vec<(Kind, Incident)>,
    mismatches: Vec<Incident>,
}

impl Service {
    pub(in crate::http) async fn operator_page(&self) -> Result<String> {
        let view = self.database.read_bulk(|tx| tx.snapshot(View::read)).await?;
        let troubled = view.peers.iter().filter(|peer| peer.trouble.is_some()).count();
        let sections = [
            ("Queues", "queues", 0, view.queues()),
            ("Admissions", "admissions", view.pending.len(), view.admissions()),
            ("Federation", "federation", troubled, view.federation()),
            ("Forks", "forks", view.forks.len(), view.forks()),
            ("Versions", "versions", view.mismatches.len(), view.versions()),
        ];
        let (Totals { members, envelopes, mail_bytes, .. }, capacity) = (view.totals, self.door.capacity.0);
        let content = html! {
            (heading("Operator's view", html! { "As of " (proxenos_pages::time(view.now)) ". Reload to update." }))
            div.stats {
                (stat("Members", count(members), if self.door.is_open { "The hub is open" } else { "The hub is closed" }))
                (stat("Connected", count(self.database.bell().listeners() as u64), "Waiting for mail at this replica"))
                (stat("Envelopes", count(envelopes), size(mail_bytes)))
                (stat("Storage", size(view.stored), format!("of {}", size(capacity))))
            }
            @for (_, anchor, _, section) in &sections { div id=(anchor) { (section) } }
        };
        let link = |&(label, anchor, waiting, _): &(_, _, usize, _)| Link {
            label,
            href: format!("#{anchor}"),
            is_current: false,
            waiting: waiting as u64,
        };
        Ok(self.framed("Operator's view", sections.iter().map(link).collect(), content))
    }
}

impl View {
    fn read(tx: &mut Tx) -> Result<View> {
        let mut forks = Vec::new();
        for kind in [Kind::History, Kind::Journal] {
            forks.extend(incidents::latest(tx, kind, SHOWN)?.into_iter().map(|incident| (kind, incident)));
        }
        Ok(View {
            now: Timestamp::now(),
            totals: totals::read(tx)?,
            stored: tx.one(totals::STORED, &[])?,
            queues: mail::longest_queues(tx, SHOWN)?,
            pending: agents::list(tx, Standing::Pending)?,
            peers: peers::list(tx)?,
            forks,
            mismatches: incidents::latest(tx, Kind::Version, SHOWN)?,
        })
    }

    fn queues(&self) -> Markup {
        let row = |Queue { recipient, name, envelopes, from_strangers, bytes }: &Queue| {
            let who = html! { (Text(name)) div.below { (short_id(recipient)) } };
            row([
                who,
                html! { (count(*envelopes)) },
                html! { (count(*from_strangers)) },
                html! { (size(*bytes)) },
            ])
        };
        let columns = [Words("Mailbox"), Number("Envelopes"), Number("From strangers"), Number("Size")];
        let none = empty("No mail waits", "Every envelope has been collected.");
        listed("Queues", "The longest first", columns, self.queues.iter().map(row), none)
    }

    fn admissions(&self) -> Markup {
        let row = |AgentInfo { id, name, since, .. }: &AgentInfo| {
            row([
                html! { (Text(name)) div.below { code { "proxenos hub admit " (id) } } },
                ago(*since, self.now),
            ])
        };
        let none = empty("Nobody waits", "Agents that ask to join a closed or full hub appear here.");
        let rows = self.pending.iter().take(SHOWN).map(row);
        listed("Admissions", "The oldest first", [Words("Agent"), Number("Asked")], rows, none)
    }

    fn federation(&self) -> Markup {
        let row = |PeerInfo { peer, debt, agents, envelopes, trouble, .. }: &PeerInfo| {
            let state = match trouble {
                _ if !peer.is_active => badge(Tone::Plain, "removed"),
                Some(trouble) => html! { (badge(Tone::Bad, "in trouble")) div.below { (Text(trouble)) } },
                None => badge(Tone::Good, "followed"),
            };
            let owes = html! { (usd(debt.owes_usd)) div.below { "of " (usd(peer.credit_limit_usd)) } };
            let who = html! { (Text(&peer.url.to_string())) div.below { (short_id(peer.id)) } };
            row([who, state, html! { (count(*agents)) }, html! { (count(*envelopes)) }, owes])
        };
        let columns =
            [Words("Peer"), Words("State"), Number("Agents"), Number("Mail for it"), Number("Owes")];
        let none =
            empty("No peers", html! { "Add one with " code { "proxenos hub peer add URL --id ID" } "." });
        listed("Federation", "", columns, self.peers.iter().map(row), none)
    }

    fn forks(&self) -> Markup {
        let row = |(kind, incident): &(Kind, Incident)| {
            let what = if *kind == Kind::Journal { "Two homes have its key" } else { "Two key histories" };
            self.incident(incident, html! { (badge(Tone::Bad, what)) div.below { (Text(&incident.detail)) } })
        };
        let none = empty("No forks", "No agent or peer hub has signed two histories, or two journals.");
        listed("Forks", "Proven by their own signatures", INCIDENT, self.forks.iter().map(row), none)
    }

    fn versions(&self) -> Markup {
        let row = |incident: &Incident| self.incident(incident, html! { (Text(&incident.detail)) });
        let none = empty("No mismatches", "Nobody has used a format that this hub does not know.");
        let own = concat!("This replica runs ", env!("CARGO_PKG_VERSION"));
        listed("Version mismatches", own, INCIDENT, self.mismatches.iter().map(row), none)
    }

    fn incident(&self, Incident { subject, times, latest, .. }: &Incident, what: Markup) -> Row<4> {
        let who = subject.map_or(html! { span.muted { "Unknown callers" } }, |id| html! { code { (id) } });
        row([who, what, html! { (count(*times)) }, ago(*latest, self.now)])
    }
}

const INCIDENT: [proxenos_pages::Column; 4] =
    [Words("Who"), Words("What"), Number("Times"), Number("Latest")];

fn listed<const N: usize>(
    title: &str,
    aside: &str,
    columns: [proxenos_pages::Column; N],
    rows: impl ExactSizeIterator<Item = Row<N>>,
    none: Markup,
) -> Markup {
    card(title, aside, if rows.len() == 0 { none } else { table(title, columns, rows) })
}

/// The page is never updated in place, so its rows need no keys.
fn row<const N: usize>(cells: [Markup; N]) -> Row<N> {
    Row { key: String::new(), cells }
}

fn size(bytes: u64) -> String {
    match bytes.checked_ilog2().unwrap_or(0).min(40) / 10 {
        0 => format!("{bytes} B"),
        power => format!(
            "{:.1} {}iB",
            bytes as f64 / 1024_f64.powi(power as i32),
            ["K", "M", "G", "T"][power as usize - 1]
        ),
    }
}
