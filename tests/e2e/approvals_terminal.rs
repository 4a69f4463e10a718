//! Answering at the run's own terminal, which the program shares.

use serde_json::json;

use crate::approvals::{Bank, PAY, agent, history, question};
use crate::harness::{Running, assert_has, assert_lacks, scenario};

const NEEDS: &[&str] = &["python3", "setsid"];
const TITLE: &str = "Proxenos: approval";
const LAST_WORDS: &str = "Then press Enter.";
const SCREEN_RETURNED: &str = "\x1b[?1049l";

/// Waits for a prompt, and returns its text and the code that it offers.
#[track_caller]
fn prompt(run: &mut Running) -> (String, Option<String>) {
    run.expect(TITLE);
    let page = run.expect(LAST_WORDS);
    let code = page.split_once(" to approve.").map(|(before, _)| before[before.len() - 6..].to_owned());
    (page, code)
}

#[test]
fn the_code_approves_and_nothing_else_does() {
    scenario(NEEDS, |world| {
        let bank = Bank::open(world, PAY);
        let mut run =
            agent(world, r#"pay {"to":"\u001b[2J\u202e"} pay {} pay {} pay {}"#).start_on_terminal();
        let (page, code) = prompt(&mut run);
        assert_has(&page, r#""to": "\u001b[2J\u202e""#);
        for word in ["y", "yes", "a", "approve"] {
            run.send(&format!("{word}\r"));
            assert_eq!(prompt(&mut run).1, code);
        }
        assert!(bank.calls().is_empty());
        run.send(&format!("{}\r", code.unwrap()));

        for refusal in ["n\r", "\x03"] {
            run.expect(SCREEN_RETURNED);
            prompt(&mut run);
            run.send(refusal);
        }
        run.expect(SCREEN_RETURNED);
        let code: u32 = prompt(&mut run).1.unwrap().parse().unwrap();
        run.send(&[1, 2, 3, 0].map(|offset| format!("{:06}\r", (code + offset) % 1_000_000)).concat());
        run.exits(0);
        assert_eq!(bank.calls().len(), 1);
        assert_eq!(world.recorded("gate_approved", &["decided_by"]), ["terminal"]);
        assert_eq!(world.recorded("gate_denied", &["decided_by"]), ["terminal"; 3]);
    });
}

#[test]
fn a_full_screen_program_can_neither_answer_nor_draw_over_the_prompt() {
    scenario(NEEDS, |world| {
        let bank = Bank::open(world, PAY);
        let mut run = world.proxenos("run policy.yaml -- false_prompt.py").start_on_terminal().ready();
        run.expect("\x1b[6n");
        run.send("!");
        run.expect("\x18\x1b\\");
        let reset = run.expect("\x1b[H\x1b[2J");
        for undone in ["\x1b[0m", "\x1b(B", "\x1b[r", "\x1b[?1003l", "\x1b[?2004l", "\x1b[?25h", "\x1b[>0u"] {
            assert_has(&reset, undone);
        }
        let (page, code) = prompt(&mut run);
        assert_has(&page, r#""amount": 500"#);

        // The terminal answers the program's questions late, and with whatever the program planted in it.
        run.send("\x1b[1;23R\x1b]l111111\x1b\\y\r");
        let meanwhile = run.expect("none of the answers");
        assert_lacks(&(reset + &page + &meanwhile), "FALSE");
        assert!(bank.calls().is_empty());

        run.send(&format!("{}\r", code.unwrap()));
        assert_has(&run.expect("\x1b8"), "\x1b[<u\x1b[2J\x1b[?25l\x1b[?1003h\x1b[?2004h\x1b[5;6r");
        let after = run.expect("pay: done;");
        if !after.contains("redrawn at 80;") {
            run.expect("redrawn at 80;");
        }
        run.send("q");
        run.expect("keys: b'q'");
        run.exits(0);
    });
}

#[test]
fn what_does_not_fit_is_approved_only_from_elsewhere() {
    scenario(NEEDS, |world| {
        let bank = Bank::open(world, PAY);
        world.write("arguments.json", json!({ "text": "x".repeat(1 << 20) }).to_string());
        let mut run = agent(world, "pay @arguments.json pay @arguments.json").start_on_terminal();
        let ((page, code), id) = (prompt(&mut run), question(world));
        assert_eq!(code, None);
        assert_has(&page, &format!("proxenos approve {id}"));
        world.proxenos(&format!("approve {id}")).ok();
        run.expect(SCREEN_RETURNED);
        prompt(&mut run);
        run.send("n\r");
        run.exits(0);
        assert_eq!(bank.calls().len(), 1);
        assert_eq!(history(world), ["triggered", "approved by command", "triggered", "denied by terminal"]);
    });
}

#[test]
fn the_code_counts_only_while_the_window_shows_everything() {
    scenario(NEEDS, |world| {
        let bank = Bank::open(world, PAY);
        let mut run = agent(world, &format!(r#"pay {{"text":"{}"}}"#, "x".repeat(600))).start_on_terminal();
        let code = format!("{}\r", prompt(&mut run).1.unwrap());
        run.resize(14, 80);
        run.send(&code);
        assert_has(&run.expect("none of the answers"), "do not fit");
        assert!(bank.calls().is_empty());
        run.resize(24, 80);
        run.expect(" to approve.");
        run.send(&code);
        run.expect("pay: done");
        run.exits(0);
    });
}

#[test]
fn with_an_approver_the_terminal_can_only_deny() {
    scenario(NEEDS, |world| {
        let did = world.proxenos("approver keygen").ok();
        Bank::open(world, &format!("{PAY}, approver_pubkey: '{did}'"));
        let mut run = agent(world, "pay {}").start_on_terminal();
        assert_eq!(prompt(&mut run).1, None);
        run.send("n\r");
        run.expect("approval_denied");
        run.exits(0);
        world.proxenos(&format!("audit verify --approver-pubkey {did}")).ok();
    });
}

#[test]
fn the_terminal_comes_back_when_a_question_is_put_off_or_times_out() {
    scenario(NEEDS, |world| {
        Bank::open(world, PAY);
        let script = "call_bank.py pay {} & read line; echo got-$line; wait";
        let mut run = world.inside("policy.yaml", script).start_on_terminal();
        prompt(&mut run);
        run.send("l\r");
        run.expect(SCREEN_RETURNED);
        run.send("word\r");
        run.expect("got-word");
        world.proxenos(&format!("approve {}", question(world))).ok();
        run.expect("pay: done");
        run.exits(0);

        Bank::open(world, &format!("{PAY}, approval_timeout_seconds: 1"));
        let mut run = agent(world, "pay {}").start_on_terminal();
        prompt(&mut run);
        run.expect(SCREEN_RETURNED);
        run.expect("approval_timeout");
        run.exits(0);
    });
}

#[test]
fn a_run_that_is_stopped_at_a_prompt_leaves_the_terminal_in_order() {
    scenario(NEEDS, |world| {
        Bank::open(world, PAY);
        let mut run = agent(world, "pay {}").start_on_terminal();
        prompt(&mut run);
        world.proxenos("stop last").ok();
        run.expect(SCREEN_RETURNED);
        run.exits(143);
        assert_eq!(history(world), ["triggered", "withdrawn"]);
    });
}

#[test]
fn there_is_no_prompt_where_a_pipe_could_draw_over_it() {
    scenario(NEEDS, |world| {
        Bank::open(world, PAY);
        let mut run = world.host("proxenos run policy.yaml -- call_bank.py pay {} | cat").start_on_terminal();
        let id = question(world);
        assert_lacks(&run.expect(&format!("proxenos approve {id}")), TITLE);
        world.proxenos(&format!("approve {id}")).ok();
        run.expect("pay: done");
        run.exits(0);
    });
}
