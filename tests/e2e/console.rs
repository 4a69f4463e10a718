//! The console over plain HTTP: who gets in, what its pages say, and what they can approve.

use rustix::process::Signal;
use serde_json::json;

use crate::approvals::{Bank, PAY, agent, history, question, waiting};
use crate::harness::a2a::{Door, at_once, saying};
use crate::harness::network::{Hub, facts};
use crate::harness::{Cmd, Running, Server, World, assert_has, assert_lacks, comes_true, have};
use crate::models::Provider;

const PROGRAMS: &[&str] = &["curl", "python3"];

pub struct Console<'a> {
    /// The address that it printed.
    pub ticket: String,
    origin: String,
    world: &'a World,
    process: Running,
}

/// A client that has been let in.
struct Visitor<'a> {
    console: Console<'a>,
    inside: String,
}

impl<'a> Console<'a> {
    /// The console of the home `../HOME`.
    pub fn start(world: &'a World, home: &str) -> Console<'a> {
        let mut process = world.proxenos("console").env("PROXENOS_HOME", world.root.join(home)).start();
        let ticket = process.expect("\n");
        Console { origin: ticket.split_once("/?").unwrap().0.into(), ticket, world, process }
    }

    fn enter(self) -> Visitor<'a> {
        let inside = curl(self.world, "-c jar -o /dev/null -w %{redirect_url}").arg(&self.ticket).ok();
        Visitor { console: self, inside }
    }
}

impl Visitor<'_> {
    fn ask(&self, flags: &str, page: &str) -> Cmd {
        curl(self.console.world, &format!("-b jar {flags}")).arg(format!("{}{page}", self.inside))
    }

    fn html(&self, page: &str) -> String {
        self.ask("--fail-with-body", page).ok()
    }

    fn text(&self, page: &str) -> String {
        let html = self.html(page);
        let pieces = html.split('<').filter_map(|tag| Some(tag.split_once('>')?.1));
        pieces.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn sees(&self, page: &str, part: &str) -> String {
        assert!(
            comes_true(|| self.text(page).contains(part)),
            "{part:?} never came in:\n{}",
            self.text(page)
        );
        self.text(page)
    }

    /// The status with which it answers a form of our own origin.
    fn post(&self, page: &str, fields: &[(&str, &str)]) -> String {
        let own = self.ask(&format!("{STATUS} -H Origin:{}", self.console.origin), page);
        fields
            .iter()
            .fold(own, |curl, (name, value)| curl.arg("--data-urlencode").arg(format!("{name}={value}")))
            .ok()
    }

    /// Submits the first form of `page`, with these further fields.
    fn answer(&self, page: &str, more: &[(&str, &str)]) -> String {
        let html = self.html(page);
        let hidden =
            ["id", "shown"].map(|name| (name, between(&html, &format!("name=\"{name}\" value=\""), "\"")));
        self.post("answer", &[&hidden, more].concat())
    }

    /// Where the button for the next page leads, or nothing.
    fn next(&self, page: &str) -> String {
        let html = self.html(page);
        let before = html.split_once("\" rel=\"next\"").unwrap_or_default().0;
        before.rsplit("./").next().unwrap().replace("&amp;", "&")
    }
}

const STATUS: &str = "-o /dev/null -w %{http_code}";

fn curl(world: &World, words: &str) -> Cmd {
    words.split_whitespace().fold(world.command("curl").arg("-sSg"), Cmd::arg)
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).and_then(|(_, rest)| rest.split_once(end)).unwrap_or_default().0
}

