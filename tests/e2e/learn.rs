//! `init --from-run`: an Agentfile for what a run used.

use serde_json::json;

use crate::approvals::{Bank, agent, question, serve};
use crate::harness::images::TOOLS;
use crate::harness::{Cmd, Server, World, assert_has, assert_lacks, free_port, scenario};

/// Learns from the last run, and returns the file without its first line.
#[track_caller]
fn learn(world: &World) -> String {
    world.proxenos("init --from-run last").ok();
    world.read("agent.yaml").split_once('\n').unwrap().1.into()
}

#[test]
fn a_run_from_the_learned_file_does_the_same_work_with_no_refusal() {
    scenario(&["curl", "python3"], |world| {
        let (web, database) = (Server::hello(), Server::greeting("rows"));
        let usage = json!({ "usage": { "prompt_tokens": 1, "completion_tokens": 1 } });
        let provider = serve(move |_, _| Some(usage.to_string()));
        let (port, url) = (free_port(), format!("http://127.0.0.1:{}/v1", provider.port));
        world.write("../home/data/input", "input\n");
        world.write(".env", "hidden");
        world.policy(&format!(
            "credentials: [{{ name: TASK, secret_ref: MY_TASK }}]
models: [{{ provider: openai, url: '{url}', prices: {{ small: {{ input: 1, output: 2 }} }} }}]"
        ));
        let script = r#"echo $TASK; cat ~/data/input; cat .env 2>/dev/null || touch ~/kept out
            curl -s a.wide.test asked.test; probe.py tcp db.test 5432
            curl -fso /dev/null $OPENAI_BASE_URL/chat/completions -H 'Content-Type: application/json' \
                -d '{"model":"small","max_tokens":9,"messages":[]}'
            probe.py serve 3000"#;
        let work = |run: Cmd, answer: &dyn Fn()| {
            let run = run.env("MY_TASK", "task").start();
            answer();
            let run = run.ready();
            world.host(&format!("probe.py tcp 127.0.0.1 {port}")).ok();
            (run.exits(0), world.allowed(), world.blocked())
        };
        let flags = [
            format!(
                "policy.yaml --ask --allow *.wide.test {} {}",
                web.route("a.wide.test:80"),
                web.route("asked.test:80")
            ),
            format!("{} {} --publish {port}:3000", database.at("db.test:5432"), web.at("idle.test:80")),
            format!(
                "--read {}/home/data --deny .env --home kept --budget 1 --timeout 99.5",
                world.root.display()
            ),
        ];
        let approve = || drop(world.proxenos(&format!("approve {}", question(world))).ok());
        let first = work(world.inside(&flags.join(" "), script), &approve);

        let (web, database) = (web.port, database.port);
        let expected = format!(
            r#"apiVersion: proxenos/v1
sandbox:
  home: kept
  filesystem:
    write: [.]
    read: ["~/data"]
    deny: [.env]
  network:
    allowed_hosts:
      - "a.wide.test:80"
      - "asked.test:80"  # you approved it only once
      - "db.test:5432"
    connect_to:
      "a.wide.test:80": "127.0.0.1:{web}"
      "asked.test:80": "127.0.0.1:{web}"
      "db.test:5432": "127.0.0.1:{database}"
    publish: ["{port}:3000"]
credentials:
  - name: TASK
    secret_ref: MY_TASK
models:
  - provider: openai
    url: "{url}"
    allow: [small]
    prices:
      small:
        input: 1.00
        output: 2.00
spending:
  max_per_run_usd: 1.00
limits:
  max_duration_seconds: 100
"#
        );
        assert_eq!(learn(world), expected);
        let again = work(world.inside("", script), &|| ());
        assert_eq!((&again.0.stdout, &again.1, &again.2), (&first.0.stdout, &first.1, &Vec::new()));
        assert_lacks(&again.0.stderr, "refused");
    });
}

