//! One suite for every backend: the same image, policy and journal must give the same results.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::process::Signal;
use serde_json::json;

use crate::approvals::question;
use crate::harness::https::Https;
use crate::harness::site::Site;
use crate::harness::{Server, assert_has, assert_lacks, comes_true, free_port, have};
use crate::models::{KEY, Provider};
use crate::tools::puppet;

/// Makes a module for each backend, with a test for each case.
macro_rules! suite {
    ([$($backend:ident),+], $cases:tt) => { $(suite!($backend, $cases);)+ };
    ($backend:ident, [$($case:ident),+ $(,)?]) => {
        mod $backend {
            $(#[test]
            fn $case() {
                super::Site::$backend(super::$case);
            })+
        }
    };
}

suite!(
    [native, docker, microvm],
    [
        an_image_starts_as_docker_would_start_it,
        a_glibc_image_and_one_of_a_single_static_program_run,
        streams_credentials_and_exit_codes_pass_as_they_are,
        a_credential_may_be_long_and_no_text,
        the_home_may_have_a_path_that_is_too_long_for_a_socket,
        only_allowed_hosts_are_reached_and_both_ways_are_recorded,
        a_new_host_waits_for_its_answer_and_a_preset_has_its_settings,
        an_image_with_no_authorities_trusts_the_runs_and_the_hosts,
        the_model_and_tool_gates_answer_and_keep_their_secrets,
        files_go_in_and_out_as_the_policy_says,
        writes_wait_for_review_or_the_run_is_refused,
        files_behave_as_files_and_bulk_passes_whole,
        memory_and_time_are_limited,
        the_terminal_has_its_size_and_its_keys,
        stop_and_a_kill_leave_nothing_behind,
    ]
);

fn an_image_starts_as_docker_would_start_it(site: &Site) {
    let world = site.world;
    for (layer, path) in [("lower", "a/gone"), ("lower", "a/kept"), ("lower", "b/gone")] {
        world.write(&format!("../layers/{layer}/{path}"), "");
    }
    ["a/.wh.gone", "b/.wh..wh..opq", "b/new"]
        .iter()
        .for_each(|path| world.write(&format!("../layers/upper/{path}"), ""));
    let script = "echo $(pwd) $(id -u):$(id -g) $HOME $GREETING $0 /a/* /b/* ${SECRET:-unset}";
    let settings = json!({
        "Entrypoint": ["sh", "-c", script], "Cmd": ["usual"], "Env": ["GREETING=a=b"], "WorkingDir": "/new/place", "User": "app",
    });
    let digest = world.image("app", settings, &["busybox", "lower", "upper"]);
    world.write("constle.yaml", "apiVersion: constle.dev/v1alpha1\nkind: AgentManifest\nidentity: { name: default }\nsandbox: { image: 'oci:../images/app' }");
    let run = |words: &str| site.run(words).env("SECRET", "x").ok();
    assert_eq!(run("constle.yaml"), "/new/place 1234:55 /home/app a=b usual /a/kept /b/new unset");
    assert_has(&run("constle.yaml -- given"), " given ");
    assert_eq!(
        world.recorded("run_started", &["backend", "image_digest"]),
        [format!("{} {digest}", site.backend)]
    );
}

fn a_glibc_image_and_one_of_a_single_static_program_run(site: &Site) {
    let (world, server) = (site.world, Server::hello());
    world.glibc_layer("bash");
    world.image("glibc", json!({}), &["glibc"]);
    let fetch = "exec 3<>/dev/tcp/a.test/80; printf 'GET / HTTP/1.1\\r\\nHost: a.test\\r\\n\\r\\n' >&3; read -r line <&3; echo $line";
    let run = site.run(&format!("--image oci:../images/glibc {} -- bash -c", server.at("a.test:80")));
    assert_has(&run.arg(fetch).ok(), "200 OK");

    world.host("install -D $(command -v busybox) ../layers/single/echo").ok();
    world.image("single", json!({ "Entrypoint": ["/echo"] }), &["single"]);
    assert_eq!(site.run("--image oci:../images/single -- alone").ok(), "alone");
}

