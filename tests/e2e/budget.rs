//! Caps, judged by the provider's own bill: under load, hang-ups and crashes.

use proxenos_store::rusqlite::Connection;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{assert_has, scenario};
use crate::models::{PROGRAMS, Provider, units};

/// A call with this limit is held at just over $0.0022, and billed just over $0.002.
const LIMIT: u64 = 1000;

fn calls(how: &str, count: usize, prompt: &str) -> String {
    format!("model_calls.py {how} {count} {LIMIT} '{prompt}'")
}

fn total(ends: &[Value], end: &str) -> u64 {
    ends.iter().filter_map(|counts| counts[end].as_u64()).sum()
}

#[test]
fn two_hundred_calls_from_four_runs_stay_within_the_cap() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "max_per_day_usd: 0.1");
        world.proxenos("identity create shared").ok();
        let runs = [(); 4].map(|()| provider.run("", &calls("mixed", 50, "hi")).start());
        let ends = runs.map(|run| run.exits(0).json());
        let served = total(&ends, "ok") + total(&ends, "left");
        assert_eq!(
            (served, served + total(&ends, "budget_exhausted")),
            (provider.requests().len() as u64, 200)
        );
        assert!((units("0.099")..=units("0.1")).contains(&provider.bill()), "{}", provider.bill());
        provider.assert_ledger_equals_bill();
        world.verify();
    });
}

#[test]
fn of_twenty_calls_at_once_only_those_that_the_cap_buys_are_sent() {
    scenario(PROGRAMS, |world| {
        let mut provider = Provider::start(world, "");
        let run = provider
            .run("--budget 0.0044", &format!("model_calls.py whole 20 {} '#wait'", LIMIT - 20))
            .start();
        provider.takes(2);
        provider.release();
        let ends = run.exits(0).json();
        // What the two calls did not use of their holds buys a third, with a lowered limit.
        assert_eq!(ends, json!({"ok": 3, "budget_exhausted": 17}));
        assert!(provider.bill() <= units("0.0044"));
        provider.assert_ledger_equals_bill();
    });
}

#[test]
fn tiny_calls_with_a_large_limit_take_turns_and_leave_no_holds() {
    scenario(PROGRAMS, |world| {
        // It pays for two holds at a time.
        let provider = Provider::start(world, "max_per_run_usd: 0.5");
        let script = "model_calls.py hang-up 25 100000 '#short' & model_calls.py whole 25 100000 '#short'
            wait; model_calls.py whole 1 100000";
        let ends = provider.run("", script).json_lines();
        assert_eq!((total(&ends, "left"), total(&ends, "ok")), (25, 26));
        assert_eq!(world.recorded("model_call_start", &["output_limit_lowered_to"]), [""; 51]);
        provider.assert_ledger_equals_bill();
    });
}

#[test]
fn a_call_is_read_to_its_end_after_the_agent_has_gone() {
    scenario(PROGRAMS, |world| {
        let mut provider = Provider::start(world, "max_per_run_usd: 1");
        let script = format!("{}; {}", calls("hang-up", 3, "#wait"), calls("abandon", 1, "#wait"));
        let mut run = provider.run("", &script).start();
        provider.takes(4);
        run.send("\n");
        run.expect(r#"{"left": 1}"#);
        provider.release();
        run.exits(0);
        assert_eq!(world.recorded("model_call_end", &["metered"]), ["true"; 4]);
        provider.assert_ledger_equals_bill();
    });
}

#[test]
fn a_kill_in_mid_call_costs_the_holds_and_the_cap_still_stands() {
    scenario(PROGRAMS, |world| {
        let mut provider = Provider::start(world, "max_per_day_usd: 0.02");
        let run = provider.run("", &calls("stream", 5, "#wait")).start();
        provider.takes(5);
        run.signal(Signal::KILL);
        run.ends(-9);
        provider.release();
        let held: u64 =
            world.recorded("model_call_start", &["hold_usd"]).iter().map(|hold| units(hold)).sum();
        assert_eq!(provider.ledger(), held);

        let ends = provider.run("", &calls("whole", 20, "hi")).json();
        assert_eq!(ends, json!({"ok": 5, "budget_exhausted": 15}));
        assert!(provider.bill() < provider.ledger() && provider.ledger() <= units("0.02"));
        world.verify();
    });
}

#[test]
fn day_and_month_caps_span_runs_and_a_runs_cap_does_not() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "max_per_run_usd: 0.0023");
        let one = calls("whole", 1, "hi");
        for _ in 0..2 {
            let ends = provider.run("", &format!("{one}; {one}")).json_lines();
            assert_eq!(ends, [json!({"ok": 1}), json!({"budget_exhausted": 1})]);
        }
        for cap in ["day", "month"] {
            provider.cap(&format!("max_per_{cap}_usd: 0.0042"));
            let refusal = provider.run("", r#"chat '{"model":"small"}'"#).json();
            assert_has(refusal["error"]["message"].as_str().unwrap(), &format!("cap per {cap}"));
        }
        provider.assert_ledger_equals_bill();
        let spend = world.proxenos("spend --json").json();
        assert_eq!(
            spend["models"],
            json!([{"name": "openai/small", "calls": 2, "cost_usd": spend["day_usd"]}])
        );
    });
}