#[test]
fn what_was_refused_is_a_comment_whatever_it_says() {
    scenario(&["curl"], |world| {
        let url = format!("http://127.0.0.1:{}/v1", serve(|_, _| None).port);
        world.policy(&format!("models: [{{ provider: openai, url: '{url}', allow: [small] }}]"));
        let call = json!({ "model": "x\nspending: {}\x1b[2J", "messages": [] });
        let script = r#"curl -s no.test || curl -s $OPENAI_BASE_URL/chat/completions --json "$0""#;
        world.inside("policy.yaml", script).arg(call.to_string()).ok();
        let learned = learn(world);
        assert_has(&learned, "#   no.test  (host_not_allowed)\n");
        assert_has(&learned, r"#   openai/x\u000aspending: {}\u001b[2J  (model_not_allowed)");
        let settings: Vec<_> =
            learned.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
        assert_eq!(settings, ["apiVersion: proxenos/v1", "sandbox:", "  filesystem:", "    write: [.]"]);
    });
}

#[test]
fn a_host_that_did_not_answer_is_still_marked_as_approved_once() {
    scenario(&["curl", "ip", "mount", "python3", "unshare"], |world| {
        let run = world.inside("--ask", "curl -s nowhere.test").under("unshare -rnm internet.py").start();
        world.proxenos(&format!("approve {}", question(world))).ok();
        run.exits(0);
        assert_eq!(world.allowed(), [""; 0]);
        assert_has(&learn(world), r#"- "nowhere.test:80"  # you approved it only once"#);
    });
}

#[test]
fn the_first_line_has_the_flags_that_no_file_can_hold() {
    scenario(&[], |world| {
        world.policy("sandbox: { isolation: kernel }");
        world.inside("policy.yaml --accept-isolation network --review", "true").ok();
        assert_has(&learn(world), "isolation: kernel");
        assert_has(&world.read("agent.yaml"), "proxenos run --accept-isolation network --review -- sh ...\n");
    });
}

#[test]
fn what_the_journal_lacks_is_named_and_not_guessed() {
    scenario(&["python3"], |world| {
        let _bank = Bank::open(world, "require_approval_for: [wipe]");
        agent(world, "pay {}").ok();
        let learned = learn(world);
        assert_has(&learned, "#   mcp.servers: bank, with its human_gates; it used pay\n");
        assert_has(&world.read("agent.yaml"), "proxenos run -- call_bank.py ...\n");
    });
}

#[test]
fn a_key_in_a_models_url_reaches_neither_journal_nor_file() {
    scenario(&["curl"], |world| {
        let provider = serve(|_, _| Some("{}".into()));
        let url = format!("http://127.0.0.1:{}/key-0123456789abcdef/v1", provider.port);
        world.inside("--model openai", "curl -s $OPENAI_BASE_URL/models").env("OPENAI_BASE_URL", url).ok();
        let learned = learn(world);
        assert_has(&learned, "#   models: openai, with its URL at 127.0.0.1:");
        assert_lacks(&learned, "provider:");
        assert_lacks(&(learned + &world.proxenos("audit export").ok()), "0123456789abcdef");
    });
}

#[test]
fn an_image_and_a_given_command_are_enough_to_run_again() {
    scenario(&TOOLS, |world| {
        world.busybox_layer();
        world.image("busybox", json!({ "Cmd": ["sh"] }), &["busybox"]);
        let script = "test ! -e /usr/bin/python3; touch new 2>/dev/null || echo 'read, only'";
        assert_eq!(world.inside("--image oci:../images/busybox --read .", script).ok(), "read, only");
        world.proxenos("init --from-run last -- sh -ec").arg(script).ok();
        assert_eq!(world.proxenos("run").ok(), "read, only");
    });
}

#[test]
fn it_never_overwrites_and_confirms_only_for_the_runs_own_directory() {
    scenario(&[], |world| {
        world.proxenos("init --from-run last").fails(1, "run_not_found");
        assert!(!world.exists("agent.yaml"));
        world.inside("", "ln -s ../home/planted agent.yaml").ok();
        world.proxenos("init --from-run last").fails(1, "already_exists");
        assert!(!world.exists("../home/planted"));

        world.write("../other/file", "");
        let note = world.proxenos("init --from-run last").dir("../other").exits(0).stderr;
        assert_has(&note, "validate --trust");
        assert_has(&world.inside("", "true").dir("../other").exits(125).stderr, "validate --trust");
    });
}