fn streams_credentials_and_exit_codes_pass_as_they_are(site: &Site) {
    let value = "line one\r\nline 'two'\n\n=\u{e9}";
    let mut run = site
        .inside("--env PEM", "read word; printf '%s|%s' $word \"$PEM\"; echo oops >&2; exit 7")
        .env("PEM", value)
        .start();
    run.send("heard\n");
    let outcome = run.exits(7);
    assert_eq!(outcome.stdout, format!("heard|{value}"));
    assert_has(&outcome.stderr, "oops");
    site.inside("", "kill -SEGV $$").exits(128 + Signal::SEGV.as_raw());
    site.run("--image oci:../images/busybox -- absent").fails(125, "program_not_found");
}

fn only_allowed_hosts_are_reached_and_both_ways_are_recorded(site: &Site) {
    let (allowed, other, port) = (Server::hello(), Server::hello(), free_port());
    let flags = format!("{} {} --publish {port}:3000", allowed.at("a.test:80"), other.route("b.test:80"));
    let script = format!(
        "wget -qO- http://a.test/; wget -qO- http://b.test/ || nc 127.0.0.1 {} || nc a.test 81 || echo refused
         echo served > /tmp/index.html; httpd -p 3000 -h /tmp; echo ready; read _",
        other.port
    );
    let mut run = site.inside(&flags, &script).start();
    assert_eq!(run.expect("ready"), "hello\nrefused\n");
    assert_eq!(site.world.host(&format!("busybox wget -qO- http://127.0.0.1:{port}/")).ok(), "served");
    run.send("\n");
    run.exits(0);
    assert_eq!((site.world.allowed(), other.connections()), (vec!["a.test 80".into()], 0));
    let blocked = site.world.blocked();
    assert!(
        ["a.test 81 ", "b.test "].iter().all(|start| blocked.iter().any(|it| it.starts_with(start))),
        "{blocked:?}"
    );
}

fn a_new_host_waits_for_its_answer_and_a_preset_has_its_settings(site: &Site) {
    let (world, server) = (site.world, Server::hello());
    let flags = format!("--ask --preset codex {}", server.route("a.test:80"));
    let run =
        site.inside(&flags, "wget -qO- http://a.test/; head -n 1 /etc/codex/managed_config.toml").start();
    world.proxenos(&format!("approve {}", question(world))).ok();
    assert_eq!(run.exits(0).stdout, "hello\nsandbox_mode = \"danger-full-access\"\n");
}

fn an_image_with_no_authorities_trusts_the_runs_and_the_hosts(site: &Site) {
    if !have(&Https::TOOLS) {
        return;
    }
    let (world, server) = (site.world, Https::start(site.world));
    world.glibc_layer("curl");
    world.image("curl", json!({}), &["busybox", "glibc"]);
    let script = r#"curl -sS -H "Authorization: Bearer $TOKEN" https://api.test/ https://open.test/
        echo $TOKEN $(od -An -tx1 -N4 /.trust/bundle.jks)"#;
    let flags = format!("{} --credential TOKEN@api.test", server.at("api.test open.test"));
    let run = site.run(&format!("--image oci:../images/curl {flags} -- sh -ec")).arg(script);
    assert_eq!(server.equip(run).ok(), "genuine\nfalse\nproxenos-TOKEN-placeholder fe ed fe ed");
}

