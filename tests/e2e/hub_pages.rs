//! The hub's pages: the public directory, and the operator's view, on both databases.

use serde_json::json;

use crate::harness::network::{Hub, Party};
use crate::harness::replica::Replica;
use crate::harness::{Cmd, Postgres, Server, World, assert_has, assert_lacks, comes_true, have};
use crate::tasks_node::ECHO;

/// The head and the body.
fn curl(world: &World, words: &str) -> Cmd {
    words.split_whitespace().fold(world.command("curl").arg("-sgi"), Cmd::arg)
}

fn section<'a>(page: &'a str, id: &str) -> &'a str {
    page.split_once(&format!("<div id=\"{id}\">")).unwrap().1.split_once("</section>").unwrap().0
}

#[test]
fn the_directory_lists_and_searches_and_keeps_markup_as_text() {
    if !have(&["curl"]) {
        return;
    }
    let world = World::new();
    let hub = Hub::open(&world);
    let get = |below: &str| curl(&world, &format!("{}{below}", hub.url)).ok();
    assert_has(&get("/"), "No agent offers a skill yet");
    let (mut alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    alice.serve(ECHO);
    bob.serve(
        r#"skills: [{id: count, description: "<script>x()</script> words", run: [wc], price_usd: "0.25", public: true}]"#,
    );

    let all = get("/");
    for part in [&alice.id, &bob.id, "$0.25", "&lt;script&gt;x()&lt;/script&gt;", "default-src 'none'"] {
        assert_has(&all, part);
    }
    assert_lacks(&all, "<script");
    let found = get("/?q=WORDS+count");
    assert!(found.contains(&bob.id) && !found.contains(&alice.id));
    assert_has(&get("/?q=%22%3E%3Cb%3E"), r#"value="&quot;&gt;&lt;b&gt;""#);
    assert!(get("/?after=nobody").starts_with("HTTP/1.1 400") && get("/pages.css").contains("text/css"));
}

#[test]
fn the_operators_view_is_only_for_this_machine() {
    if !have(&["curl"]) {
        return;
    }
    let world = World::new();
    let hub = Replica::start(world.proxenos(Replica::SERVE));
    let status = |words: &str| curl(&world, &format!("{words} {}", hub.admin)).ok()[9..12].to_owned();
    assert_eq!(["", "-H Host:localhost:8", "-H Host:[::1]"].map(status), ["200"; 3]);
    let foreign =
        ["-H Host:rebound.test", "-H Origin:http://other.test", "-H X-Forwarded-For:192.0.2.1", "-H Host:"];
    assert_eq!(foreign.map(status), ["403"; 4]);
}

#[test]
fn a_caller_from_another_address_gets_the_probes_and_no_view() {
    if !have(&["curl", "unshare", "ip"]) {
        return;
    }
    let script = "ip link set lo up; ip address add 192.0.2.1/32 dev lo; mkfifo ready
        proxenos hub serve --listen 127.0.0.1:0 --admin-listen 0.0.0.0:9100 >ready & read -r _ <ready
        for path in healthz ''; do curl -so /dev/null -w '%{http_code} ' -H Host:localhost 192.0.2.1:9100/$path; done
        kill $!";
    assert_eq!(World::new().host(script).under("unshare -rn").ok().trim(), "200 403");
}

#[test]
fn the_operator_sees_queues_peers_forks_and_mismatches_on_sqlite() {
    sees_all("");
}

#[test]
fn the_operator_sees_queues_peers_forks_and_mismatches_on_postgresql() {
    Postgres::start().inspect(|postgres| sees_all(&format!("--database {}", postgres.url())));
}

fn sees_all(database: &str) {
    if !have(&["curl"]) {
        return;
    }
    let world = World::new();
    let operate = |words: &str| world.proxenos(&format!("{words} {database}"));
    let hub = Replica::start(operate(&format!("{} --max-members 4", Replica::SERVE)));
    let (url, view) = (hub.url.to_string(), || curl(&world, &hub.admin.to_string()).ok());
    let quiet = view();
    for nothing in ["No mail waits", "Nobody waits", "No peers", "No forks", "No mismatches"] {
        assert_has(&quiet, nothing);
    }

    let [mut alice, mut bob, carol] = ["alice", "bob", "carol"].map(|name| Party::at(&world, name, &url));
    let dave = Party::new(&world, "dave");
    world.host("cp -a ../dave ../thief").ok();
    dave.proxenos(&format!("join {url}")).ok();
    let late = Party::new(&world, "late");
    late.proxenos(&format!("join {url}")).fails(1, "admission_pending");
    bob.serve(ECHO);
    bob.down();
    alice.up();
    let task = alice.post(&bob, "hello");
    alice.sees(&task, "delivery", "queued_at_hub");

    world.host("cp -a ../carol ../copy").ok();
    carol.proxenos("config set retention 40d").ok();
    carol.proxenos("audit witness").ok();
    let copy = carol.elsewhere("copy");
    copy.proxenos("audit witness").fails(1, "identity_cloned");
    // A history that is only older is no fork.
    carol.proxenos("identity rotate").ok();
    copy.proxenos(&format!("join {url}")).exits(1);
    assert_lacks(section(&view(), "forks"), "Two key histories");

    // With no hub to ask, a copy that has the seed makes a history of its own.
    let thief = dave.elsewhere("thief");
    dave.proxenos("identity rotate").ok();
    thief.proxenos("identity rotate").ok();
    thief.proxenos(&format!("join {url}")).fails(1, "history_forked");

    let later = Server::http(|_| Some(json!({ "v": 2 }).to_string().into()));
    operate(&format!("hub peer add http://127.0.0.1:{} --id {}", later.port, late.id)).ok();
    assert_has(&curl(&world, &format!("{url}v2/hub")).ok(), "format_too_new");
    assert!(comes_true(|| section(&view(), "federation").contains("is in format 2")));

    let page = view();
    assert_has(section(&page, "queues"), "<bdi>bob</bdi>");
    assert_has(section(&page, "admissions"), &format!("proxenos hub admit {}", late.id));
    for part in ["Two homes have its key", &carol.id, "Two key histories", &dave.id] {
        assert_has(section(&page, "forks"), part);
    }
    for part in ["Unknown callers", "is in version 2", &late.id, "is in format 2"] {
        assert_has(section(&page, "versions"), part);
    }
}
