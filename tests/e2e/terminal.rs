//! Runs on a real terminal.

use crate::harness::{Server, assert_has, scenario};

#[test]
fn the_size_follows_the_users_terminal() {
    scenario(&["setsid"], |world| {
        let script = "trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.02; done";
        let mut run = world.inside("", script).start_on_terminal();
        run.expect("24 80");
        run.resize(50, 132);
        run.expect("50 132");
        run.exits(0);
    });
}

#[test]
fn in_raw_mode_each_key_arrives_as_it_is() {
    scenario(&["setsid"], |world| {
        let mut run = world
            .inside("", "stty raw -echo; echo ready; head -c 4 | od -An -tx1")
            .start_on_terminal()
            .ready();
        run.send("a\x03\x1a\r");
        run.expect("61 03 1a 0d");
        run.exits(0);
    });
}

#[test]
fn after_a_trapped_ctrl_c_the_program_and_the_gate_go_on() {
    scenario(&["curl", "setsid"], |world| {
        let server = Server::hello();
        let script =
            "trap 'caught=1' INT; echo ready; until test $caught; do sleep 0.02 || :; done; curl -s api.test";
        let mut run = world.inside(&server.at("api.test:80"), script).start_on_terminal().ready();
        run.send("\x03");
        run.expect("hello");
        run.exits(0);
    });
}

#[test]
fn ctrl_c_ends_a_program_that_does_not_trap_it() {
    scenario(&["setsid"], |world| {
        let mut run = world.inside("", "echo ready; read line").start_on_terminal().ready();
        run.send("\x03");
        run.exits(130);
        assert_eq!(world.recorded("run_finished", &["exit_code"]), ["130"]);
    });
}

#[test]
fn ctrl_z_suspends_the_job_and_fg_resumes_it() {
    scenario(&["bash", "setsid"], |world| {
        world.write("job.sh", "echo ready; read line; echo got-$line; exit 5");
        let shell = world.command("bash").arg("--norc").arg("-i").env("PS1", "prompt>").env("TERM", "dumb");
        let mut shell = shell.start_on_terminal();
        shell.expect("prompt>");
        shell.send("proxenos run -- sh job.sh\n");
        shell.expect("ready");
        shell.send("\x1a");
        assert_has(&shell.expect("prompt>"), "Stopped");
        shell.send("fg\n");
        shell.expect("job.sh");
        shell.send("word\n");
        shell.expect("got-word");
        shell.expect("prompt>");
        shell.send("exit $?\n");
        shell.exits(5);
    });
}

#[test]
fn the_terminals_modes_are_restored_however_the_program_ends() {
    scenario(&["setsid"], |world| {
        for end in ["true", "kill -KILL $$", "sleep 100"] {
            let script =
                format!("stty -g; proxenos run --timeout 0.5 -- sh -c 'stty raw -echo; {end}' || :; stty -g");
            let screen = world.host(&script).start_on_terminal().exits(0).stdout;
            assert!(screen.lines().count() > 1);
            assert_eq!(screen.lines().next(), screen.lines().last(), "{end}");
        }
    });
}

#[test]
fn an_agentfile_that_was_found_is_shown_and_used_only_after_a_yes() {
    scenario(&["setsid"], |world| {
        world.write(
            "agent.yaml",
            "apiVersion: proxenos/v1\nsandbox: { network: { allowed_hosts: [api.test] } }",
        );
        for (answer, code) in [("\n", 125), ("y\n", 0)] {
            let mut run = world.inside("", "touch ran").start_on_terminal();
            assert_has(&run.expect("[y/N]"), "api.test");
            run.send(answer);
            run.exits(code);
            assert_eq!(world.exists("ran"), code == 0);
        }
        world.inside("", "true").ok();
    });
}