fn the_model_and_tool_gates_answer_and_keep_their_secrets(site: &Site) {
    let (world, post) = (site.world, "wget -qO- --header 'Content-Type: application/json'");
    let _provider = Provider::start(world, "max_per_run_usd: 1");
    let chat = r#"{"model":"small","max_tokens":9,"messages":[{"role":"user","content":"hi"}]}"#;
    let run = site.inside(
        "policy.yaml",
        &format!("{post} --post-data '{chat}' $OPENAI_BASE_URL/chat/completions; env"),
    );
    let printed = ["OPENAI", "ANTHROPIC", "GEMINI"]
        .iter()
        .fold(run, |run, name| run.env(&format!("{name}_API_KEY"), KEY))
        .ok();
    assert_has(&printed, "\"choices\"");
    assert_lacks(&printed, KEY);
    assert_eq!(world.recorded("model_call_end", &["metered"]), ["true"]);

    let _server = puppet(world, "tools: [act]", "");
    let call = |tool| {
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": tool, "arguments": {} } });
        format!(
            "{post} --header 'Accept: application/json, text/event-stream' --post-data '{message}' $PROXENOS_MCP_S_URL"
        )
    };
    site.inside("policy.yaml", &format!("{}; {} || true", call("act"), call("other"))).ok();
    assert_eq!(
        [world.recorded("tool_call_start", &["tool"]), world.recorded("mcp_tool_blocked", &["tool"])],
        [["act"], ["other"]]
    );
}

fn files_go_in_and_out_as_the_policy_says(site: &Site) {
    let world = site.world;
    [("given", "in"), (".env", "secret"), ("../shared/data", "shared"), ("../home/private", "private")]
        .iter()
        .for_each(|(path, content)| world.write(path, content));
    let flags = "--deny .env --read ../shared --home kept";
    let script = "cat given ../shared/data > made; mkdir -p a/b; ln -s given link; mv given renamed; echo x > ~/note; echo x > /tmp/mine
        cat .env || rm -f .env || touch ../shared/new || cat ../home/private || ls ../state/keys || echo refused";
    assert_eq!(site.inside(flags, script).ok(), "refused");
    assert_eq!((world.read("made").as_str(), world.read("renamed").as_str()), ("inshared", "in"));
    assert_eq!(world.host("readlink link; find . ../shared ! -user $(id -u) -o -name new").ok(), "given");
    assert_eq!(site.inside(flags, "cat ~/note; ls /tmp/mine || true").ok(), "x");
}

fn files_behave_as_files_and_bulk_passes_whole(site: &Site) {
    let world = site.world;
    let bulk: Vec<u8> = (0..3u32 << 18).flat_map(u32::to_le_bytes).collect();
    world.write("bulk", &bulk);
    world.write("swapped", &bulk);
    world.write("../merged", "\"$@\" 2>&1 | cat");
    let echo = Server::tcp(|mut stream| std::io::copy(&mut stream.try_clone()?, &mut stream).map(drop));
    let script = "nc a.test 7 < bulk > echoed; cp bulk /tmp/copy; cmp bulk /tmp/copy
        mkdir -p a/b; echo one > a/b/f; ln a/b/f hard; echo two >> hard; cd a/b; mv ../../a ../../moved; cat f; cd ../..
        exec 3<> gone; rm gone; echo nameless >&3; cat /proc/self/fd/3
        printf '#!/bin/sh\necho ran' > made; chmod 750 made; touch -d @86400 made; ./made
        mkfifo fifo; echo piped > fifo & cat fifo; rm fifo
        mkdir many; for n in $(seq 150); do : > many/a-rather-long-name-$n; done; ls many | wc -l; rm -r many
        exec 4>> log 5< swapped; echo one >&4; echo waits; read _; echo three >&4; wc -c <&5; wc -c < swapped
        echo first >&2; echo second > /dev/stdout; echo third >&2
        grep -E '^(Cap(Eff|Bnd)|NoNewPrivs)' /proc/self/status | cut -f2 | xargs";
    let mut run =
        site.inside(&format!("--quiet {}", echo.at("a.test:7")), script).under("sh ../merged").start();
    assert_eq!(run.expect("waits").replace('\n', " "), "one two nameless ran piped 150 ");
    world.host("echo two >> log; echo small > new; mv new swapped").ok();
    run.send("\n");
    let (printed, none) = (run.exits(0).stdout.replace('\n', " "), "0000000000000000");
    assert_has(&printed, &format!(" {} 6 first second third {none} {none} 1 ", bulk.len()));
    assert_eq!(world.read("log"), "one\ntwo\nthree\n");
    assert!(std::fs::read(world.path("echoed")).unwrap() == bulk);
    assert_eq!(
        world.host("stat -c '%a %Y' made; stat -c %h hard; ls").ok().replace('\n', " "),
        "750 86400 2 bulk echoed hard log made moved swapped"
    );
}