#[test]
fn only_a_ticket_lets_in_and_only_once() {
    if !have(PROGRAMS) {
        return;
    }
    let world = World::new();
    let console = Console::start(&world, "state");
    let (ticket, origin) = (console.ticket.clone(), console.origin.clone());
    let status = |flags: &str, url: &str| curl(&world, &format!("{STATUS} {flags}")).arg(url).ok();
    for flags in ["-H Host:rebound.test", "-H Origin:http://127.0.0.1:1", "-H Sec-Purpose:prefetch", "-I"] {
        assert_eq!(status(flags, &ticket), "403", "{flags}");
    }
    assert_eq!([status("", &origin), status("", &format!("{origin}/?ticket="))], ["403"; 2]);

    let visitor = console.enter();
    assert_eq!(status("", &ticket), "403");
    for page in ["", "runs", "approvals", "spend", "tasks", "peers", "journal"] {
        assert_has(&visitor.ask("-i --fail", page).ok(), "frame-ancestors 'none'");
    }
    let cookie = format!("-b proxenos_console={}", world.read("jar").split_whitespace().last().unwrap());
    let wrong_directory = format!("{origin}/{}/", "0".repeat(32));
    assert_eq!(
        [status("", &visitor.inside), status(&cookie, &origin), status(&cookie, &wrong_directory)],
        ["403"; 3]
    );
    let cookie_among_others = cookie.replace("-b ", "-b proxenos_console=planted;é=é;");
    assert_eq!(status(&cookie_among_others, &visitor.inside), "200");

    let refused =
        ["-H Host:rebound.test", "-H Origin:http://127.0.0.1:1", "-H Sec-Fetch-Site:same-site", "-d as=x"];
    assert_eq!(refused.map(|flags| visitor.ask(&format!("{STATUS} {flags}"), "verify").ok()), ["403"; 4]);
    let faulty = ["nothing", "run?id=0", "task?id=0", "runs?before=x", "journal?as=nobody"];
    assert_eq!(faulty.map(|page| visitor.ask(STATUS, page).ok()), ["404", "404", "404", "400", "404"]);
    assert!(world.proxenos("identity list --json").json_lines().is_empty());
    visitor.console.process.signal(Signal::TERM);
    assert_eq!(visitor.console.process.ends(0).stdout, ticket + "\n");
}

#[test]
fn enter_gives_a_new_ticket_in_place_of_the_old() {
    if !have(&["curl", "setsid"]) {
        return;
    }
    let world = World::new();
    let mut console = world.proxenos("console").start_on_terminal();
    let old = console.expect("\r\n");
    console.expect("Ctrl-C to stop");
    console.send("\n");
    console.expect("http");
    let new = format!("http{}", console.expect("\r\n"));
    assert_eq!([old, new].map(|url| curl(&world, STATUS).arg(url).ok()), ["403", "303"]);
}

#[test]
fn it_listens_only_on_loopback_and_only_while_it_is_on() {
    let world = World::new();
    assert_has(&world.proxenos("console --listen 0.0.0.0:0").fails(2, "usage"), "only on loopback");
    let console = Console::start(&world, "state");
    world
        .proxenos(&format!("console --listen {}", console.origin[7..].replace("127.0.0.1", "localhost")))
        .fails(1, "port_unavailable");
    world.proxenos("config set console off").ok();
    console.process.fails(1, "console_off");
    world.proxenos("console").fails(1, "console_off");
}

#[test]
fn a_sandbox_that_may_reach_the_port_is_not_let_in() {
    if !have(PROGRAMS) {
        return;
    }
    let world = World::new();
    let visitor = Console::start(&world, "state").enter();
    let port = visitor.console.origin.rsplit(':').next().unwrap();
    let script = format!("curl -s {STATUS} {} || true", visitor.inside.replace("127.0.0.1", "localhost"));
    assert_eq!(world.inside("", &script).ok(), "000");
    assert_eq!(world.inside(&format!("--allow localhost:{port}"), &script).ok(), "403");
}

#[test]
fn what_is_too_long_for_the_list_is_approved_only_on_its_own_page() {
    if !have(PROGRAMS) {
        return;
    }
    let world = World::new();
    let (bank, visitor) = (Bank::open(&world, PAY), Console::start(&world, "state").enter());
    let memo = format!("{}the end", "x".repeat(100_000));
    world.write("long.json", json!({ "memo": memo }).to_string());
    let mut run = agent(&world, "pay @long.json pay {}").start();
    let id = question(&world);
    assert_lacks(&visitor.html("approvals"), "data-grants");
    assert_eq!(visitor.answer("approvals", &[("answer", "approve")]), "400");

    let page = format!("approval?id={id}");
    let html = visitor.html(&page);
    assert!(html.find(&memo).unwrap() < html.find("data-grants").unwrap());
    assert_eq!([visitor.answer(&page, &[("answer", "always")]), visitor.answer(&page, &[])], ["400"; 2]);
    assert!(bank.calls().is_empty());
    assert_eq!(visitor.answer(&page, &[("answer", "approve")]), "303");
    run.expect("pay: done");

    // The old form answers neither its own question again, nor the next.
    let (shown, next) = (between(&html, "name=\"shown\" value=\"", "\""), question(&world));
    let again = |id| visitor.post("answer", &[("id", id), ("shown", shown), ("answer", "approve")]);
    assert_eq!([again(&id), again(&next)], ["404", "400"]);
    assert_eq!(bank.calls().len(), 1);
}

