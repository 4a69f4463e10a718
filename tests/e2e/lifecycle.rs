//! A run from start to end: streams, exit codes, signals, `ps` and `stop`.

use rustix::process::Signal;

use crate::harness::{World, assert_has, scenario};

#[test]
fn the_programs_exit_code_is_passed_on_and_recorded() {
    scenario(&[], |world| {
        for (script, code) in
            [("true", 0), ("exit 7", 7), ("exit 255", 255), ("kill -TERM $$", 143), ("kill -KILL $$", 137)]
        {
            assert_eq!(world.inside("", script).exits(code).stderr, "");
            assert_eq!(world.recorded("run_finished", &["exit_code"]), [code.to_string()]);
            assert_eq!(world.runs()[0]["exit_code"], code);
        }
    });
}

#[test]
fn signals_reach_the_program() {
    scenario(&[], |world| {
        let signals =
            [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::QUIT, "QUIT"), (Signal::USR1, "USR1")];
        for (signal, name) in signals {
            let script = format!("trap 'exit 42' {name}; echo ready; while :; do sleep 0.05 || :; done");
            let run = world.inside("", &script).start().ready();
            run.signal(signal);
            run.ends(42);
        }
    });
}

#[test]
fn a_credential_can_hold_anything_that_an_environment_can() {
    scenario(&[], |world| {
        let value = format!("-----BEGIN-----\n\ta=b \"c\" $d é\r\n{}\n", "x".repeat(100_000));
        world.policy("credentials: [{ name: KEY, secret_ref: HOST_KEY }]");
        let run = world.inside("policy.yaml", r#"printf %s "$KEY$HOST_KEY""#).env("HOST_KEY", &value);
        assert!(run.exits(0).stdout == value);
        assert_eq!(world.recorded("run_started", &["credentials_granted"]), [r#"["KEY"]"#]);
    });
}

#[test]
fn a_run_works_in_a_pipeline() {
    scenario(&[], |world| {
        assert_eq!(world.host("head -c 3000000 /dev/zero | proxenos run -- cat | wc -c").ok(), "3000000");
        assert_eq!(world.host("proxenos run -- yes | head -n 1").ok(), "y");
        assert_eq!(world.runs()[0]["exit_code"], 141);
        let run = world.inside("", "echo out; echo err >&2").exits(0);
        assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("out\n", "err\n"));
    });
}

#[test]
fn the_standard_streams_can_be_opened_by_name() {
    scenario(&[], |world| {
        let copy = "proxenos run -- sh -c 'cat /dev/stdin >/dev/stdout'";
        assert_eq!(world.host(&format!("echo piped | {copy} | cat")).ok(), "piped");
        assert_eq!(
            world.host(&format!("echo filed >../in; {copy} <../in >../out; cat ../out")).ok(),
            "filed"
        );
    });
}

#[test]
fn orphans_are_reaped() {
    scenario(&[], |world| {
        let script = "for n in $(seq 200); do (true &); done
            until set -- /proc/[0-9]*; test $# = 2; do sleep 0.01; done; echo $#";
        assert_eq!(world.inside("", script).ok(), "2");
    });
}

// In the next two, a survivor would hold the output open, and the harness waits for its end.

#[test]
fn background_children_end_with_the_program() {
    scenario(&["setsid"], |world| assert_eq!(world.inside("", "setsid sleep 100 & echo left").ok(), "left"));
}

#[test]
fn killing_the_supervisor_leaves_no_survivor_and_an_interrupted_run() {
    scenario(&["setsid"], |world| {
        let run = world
            .inside("", "for n in $(seq 200); do (setsid sleep 100 &); done; echo ready; read line")
            .start()
            .ready();
        run.signal(Signal::KILL);
        run.ends(-9);
        assert_eq!(world.runs()[0]["status"], "interrupted");
        assert_eq!(world.recorded("run_interrupted", &["reason"]), ["interrupted"]);
        assert_eq!(world.verify(), 3);
    });
}

#[test]
fn ps_lists_a_run_and_stop_ends_it() {
    scenario(&[], |world| {
        let run = world.inside("--as worker", "echo ready; read line").start().ready();
        let listed = &world.runs()[0];
        assert_eq!([&listed["identity"], &listed["status"]], ["worker", "running"]);
        assert!(listed["started"].is_string() && listed["exit_code"].is_null());
        let id = listed["run"].as_str().unwrap();
        assert_has(&world.proxenos("ps").ok(), id);

        assert_eq!(world.proxenos(&format!("stop {}", &id[..6])).ok(), id);
        assert_eq!(world.runs()[0]["status"], "stopped");
        run.ends(143);
        world.proxenos("stop last").fails(1, "run_not_active");
        world.proxenos("stop nosuchrun").fails(1, "run_not_found");
    });
}

#[test]
fn stop_ends_a_program_that_ignores_the_signal() {
    let world = World::new();
    let run = world.inside("", "trap '' TERM; echo ready; read line").start().ready();
    assert_eq!(world.proxenos("stop last --json").json()["status"], "stopped");
    run.ends(137);
}

#[test]
fn a_hang_up_ends_the_run() {
    scenario(&["setsid"], |world| {
        let run = world.inside("", "echo ready; read line").start_on_terminal().ready();
        run.signal(Signal::HUP);
        run.ends(129);
        assert_eq!(world.runs()[0]["status"], "stopped");
    });
}

#[test]
fn an_ignored_hang_up_stays_ignored() {
    scenario(&["setsid"], |world| {
        world.write(
            "job.sh",
            "kill -HUP $$; trap 'exit 42' USR1; echo ready; while :; do sleep 0.02 || :; done",
        );
        let run = world.host("trap '' HUP; exec proxenos run -- sh job.sh").start_on_terminal().ready();
        run.signal(Signal::HUP);
        run.signal(Signal::USR1);
        run.ends(42);
        assert_ne!(world.runs()[0]["status"], "stopped");
    });
}

#[test]
fn a_suspended_run_suspends_its_servers_too() {
    scenario(&["curl", "pgrep"], |world| {
        let name = world.path("server").display().to_string();
        world.policy(&format!(
            "mcp: {{ servers: [{{ id: s, command: [sh, -c, 'read a; read b', '{name}'] }}] }}"
        ));
        let script = r#"curl -s "$PROXENOS_MCP_S_URL" -H content-type:application/json \
            -H accept:application/json,text/event-stream -d '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{}}'"#;
        let run = world.inside("policy.yaml", script).start();
        let server_is = |state: &str| {
            let status = format!("/proc/$(pgrep -f '^sh -c read a; read b {name}')/status");
            world.host(&format!("until grep -qs '^State:.{state}' {status}; do sleep 0.01; done")).ok();
        };
        server_is("S");
        run.signal(Signal::TSTP);
        server_is("T");
        world.host(&format!("until grep -q '^State:.T' /proc/{}/status; do sleep 0.01; done", run.id())).ok();
        run.signal(Signal::CONT);
        server_is("S");
        run.signal(Signal::TERM);
        run.ends(143);
    });
}