fn writes_wait_for_review_or_the_run_is_refused(site: &Site) {
    let world = site.world;
    ["kept", "gone", ".git/HEAD"].iter().for_each(|file| world.write(file, "old\n"));
    let run = site.inside("--review", "echo new >>kept; rm gone; mkdir .git/hooks; touch .git/hooks/x");
    if site.backend == "docker" {
        return assert_has(&run.fails(125, "not_enforceable"), "--review");
    }
    run.ok();
    assert_eq!(world.host("cat kept gone").ok(), "old\nold");
    world.proxenos("apply last").ok();
    assert_eq!(world.host("cat kept; ls . .git").ok(), "old\nnew\n.:\nkept\n\n.git:\nHEAD");
}

fn memory_and_time_are_limited(site: &Site) {
    let grow = |megabytes| format!("dd if=/dev/zero of=/dev/null bs={megabytes}M count=1; echo held");
    assert_eq!(site.inside("--memory 128", &grow(16)).ok(), "held");
    let hold = "dd if=/dev/zero bs=400M count=1 | sleep 600";
    site.inside("--memory 128", hold).start().fails(124, "memory_limit");
    site.inside("--timeout 1", "trap '' TERM; sleep 600").fails(124, "time_limit");
    assert_eq!(site.world.recorded("terminated_by_limit", &["reason"]), ["time_limit"]);
}

fn the_terminal_has_its_size_and_its_keys(site: &Site) {
    let script =
        "stty size; read name; trap 'stty size' WINCH; trap 'echo caught; exit 3' INT; echo hello $name
        while :; do sleep 0.05 || true; done";
    let mut run = site.inside("", script).start_on_terminal();
    run.expect("24 80");
    run.send("ada\r");
    run.expect("hello ada");
    run.resize(50, 132);
    run.expect("50 132");
    run.send("\x03");
    run.expect("caught");
    run.exits(3);
}

fn stop_and_a_kill_leave_nothing_behind(site: &Site) {
    let world = site.world;
    let waiting =
        || site.inside("", "trap 'echo bye; exit 5' TERM; echo ready; sleep 600 & wait").start().ready();
    let run = waiting();
    assert!(!site.remains().is_empty());
    world.proxenos("stop last").ok();
    assert_has(&run.exits(5).stdout, "bye");
    assert_eq!(site.remains(), "");

    let run = waiting();
    run.signal(Signal::KILL);
    run.ends(-Signal::KILL.as_raw());
    assert!(comes_true(|| site.remains().is_empty()), "{}", site.remains());
    assert_eq!(world.runs().iter().map(|run| &run["status"]).collect::<Vec<_>>(), ["interrupted", "stopped"]);
    world.verify();
}

fn a_credential_may_be_long_and_no_text(site: &Site) {
    let value = [b"\xff\xfe\r\n".as_slice(), "x".repeat(100_000).as_bytes()].concat();
    site.inside("--env KEY", r#"printf %s "$KEY" > got"#).env("KEY", OsStr::from_bytes(&value)).ok();
    assert!(std::fs::read(site.world.path("got")).unwrap() == value);
}

fn the_home_may_have_a_path_that_is_too_long_for_a_socket(site: &Site) {
    let deep = site.world.root.join("h".repeat(150));
    // The microVM's kernel is in it.
    site.world.host("mkdir -p -m 700 ../state; mv ../state \"$0\"").arg(&deep).ok();
    assert_eq!(site.inside("--home kept", "echo ran").env("PROXENOS_HOME", &deep).ok(), "ran");
}
