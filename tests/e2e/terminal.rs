//! Runs on a real terminal.

use rustix::process::Signal;

use crate::approvals::{Bank, PAY};
use crate::harness::{Running, Server, World, assert_has, assert_lacks, scenario};

const SHELL: &[&str] = &["bash", "setsid"];

/// An interactive shell at its first prompt.
fn shell(world: &World) -> Running {
    let shell = world.command("bash").arg("--norc").arg("-i").env("PS1", "prompt>").env("TERM", "dumb");
    let mut shell = shell.start_on_terminal();
    shell.expect("prompt>");
    shell
}

/// Waits until the shell command `condition` succeeds on the host.
fn until(world: &World, condition: &str) {
    world.host(&format!("until {condition}; do sleep 0.01; done")).ok();
}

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
        let mut shell = shell(world);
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

#[test]
fn a_stop_signal_suspends_the_program_with_its_supervisor() {
    scenario(&["bash", "setsid", "pgrep"], |world| {
        let job = format!("job-{}.sh", world.path("").display().to_string().replace('/', "-"));
        world.write(&job, "echo ready; read line; echo got-$line");
        let mut shell = shell(world);
        for signal in ["TSTP", "TTIN", "TTOU"] {
            shell.send(&format!("sh -c 'echo $$ >../pid; exec proxenos run -- sh {job}'\n"));
            shell.expect("ready");
            world.host(&format!("kill -{signal} $(cat ../pid)")).ok();
            assert_has(&shell.expect("prompt>"), "Stopped");
            until(world, &format!("grep -q '^State:.T' /proc/$(pgrep -f '^sh {job}')/status"));
            shell.send("fg\n");
            shell.expect("exec proxenos");
            shell.send("word\n");
            shell.expect("got-word");
            shell.expect("prompt>");
        }
    });
}

#[test]
fn ctrl_z_does_not_hang_a_run_that_no_shell_could_resume() {
    scenario(&["setsid"], |world| {
        for rest in ["", "| cat"] {
            let job = "trap 'echo resumed; exit 0' CONT; echo ready; while :; do sleep 0.02 & wait; done";
            world.write("job.sh", job);
            let mut run =
                world.host(&format!("proxenos run -- sh job.sh {rest}")).start_on_terminal().ready();
            run.send("\x1a");
            run.expect("resumed");
            run.exits(0);
        }
    });
}

#[test]
fn in_a_pipeline_the_keyboard_is_left_to_a_pager() {
    scenario(&["setsid"], |world| {
        let script = "before=$(stty -g)
            proxenos run -- sh -c 'echo up; until test -e done; do sleep 0.02; done' | {
                read up; test $(stty -g </dev/tty) = $before; echo ready
                read key </dev/tty; echo pager-$key; touch done; }";
        let mut run = world.host(script).start_on_terminal().ready();
        run.send("q\n");
        run.expect("pager-q");
        run.exits(0);
    });
}

#[test]
fn in_a_pipeline_a_program_gets_the_keyboard_when_it_needs_it() {
    scenario(SHELL, |world| {
        world.write("reads.sh", "echo ready >&2; read x; echo got-$x");
        world.write("hides.sh", "stty -echo; . ./reads.sh");
        let mut shell = shell(world);
        for line in [
            "proxenos run -- sh reads.sh | cat",
            "proxenos run -- sh hides.sh | cat",
            "proxenos run -- timeout 100 sh reads.sh | cat",
            "echo $(proxenos run -- sh reads.sh)",
        ] {
            shell.send(&format!("{line}\n"));
            shell.expect("ready");
            shell.send("word\r");
            // The echo and the answer take different ways, so either may come first.
            let rest = shell.expect("got-word") + &shell.expect("prompt>");
            assert_eq!(rest.contains("word"), !line.contains("hides"), "{line}");
        }
        shell.send("proxenos run -- sh hides.sh | cat; echo after-$?\n");
        shell.expect("ready");
        shell.send("\x03");
        assert_lacks(&shell.expect("prompt>"), "after-");
    });
}

#[test]
fn overlapping_runs_leave_the_terminal_as_it_was() {
    scenario(&["setsid"], |world| {
        // Both take the keyboard, and the first to take it is the first to end.
        let script = "stty -g
            { proxenos run -- sh -c 'stty -echo; echo up; until test -e second; do sleep 0.02; done'
              touch first; } |
            { read up
              proxenos run -- sh -c 'touch second; until test -e first; do sleep 0.02; done' </dev/tty; }
            stty -g";
        let screen = world.host(script).start_on_terminal().exits(0).stdout;
        assert!(screen.lines().count() > 1);
        assert_eq!(screen.lines().next(), screen.lines().last());
    });
}

#[test]
fn a_run_started_in_the_background_gets_the_users_modes_after_fg() {
    scenario(SHELL, |world| {
        world.write("job.sh", "echo ready; read line; echo got-$line; stty -a");
        let mut shell = shell(world);
        // The run starts only once the line editor has set its own modes.
        shell.send(
            "stty kill ^G; (until test -e go; do sleep 0.01; done; exec proxenos run -- sh job.sh) &\n",
        );
        shell.expect("prompt>");
        world.write("go", "");
        shell.expect("ready");
        shell.send("fg\n");
        shell.expect("job.sh");
        shell.send("word\r");
        assert_has(&shell.expect("got-word"), "word");
        assert_has(&shell.expect("prompt>"), "kill = ^G");
    });
}

