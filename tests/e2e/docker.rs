//! What only the Docker backend has: an engine that sees the container's description, and an image that it trusts.

use serde_json::json;

use crate::harness::site::Site;
use crate::harness::{World, assert_has, assert_lacks, have};

#[test]
fn the_container_has_no_network_and_the_engine_learns_no_secret() {
    Site::docker(|site| {
        let engine = site.engine.unwrap();
        let script = "echo $(id -un) $(stat -c %U ~); echo ready; read _";
        let mut run = site.inside("--env TOKEN --memory 64", script).env("TOKEN", "hunter2").start();
        assert_eq!(run.expect("ready"), if site.world.is_root() { "root root\n" } else { "agent agent\n" });
        let described = engine.docker("inspect").arg(engine.docker("ps --quiet").ok()).json();
        let host = &described[0]["HostConfig"];
        assert_eq!(
            json!([host["NetworkMode"], host["Privileged"], host["Memory"]]),
            json!(["none", false, 64 << 20])
        );
        ["hunter2", "read _"].iter().for_each(|private| assert_lacks(&described.to_string(), private));
        run.send("\n");
        run.exits(0);
        assert_eq!(site.world.host("ls -A ../state/containers").ok(), "");
    });
}

/// The init is root there, and the project is mounted.
#[test]
fn no_code_of_the_image_runs_before_the_program() {
    if !have(&["cc"]) {
        return;
    }
    Site::docker(|site| {
        let (world, mark) = (site.world, site.world.path("ran").display().to_string());
        let source =
            "#include <fcntl.h>\n__attribute__((constructor)) static void early(void) { creat(MARK, 0644); }";
        world.write("early.c", source);
        world.write("../layers/early/etc/ld.so.preload", "/early.so\n");
        world.host(&format!("cc -shared -fPIC -DMARK='\"{mark}\"' -o ../layers/early/early.so early.c")).ok();
        let check = json!({ "Test": ["CMD", "touch", mark], "Interval": 1_000_000 });
        world.image(
            "early",
            json!({ "Env": ["LD_PRELOAD=/early.so"], "Healthcheck": check }),
            &["busybox", "early"],
        );
        let run = site.run("--image oci:../images/early -- sh -c").arg("echo $LD_PRELOAD; sleep 0.5");
        assert_eq!(run.ok(), "/early.so");
        assert!(!world.exists("ran"));

        world.host("LD_PRELOAD=../layers/early/early.so /bin/true").ok();
        assert!(world.exists("ran"));
    });
}

#[test]
fn what_the_engine_cannot_hold_ends_or_refuses_the_run() {
    Site::docker(|site| {
        let world = site.world;
        world.policy("sandbox: { disk_mb: 2 }");
        let said = site
            .inside("policy.yaml", "head -c 3000000 /dev/zero > /tmp/large; sleep 600")
            .start()
            .fails(124, "disk_limit");
        assert_has(&said, "`disk_mb` is best effort");

        world.host("touch secret; ln -s secret link").ok();
        assert_has(&site.inside("--deny link", "true").fails(125, "not_enforceable"), "link");

        // The engine follows an image's links when it mounts.
        world
            .host(&format!("mkdir -p ../layers/bent/tmp; ln -s /root ../layers/bent{}", world.root.display()))
            .ok();
        world.image("bent", json!({}), &["busybox", "bent"]);
        site.run("--image oci:../images/bent -- true").fails(125, "path_refused");
        assert_eq!(site.remains(), "");
    });
}

#[test]
fn an_images_volumes_are_writable_and_never_among_the_hosts_files() {
    Site::docker(|site| {
        let (world, within) = (site.world, site.world.path("out").display().to_string());
        world.image("data", json!({ "User": "app", "Volumes": { "/data": {} } }), &["busybox"]);
        site.run("--image oci:../images/data -- touch /data/new").ok();
        world.image("within", json!({ "Volumes": { &within: {} } }), &["busybox"]);
        assert_has(&site.run("--image oci:../images/within -- true").fails(125, "path_refused"), &within);
        assert!(!world.exists("out"));

        let run = site.inside("", "echo ready; sleep 600").start().ready();
        let engine = site.engine.unwrap();
        engine.docker("kill").arg(engine.docker("ps --quiet").ok()).ok();
        assert_has(&run.fails(137, "sandbox_failed"), "the container was ended");
    });
}

#[test]
fn it_needs_an_image_and_an_engine() {
    let world = World::new();
    let run = |words: &str| world.proxenos(&format!("run --backend docker {words} -- true"));
    assert_has(&run("").fails(125, "not_enforceable"), "--image");
    for host in ["tcp://127.0.0.1:9", "unix:///nonexistent"] {
        assert_has(
            &run("--image oci:none").env("DOCKER_HOST", host).fails(125, "sandbox_unavailable"),
            "Docker engine",
        );
    }
}