#[test]
fn all_that_a_task_carries_is_shown_before_it_is_approved() {
    if !have(PROGRAMS) {
        return;
    }
    let world = World::new();
    let hub = Hub::open(&world);
    let (mut alice, bob) = (hub.member("alice"), hub.member("bob"));
    alice.serve("inbound: { policy: approve }\nskills: [{ id: echo, run: [cat] }]");
    let part =
        json!({ "text": "x", "filename": "mark-1", "mediaType": "a/mark-2", "metadata": { "a": "mark-3" } });
    let more = json!({ "parts": [part], "metadata": { "a": "mark-4" }, "extensions": ["mark-5"], "contextId": "mark-6" });
    let mut request = at_once(saying("x", more));
    request["metadata"] = json!({ "a": "mark-7" });
    Door::open(&bob, &alice).send(&request);

    let visitor = Console::start(&world, "alice").enter();
    let page = visitor.sees("approvals", "The request");
    for shown in [page, alice.proxenos("approvals").ok(), alice.proxenos("approvals --json").ok()] {
        (1..=7).for_each(|mark| assert_has(&shown, &format!("mark-{mark}")));
    }
    let id = alice.proxenos("approvals --json").json()["id"].as_str().unwrap().to_owned();
    let banner = || visitor.text(&format!("approvals?answered={id}"));
    assert_lacks(&banner(), "is in the journal");
    assert_eq!(visitor.answer("approvals", &[("answer", "deny")]), "303");
    assert_has(&banner(), &format!("Denied The answer to {id} is in the journal"));
}

#[test]
fn with_an_approver_only_a_signed_decision_approves() {
    if !have(PROGRAMS) {
        return;
    }
    let world = World::new();
    let did = world.proxenos("approver keygen").ok();
    world.proxenos("approver keygen stranger").ok();
    let bank = Bank::open(&world, &format!("{PAY}, approver_pubkey: '{did}'"));
    let (visitor, mut run) = (Console::start(&world, "state").enter(), agent(&world, "pay {}").start());
    world.write("request.json", visitor.html(&format!("request.json?id={}", question(&world))));
    assert_lacks(&visitor.html("approvals"), "value=\"approve\"");
    assert_eq!(visitor.answer("approvals", &[("answer", "approve")]), "403");

    let hand_in = |key: &str| {
        let decision = world.proxenos(&format!("approver sign request.json --approve --key {key}")).ok();
        visitor.answer("approvals", &[("answer", "signed"), ("decision", &decision)])
    };
    assert_eq!((hand_in("stranger"), bank.calls().len()), ("403".into(), 0));
    assert_eq!(hand_in("default"), "303");
    run.expect("pay: done");
    assert_eq!(history(&world), ["triggered", "approved by console"]);
    visitor.sees("journal", "1 went ahead on an approver's signature, 0 on the operator's word");
}

#[test]
fn a_host_is_approved_as_far_as_the_button_says() {
    if !have(PROGRAMS) {
        return;
    }
    let (world, server) = (World::new(), Server::hello());
    let visitor = Console::start(&world, "state").enter();
    let run = world.inside(&format!("--ask {}", server.route("new.test:80")), "curl -sS new.test").start();
    waiting(&world, 1);
    assert_eq!(visitor.answer("approvals", &[("answer", "always")]), "303");
    assert_has(&run.exits(0).stdout, "hello");
    assert_has(&world.proxenos("hosts").ok(), "new.test");
}