#[test]
fn the_daily_alert_comes_once_when_its_share_is_spent() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "max_per_day_usd: 0.01, alerts: { warn_at_pct_of_daily: 30 }");
        provider.run("", &calls("whole", 1, "hi")).ok();
        assert_eq!(world.recorded("spending_limit_reached", &["severity"]), [""; 0]);
        let outcome = provider.run("", &calls("whole", 3, "hi")).exits(0);
        assert_eq!(outcome.stderr.matches("of the daily cap of $0.01").count(), 1, "{}", outcome.stderr);
        assert_eq!(world.recorded("spending_limit_reached", &["severity", "threshold_pct"]), ["warning 30"]);
    });
}

#[test]
fn a_limit_is_lowered_to_what_the_budget_buys() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "max_per_run_usd: 0.005");
        let answer = provider.run("", r#"chat '{"model":"small","n":4}'"#).json();
        let limit = answer["usage"]["completion_tokens"].as_u64().unwrap() / 4;
        assert_eq!(world.recorded("model_call_start", &["output_limit_lowered_to"]), [limit.to_string()]);
        assert!((units("0.0048")..=units("0.005")).contains(&provider.bill()), "{}", provider.bill());
        provider.assert_ledger_equals_bill();
    });
}

#[test]
fn a_cost_above_the_hold_is_booked_in_full_and_ends_the_run() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "max_per_run_usd: 1");
        let script = format!("{}; read _", calls("whole", 1, "#overrun"));
        provider.run("", &script).start().fails(124, "cost_above_hold");
        provider.assert_ledger_equals_bill();
    });
}

#[test]
fn the_monthly_cap_counts_the_other_days_of_this_month_only() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "max_per_month_usd: 0.0023");
        let call = || provider.run("", &calls("whole", 1, "hi")).json();
        let redate = |day: &str| {
            let store = Connection::open(world.path("../state/store.db")).unwrap();
            store.execute_batch(&format!("UPDATE spend_by_day SET day = {day}")).unwrap();
        };
        assert_eq!(call(), json!({"ok": 1}));

        redate("strftime('%Y-%m-', 'now') || iif(strftime('%d', 'now') = '01', '28', '01')");
        assert_eq!(world.proxenos("spend --json").json()["day_usd"], "0.00");
        assert_eq!(call(), json!({"budget_exhausted": 1}));
        redate("date('now', 'start of month', '-1 day')");
        assert_eq!(call(), json!({"ok": 1}));
    });
}

#[test]
fn a_cap_is_one_identitys_and_spend_shows_them_all() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "max_per_day_usd: 0.0023");
        for name in ["one", "two"] {
            assert_eq!(
                provider.run(&format!("--as {name}"), &calls("whole", 1, "hi")).json(),
                json!({"ok": 1})
            );
        }
        provider.assert_ledger_equals_bill();
    });
}
