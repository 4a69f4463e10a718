//! Where images come from, what the cache makes of them, and what is refused.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::images::{Registry, TOOLS};
use crate::harness::network::Hub;
use crate::harness::{Cmd, Server, World, assert_has, assert_lacks, comes_true, have, read_head, scenario};
use crate::tools::agent;

/// With no Docker engine to ask, whatever this machine has.
fn proxenos(world: &World, words: &str) -> Cmd {
    world.proxenos(words).env("DOCKER_HOST", "unix:///nonexistent")
}

pub fn says(world: &World, name: &str, text: &str) -> String {
    world.write(&format!("../layers/{name}/said"), text);
    world.image(name, json!({ "Cmd": ["cat", "/said"] }), &["busybox", name])
}

pub fn cached(world: &World) -> usize {
    world.proxenos("image list --json").json_lines().len()
}

#[test]
fn a_private_registry_is_pulled_from_once_with_the_users_docker_login() {
    scenario(&Registry::TOOLS, |world| {
        let registry = Registry::start(world);
        world.busybox_layer();
        let digest = says(world, "first", "one");
        let name = registry.push("first", "--preserve-digests");
        let run = |name: &str| proxenos(world, &format!("run --image {name}"));
        assert_has(&run(&name).fails(125, "image_unavailable"), "docker login");

        registry.log_in();
        assert_eq!(run(&name).ok(), "one");
        assert_eq!(world.recorded("run_started", &["image", "image_digest"]), [format!("{name} {digest}")]);

        world.write(
            "../helpers/docker-credential-test",
            "#!/bin/sh\necho '{\"Username\":\"ada\",\"Secret\":\"s3cret\"}'",
        );
        world.host("chmod +x ../helpers/*").ok();
        world.write("../home/.docker/config.json", r#"{"credsStore": "test"}"#);
        let path = format!("{}/helpers:{}", world.root.display(), world.search_path());
        for (text, flags) in [("two", "--format v2s2"), ("three", "--dest-compress-format zstd")] {
            says(world, text, text);
            registry.push(text, flags);
            assert_ne!(run(&name).ok(), text);
            proxenos(world, &format!("image pull {name}")).env("PATH", &path).ok();
            assert_eq!(run(&name).ok(), text);
        }
        assert_eq!(run(&format!("{name}@{digest}")).env("PATH", &path).ok(), "one");
        drop(registry);
        assert_eq!((run(&name).ok().as_str(), cached(world)), ("three", 3));
    });
}

#[test]
fn an_archive_of_either_kind_runs_and_is_read_again_when_it_changes() {
    scenario(&["python3", "busybox", "skopeo"], |world| {
        world.busybox_layer();
        for text in ["one", "two"] {
            says(world, "a", text);
            let copy = "skopeo --insecure-policy --tmpdir . copy -q oci:../images/a";
            world
                .host(&format!(
                    "rm -f *.tar*; {copy} docker-archive:d.tar; {copy} oci-archive:o.tar; gzip -1k d.tar"
                ))
                .ok();
            for image in ["oci:../images/a", "oci:o.tar", "docker-archive:d.tar", "docker-archive:d.tar.gz"] {
                world.policy(&format!("sandbox: {{ image: '{image}' }}"));
                assert_eq!(world.proxenos("run project/policy.yaml").dir("..").ok(), text, "{image}");
            }
        }
        let listed = world.proxenos("image list --json").json_lines();
        assert_eq!(
            listed.iter().map(|image| image["names"].as_array().unwrap().len()).collect::<Vec<_>>(),
            [4, 0]
        );
    });
}

#[test]
fn prune_spares_the_image_of_a_run_that_goes_on() {
    scenario(&TOOLS, |world| {
        world.busybox_layer();
        for name in ["idle", "busy"] {
            says(world, name, name);
        }
        world.proxenos("image pull oci:../images/idle").ok();
        let mut busy =
            world.inside("--image oci:../images/busy", "echo ready; read _; cat /said").start().ready();
        assert_eq!((world.proxenos("image prune --json").json_lines().len(), cached(world)), (1, 1));
        busy.send("\n");
        assert_has(&busy.exits(0).stdout, "busy");
        world.proxenos("image prune").ok();
        assert_eq!(world.host("find ../state/images -type f ! -name lock").ok(), "");
    });
}

#[test]
fn a_hostile_layer_is_refused_and_leaves_nothing_anywhere() {
    scenario(&TOOLS, |world| {
        let outside = world.path("outside").display().to_string();
        world.write("outside/kept", "");
        let layers = [
            ("add('../../../../../../project/outside/new')".into(), "image_invalid"),
            (format!("add('link', SYMTYPE, '{outside}'); add('link/new')"), "image_invalid"),
            (format!("add('hard', LNKTYPE, '{outside}/kept')"), "image_invalid"),
            ("add('zeros', size=300 << 20)".into(), "image_too_large"),
        ];
        for (entries, reason) in layers {
            let script = format!(
                "from tarfile import open, TarInfo, REGTYPE, SYMTYPE, LNKTYPE\nimport io\nout = open('../layers/bad.tar', 'w')\n\
                 def add(name, kind=REGTYPE, target='', size=0):\n it = TarInfo(name); \
                 it.type, it.linkname, it.size = kind, target, size; out.addfile(it, io.BytesIO(bytes(size)))\n\
                 {entries}\nout.close()"
            );
            world.write("../layers/bad.tar", "");
            world.command("python3").arg("-c").arg(script).ok();
            world.image("bad", json!({ "Cmd": ["x"] }), &["bad.tar"]);
            world.proxenos("run --image oci:../images/bad").fails(125, reason);
        }
        assert_eq!(world.host("ls outside; find ../state/images -type f ! -name lock").ok(), "kept");
    });
}

#[test]
fn a_change_to_any_part_of_an_image_is_caught_by_its_digest() {
    if !have(&TOOLS) {
        return;
    }
    let world = World::new();
    world.write("../layers/one/file", "content");
    world.image("a", json!({ "Cmd": ["x"] }), &["one"]);
    let blobs = world.host("ls ../images/a/blobs/sha256/*").ok();
    assert_eq!(blobs.lines().count(), 3);
    for blob in blobs.lines() {
        let whole = std::fs::read(world.path(blob)).unwrap();
        world.write(blob, [&whole[..], b" "].concat());
        world.proxenos("image pull oci:../images/a").fails(1, "digest_mismatch");
        world.write(blob, whole);
    }
    assert_eq!(cached(&world), 0);
}

/// A registry as Docker Hub is one: a token from elsewhere, and blobs by redirect.
#[test]
fn a_pull_that_is_killed_goes_on_later_and_its_token_stays_with_the_registry() {
    if !have(&TOOLS) {
        return;
    }
    let world = World::new();
    world.busybox_layer();
    let digest = says(&world, "top", "whole");
    let (blobs, stalls) = (world.path("../images/top/blobs/sha256"), Arc::new(AtomicBool::new(true)));
    let manifest: Value = serde_json::from_slice(&std::fs::read(blobs.join(&digest[7..])).unwrap()).unwrap();
    let [base, top] =
        [0, 1].map(|index| manifest["layers"][index]["digest"].as_str().unwrap()[7..].to_owned());
    let (store, tokens) = (Server::files(blobs), Server::http(|_| Some(r#"{"token": "t0ken"}"#.into())));
    let (stalled, is_stalling, ports) =
        (Arc::new(AtomicBool::new(false)), stalls.clone(), (store.port, tokens.port));
    let has_stalled = stalled.clone();
    let registry = Server::tcp(move |mut stream| {
        let head = read_head(&mut stream)?;
        let wanted = head.split(' ').nth(1).unwrap_or_default().rsplit(['/', ':']).next().unwrap();
        let answer = match wanted {
            _ if !head.contains("Bearer t0ken") => {
                format!(
                    "401 No\r\nWWW-Authenticate: Bearer realm=\"http://127.0.0.1:{}/t\",service=\"a b\"",
                    ports.1
                )
            }
            _ if wanted == top && is_stalling.load(Ordering::SeqCst) => {
                stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nhalf")?;
                has_stalled.store(true, Ordering::SeqCst);
                return read_head(&mut stream).map(drop);
            }
            _ => format!(
                "307 There\r\nLocation: http://127.0.0.1:{}/{}?signed",
                ports.0,
                wanted.replace("latest", &digest[7..])
            ),
        };
        write!(stream, "HTTP/1.1 {answer}\r\nContent-Length: 0\r\n\r\n")
    });
    let run = || proxenos(&world, &format!("run --image 127.0.0.1:{}/a", registry.port));

    let pulling = run().start();
    assert!(comes_true(|| stalled.load(Ordering::SeqCst)));
    pulling.signal(Signal::KILL);
    pulling.ends(-Signal::KILL.as_raw());
    assert_eq!(cached(&world), 0);
    stalls.store(false, Ordering::SeqCst);
    assert_eq!(run().ok(), "whole");

    let fetched = store.requests().concat();
    assert_eq!(fetched.matches(&base).count(), 1);
    assert_lacks(&fetched, "t0ken");
    assert_has(&tokens.requests()[0], "/t?service=a%20b&scope=repository%3Aa%3Apull");
    assert_eq!(world.host("ls ../state/images/work ../state/images/blobs | grep -c . || true").ok(), "2");
}

#[test]
fn a_manifest_gets_no_room_for_a_bomb_by_overstating_its_size() {
    if !have(&TOOLS) {
        return;
    }
    let world = World::new();
    world.bomb_layer();
    let (digest, blobs) =
        (world.image("a", json!({ "Cmd": ["x"] }), &["bomb.tar"]), "../images/a/blobs/sha256");
    let mut manifest: Value =
        serde_json::from_str(&world.read(&format!("{blobs}/{}", &digest[7..]))).unwrap();
    manifest["layers"][0]["size"] = json!(1 << 30);
    world.write(&format!("{blobs}/latest"), manifest.to_string());
    let blobs = world.path(blobs);
    let registry = Server::http(move |path| std::fs::read(blobs.join(path.rsplit(['/', ':']).next()?)).ok());
    proxenos(&world, &format!("image pull 127.0.0.1:{}/a", registry.port)).fails(1, "image_too_large");
}

#[test]
fn a_terminal_is_shown_how_far_an_image_has_come() {
    if !have(&TOOLS) {
        return;
    }
    let world = World::new();
    world.host("mkdir -p ../layers/large; head -c 3M /dev/urandom > ../layers/large/file").ok();
    let digest = world.image("a", json!({}), &["large"]);
    let pull = || world.proxenos("image pull oci:../images/a").env("TERM", "xterm");
    let shown = pull().start_on_terminal().ends(0).stdout;
    ["unpacking", "/3.00 MiB", &digest].iter().for_each(|part| assert_has(&shown, part));
    world.proxenos("image prune").ok();
    assert_eq!(pull().exits(0).stderr, "");
}

#[test]
fn a_skill_and_a_stdio_server_each_run_in_an_image_of_their_own() {
    scenario(&TOOLS, |world| {
        world.busybox_layer();
        let answer = r#"s|.*"id":\([^,}]*\).*|{"jsonrpc":"2.0","id":\1,"result":{"from":"the image"}}|p"#;
        world.write(
            "../layers/server/serve",
            format!("while read -r line; do echo $line | sed -n '{answer}'; done"),
        );
        world.image("server", json!({ "Entrypoint": ["sh"] }), &["busybox", "server"]);
        world.policy(
            "mcp: { servers: [{ id: s, command: [/serve], sandbox: { image: 'oci:../images/server' } }] }",
        );
        // The agent checks that it has no such file itself.
        assert_eq!(agent(world, "inspect_server /serve").json()["from"], "the image");

        says(world, "skill", "one");
        let hub = Hub::open(world);
        let (alice, mut bob) = (hub.member("alice"), hub.member("bob"));
        bob.serve("skills: [{ id: a, public: true, run: [cat, /said, '-'], sandbox: { image: 'oci:../images/skill' } }]");
        assert_eq!(alice.send(&bob, "--skill a more").json()["result"], "onemore");
    });
}