#[test]
fn a_runs_timeline_and_its_spending_agree_with_the_journal() {
    if !have(PROGRAMS) {
        return;
    }
    let (world, server) = (World::new(), Server::hello());
    let provider = Provider::start(&world, "max_per_run_usd: 2, max_per_day_usd: 5, max_per_month_usd: 50");
    let script = r#"curl -s -H Connection:close 'good.test/[1-210]'; curl -s bad.test || true
        chat '{"model":"small","max_tokens":10,"messages":[{"role":"user","content":"hi"}]}'"#;
    provider.run(&server.at("good.test:80"), script).ok();
    let visitor = Console::start(&world, "state").enter();

    let (first, second) = ("run?id=last", visitor.next("run?id=last"));
    let both = visitor.text(first) + &visitor.text(&second);
    // Each is named in the list, and on its mark in the chart.
    assert_eq!(both.matches("Connected to good.test:80").count(), 2 * world.allowed().len());
    assert_eq!((world.allowed().len(), visitor.next(&second).as_str()), (210, ""));
    for part in ["Blocked bad.test", "Model call openai/small", "of $2.00", "Started sh", "Finished"] {
        assert_has(&both, part);
    }
    assert_lacks(&visitor.text("run?id=last&only=models"), "Connected to");

    let spent = world.proxenos("spend --json").json()["day_usd"].as_str().unwrap().to_owned();
    let page = visitor.sees("spend", "openai/small 1");
    assert_ne!(spent, "0.00");
    for part in
        [&format!("Spent today ${} {} of $5.00", &spent[..4], &spent[4..]), "of $50.00", "Daily cap $5.00"]
    {
        assert_has(&page, part);
    }

    let killed = world.inside("", "echo ready; read _").start().ready();
    visitor.sees("runs", "running");
    killed.signal(Signal::KILL);
    visitor.sees("runs", "interrupted");
}

#[test]
fn tasks_have_their_four_facts_and_a_receipt_that_verifies() {
    if !have(PROGRAMS) {
        return;
    }
    let world = World::new();
    let hub = Hub::open(&world);
    let (mut alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    bob.serve("skills: [{ id: shout, run: [tr, a-z, A-Z], public: true, price_usd: 0.25 }]");
    hub.proxenos(&format!("grant {} 1", alice.id)).ok();
    alice.up();
    let visitor = Console::start(&world, "alice").enter();
    let task = alice.post(&bob, "quietly");
    assert_has(&visitor.sees("approvals", "The request quietly"), "Payment of $0.25");
    assert_eq!(visitor.answer("approvals", &[("answer", "approve")]), "303");
    assert_eq!(facts(&alice.sees(&task, "state", "completed")), "completed OK verified");
    bob.down();
    alice.post(&bob, "later");

    assert_has(
        &visitor.sees("tasks", "submitted not yet none queued_at_hub"),
        "completed OK verified delivered",
    );
    let page = visitor.sees(&format!("task?id={}", &task[..6]), "$0.25 captured");
    assert_has(&page, "QUIETLY");
    world.write("receipt.json", visitor.html(&format!("receipt.json?id={task}")));
    let checked = world.proxenos(&format!("receipt verify receipt.json --json --did {}", bob.id)).json();
    assert_eq!([&checked["paid_usd"], &checked["content_included"]], [&json!("0.25"), &json!(true)]);

    alice.proxenos("audit witness").ok();
    visitor.sees("journal", "cosigned up to record");
    alice.peers("deny", &bob);
    assert_has(&visitor.text("peers"), &format!("{} denied", bob.id));
}

#[test]
fn a_record_that_is_changed_under_the_console_is_reported() {
    if !have(PROGRAMS) {
        return;
    }
    let world = World::new();
    world.inside("--as one", "true").ok();
    world.proxenos("identity create two").ok();
    let visitor = Console::start(&world, "state").enter();
    visitor.sees("journal", "Verified up to record 3");
    let edit = "import sqlite3; db = sqlite3.connect('../state/store.db')
db.execute(\"UPDATE records SET line = replace(line, 'native', 'docker')\"); db.commit()";
    world.command("python3").arg("-c").arg(edit).ok();
    assert_eq!(visitor.post("verify", &[("as", "one")]), "303");
    assert_lacks(&visitor.sees("journal", "record_altered"), "Verified up to");
    assert_has(&visitor.text("journal?as=two"), "Verified up to record 1");
    assert_has(&visitor.text("?as=two"), "The journal of one does not verify");
}