#[test]
fn ctrl_c_ends_a_shells_loop_of_runs() {
    scenario(SHELL, |world| {
        world.write("job.sh", "echo ready >&2; exec sleep 100");
        let mut shell = shell(world);
        for streams in ["", "</dev/null", ">/dev/null", "| cat"] {
            let runs = format!("for n in 1 2; do proxenos run -- sh job.sh {streams}; echo after-$n; done");
            for line in [format!("bash -c '{runs}'"), runs] {
                shell.send(&format!("{line}\n"));
                shell.expect("ready");
                shell.send("\x03");
                assert_lacks(&shell.expect("prompt>"), "after-1");
                assert_eq!(world.recorded("run_finished", &["exit_code"]), ["130"]);
            }
        }
    });
}

#[test]
fn an_interrupt_that_was_not_typed_gives_a_plain_exit_code() {
    scenario(&["python3", "setsid"], |world| {
        let run = world.inside("", "echo ready; exec sleep 100").start().ready();
        run.signal(Signal::INT);
        run.ends(130);

        let parent = "import subprocess as s
run = s.Popen(['proxenos', 'run', '--', 'sh', '-c', 'echo up >&2; exec sleep 100'], stderr=s.PIPE)
run.stderr.readline(); run.send_signal(2); print('code', run.wait())";
        let screen = world.command("python3").arg("-c").arg(parent).start_on_terminal().exits(0).stdout;
        assert_has(&screen, "code 130");
    });
}

#[test]
fn a_file_that_cannot_start_is_given_its_own_cause_and_next_step() {
    scenario(&["setsid"], |world| {
        world.host("echo true >bare; echo true >plain; echo '#!/no/such' >lost; chmod +x bare lost").ok();
        assert_has(&world.proxenos("run -- ./plain").fails(125, "program_not_found"), "chmod +x");
        assert!(world.runs().is_empty());
        for (name, cause, step) in
            [("bare", "no `#!` line", "#!/bin/sh"), ("lost", "its interpreter", "--read")]
        {
            let run = || world.proxenos(&format!("run -- ./{name}"));
            for text in [run().fails(125, "program_not_found"), run().start_on_terminal().exits(125).stdout] {
                assert_has(&text, cause);
                assert_has(&text, step);
                assert_eq!(text.contains("--read"), name == "lost");
            }
        }
    });
}

#[test]
fn a_warning_waits_until_the_prompt_has_closed() {
    scenario(&["python3", "curl", "setsid"], |world| {
        Bank::open(world, PAY);
        let failing = "servers: [{ id: s, command: [sh, -c, 'echo last words >&2; exit 3'] }, ";
        world.write("policy.yaml", world.read("policy.yaml").replace("servers: [", failing));
        let script = r#"call_bank.py pay {} & until test -e go; do sleep 0.02; done
            curl -s "$PROXENOS_MCP_S_URL" -H content-type:application/json -H accept:application/json,text/event-stream \
                -d '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{}}' >/dev/null; wait"#;
        let mut run = world.inside("policy.yaml", script).start_on_terminal();
        run.expect("Then press Enter.");
        world.write("go", "");
        until(world, r#"proxenos ps --all --json | grep -q '"exit_code":3'"#);
        run.send("x\r");
        assert_lacks(&run.expect("none of the answers"), "last words");
        run.send("n\r");
        assert_lacks(&run.expect("\x1b[?1049l"), "last words");
        run.expect("last words");
        run.exits(0);
    });
}

#[test]
fn a_trapped_ctrl_c_spares_a_stdio_server_and_its_session() {
    scenario(&["curl", "python3", "setsid"], |world| {
        world.policy("mcp: { servers: [{ id: s, command: [mcp_puppet.py, stdio] }] }");
        let script = r#"ask() {
                body="{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"$1\",\"params\":{}}"; shift
                curl -sS "$PROXENOS_MCP_S_URL" -H content-type:application/json -d "$body" "$@"
            }
            session=$(ask initialize -i | grep -i ^mcp-session-id: | tr -d '\r')
            trap 'caught=1' INT; echo ready; until test $caught; do sleep 0.02 || :; done
            ask ping -H "$session""#;
        let mut run = world.inside("policy.yaml", script).start_on_terminal().ready();
        run.send("\x03");
        // The server lists all that it has read, so this is the process from before.
        run.expect("initialize");
        run.exits(0);
    });
}

#[test]
fn colour_is_for_a_terminal_whose_user_has_not_declined_it() {
    scenario(&["setsid"], |world| {
        let fail = || world.proxenos("stop nosuchrun");
        assert_has(&fail().start_on_terminal().ends(1).stdout, "\x1b[1;31m");
        assert_lacks(&fail().env("NO_COLOR", "1").start_on_terminal().ends(1).stdout, "\x1b");
        assert_lacks(&fail().exits(1).stderr, "\x1b");
    });
}
