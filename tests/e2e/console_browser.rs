//! The console in a real browser.

use serde_json::json;

use crate::approvals::{Bank, PAY, agent, history, question, waiting};
use crate::console::Console;
use crate::harness::browser::{Browser, PROGRAMS};
use crate::harness::network::{Hub, facts};
use crate::harness::{Server, World, assert_has, assert_lacks, comes_true, have};

/// A name may have no slash.
const MARKUP: &str = "<img src=x onerror=document.title='owned'><b id=planted>";

#[test]
fn a_call_that_is_approved_in_the_browser_goes_on() {
    if !have(PROGRAMS) {
        return;
    }
    let world = World::new();
    let (bank, console, browser) =
        (Bank::open(&world, PAY), Console::start(&world, "state"), Browser::start(&world));
    browser.open(&console.ticket);
    browser.click("Approvals");
    browser.sees("Nothing waits");
    let watch =
        "new MutationObserver(() => window.wasDead ??= document.querySelector('[data-grants]')?.ariaDisabled)
        .observe(document.body, { childList: true, subtree: true })";
    browser.evaluate(watch);

    let mut run = agent(&world, r#"pay {"to":"acme"} pay {"to":"mallory"} pay {"to":"bob"}"#).start();
    assert_has(&browser.sees(r#""to": "acme""#), "Live");
    // The variable shows too that the page was not loaded again.
    assert_eq!(
        browser.evaluate("[window.wasDead, document.title]"),
        json!(["true", "(1) Approvals · Proxenos Console"])
    );
    assert!(bank.calls().is_empty());
    browser.click("Approve");
    run.expect("pay: done");
    browser.sees(r#""to": "mallory""#);
    browser.click("Deny");
    run.expect("approval_denied");
    browser.sees(r#""to": "bob""#);
    browser.press_enter_on("Approve");
    run.expect("pay: done");
    run.exits(0);

    assert_eq!(bank.calls(), ["acme", "bob"].map(|to| json!({ "name": "pay", "arguments": { "to": to } })));
    let answers: Vec<_> = history(&world).into_iter().skip(1).step_by(2).collect();
    assert_eq!(answers, ["approved by console", "denied by console", "approved by console"]);
    browser.click("Runs");
    browser.click("call_bank.py");
    assert_eq!(browser.sees("Finished").matches("Tool call bank/pay").count(), 2);
    drop(console);
    browser.sees("Disconnected");
}

#[test]
fn markup_in_a_name_a_task_or_arguments_stays_text() {
    if !have(PROGRAMS) {
        return;
    }
    let world = World::new();
    let hub = Hub::open(&world);
    let (mut alice, mut bob) = (hub.member("alice"), hub.member("bob"));
    alice.serve("inbound: { policy: approve }\nskills: [{ id: echo, run: [cat] }]");
    bob.up();
    alice.proxenos(&format!("peers add {} --name", bob.id)).arg(format!("name {MARKUP}")).ok();
    let (console, browser) = (Console::start(&world, "alice"), Browser::start(&world));
    browser.narrow_to(360);
    let shows_as_text = |parts: &[&str]| {
        for part in parts {
            browser.sees(&format!("{part} {MARKUP}"));
        }
        let harm = "[document.querySelectorAll('main img, main script, #planted').length, document.title.includes('owned'),
            document.documentElement.scrollWidth > innerWidth]";
        assert_eq!(browser.evaluate(harm), json!([0, false, false]), "{}", browser.evaluate("location.href"));
    };
    browser.open(&console.ticket);
    browser.click("Approvals");

    // These two come by the live update, and the rest by loading a page.
    let task = bob
        .proxenos(&format!("send {} --no-wait", alice.id))
        .arg(format!("task {MARKUP}\n</pre><script>x()</script>"))
        .ok();
    shows_as_text(&["name", "task"]);
    browser.click("Approve");
    assert_eq!(facts(&bob.wait(&task, 0)), "completed OK verified");
    Bank::open(&world, "require_approval_for: ['*']");
    let call = alice.proxenos("run policy.yaml -- call_bank.py").arg(format!("tool {MARKUP}"));
    let run = call.arg(json!({ "memo": format!("argument {MARKUP}\u{202e}") }).to_string()).start();
    shows_as_text(&["tool", "argument"]);
    browser.sees(r"planted>\u202e");
    browser.click("Deny");
    run.exits(0);

    let pages: [(&str, &[&str]); 8] = [
        ("Overview", &["name", "task"]),
        ("Peers", &["name"]),
        ("Journal", &["name", "tool"]),
        ("Spend", &[]),
        ("Tasks", &["name", "task"]),
        ("task <img", &["name", "task"]),
        ("Runs", &[]),
        ("call_bank.py", &["tool"]),
    ];
    for (link, parts) in pages {
        browser.click(link);
        shows_as_text(parts);
    }
}

#[test]
fn another_origin_is_refused_and_learns_nothing() {
    if !have(PROGRAMS) {
        return;
    }
    let world = World::new();
    let (bank, console, browser) =
        (Bank::open(&world, PAY), Console::start(&world, "state"), Browser::start(&world));
    let (other, mut run) = (Server::hello(), agent(&world, "pay {}").start());
    let elsewhere = format!("http://127.0.0.1:{}/", other.port);
    let go_from_elsewhere = |script: &str| {
        browser.open(&elsewhere);
        browser.evaluate(script);
        assert_lacks(&browser.sees("Another site made this request"), "pay");
    };
    go_from_elsewhere(&format!("void (location = '{}')", console.ticket));
    browser.open(&console.ticket);
    browser.sees("Overview");
    let inside = browser.evaluate("location.href").as_str().unwrap().to_owned();

    browser.open(&format!("{elsewhere}again"));
    assert!(comes_true(|| other.requests().iter().any(|head| head.contains("/again"))));
    other.requests().iter().for_each(|head| assert_lacks(head, "proxenos_console"));

    // Even a page that knew the directory and the whole form would be refused.
    let listed = waiting(&world, 1).remove(0);
    let fields = [("id", &listed["id"]), ("shown", &listed["subject_digest"]), ("answer", &json!("approve"))];
    let inputs = fields.map(|(name, value)| format!("<input name={name} value={value}>")).concat();
    let form = json!(format!("<form method=post action='{inside}answer'>{inputs}</form>"));
    go_from_elsewhere(&format!("(document.body.innerHTML = {form}, document.forms[0].submit())"));
    browser.open(&elsewhere);
    let read = format!(
        "fetch('{inside}approvals', {{ credentials: 'include' }}).then(it => it.text(), it => it.name)"
    );
    assert_eq!(browser.evaluate(&read), "TypeError");
    assert_eq!((question(&world), bank.calls().len()), (listed["id"].as_str().unwrap().into(), 0));

    // The same form counts when it comes from the console's own page.
    browser.open(&inside);
    browser.evaluate(&format!("(document.body.innerHTML = {form}, document.forms[0].submit())"));
    assert_has(&run.expect("\n"), "pay: done");
}
