//! Images that come from a Docker engine, and images that go into one.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;

use serde_json::json;

use crate::harness::images::{Dockerd, Registry, TOOLS};
use crate::harness::{Cmd, Server, World, assert_has, free_port, have, scenario};
use crate::images::{cached, says};

/// Gives the engine an image of the user's own, as `docker build` would.
fn build(world: &World, dockerd: &Dockerd, name: &str, text: &str) {
    world.write("../layers/busybox/said", text);
    let import =
        format!("tar -cC ../layers/busybox . | docker import -c 'USER app' -c 'CMD cat /said' - {name}");
    world.host(&import).env("DOCKER_HOST", dockerd.host()).ok();
}

#[test]
fn an_engines_image_runs_on_the_native_backend_and_is_copied_again_when_it_is_rebuilt() {
    let Some(dockerd) = Dockerd::start() else { return };
    scenario(&TOOLS, |world| {
        world.busybox_layer();
        // Were the engine passed over, the registry would be one that is not there.
        let name = format!("127.0.0.1:{}/mine", free_port());
        let run =
            |words| world.proxenos(&format!("run --image {name} {words}")).env("DOCKER_HOST", dockerd.host());
        for text in ["one", "two"] {
            build(world, &dockerd, &name, text);
            assert_eq!(run("").ok(), text);
            let id = dockerd.docker(&format!("images --quiet --no-trunc {name}")).ok();
            assert_eq!(world.recorded("run_started", &["image_id"]), [id]);
        }
        assert_eq!((run("-- id -u").ok().as_str(), cached(world)), ("1234", 2));
    });
    assert_eq!(dockerd.containers(), "");
}

#[test]
fn an_engine_that_fails_is_not_passed_over_for_a_registrys_image_of_the_same_name() {
    let (world, registry) = (World::new(), Server::hello());
    let socket = world.path("engine");
    let listener = UnixListener::bind(&socket).unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept()?;
        let _ = stream.read(&mut [0; 4096])?;
        stream.write_all(b"HTTP/1.1 500 Oops\r\nConnection: close\r\n\r\n{\"message\": \"out of order\"}")
    });
    let run = world.proxenos(&format!("run --image 127.0.0.1:{}/mine", registry.port));
    let told = run.env("DOCKER_HOST", format!("unix://{}", socket.display())).fails(125, "image_unavailable");
    assert_has(&told, "out of order");
    assert_eq!(registry.connections(), 0);
}

fn on_docker(world: &World, dockerd: &Dockerd, image: &str) -> Cmd {
    world.proxenos(&format!("run --backend docker --image {image}")).env("DOCKER_HOST", dockerd.host())
}

/// The name of each image that the engine has.
fn held(dockerd: &Dockerd) -> String {
    dockerd.docker("images --format {{.Repository}}:{{.Tag}}").ok()
}

#[test]
fn a_registrys_image_is_loaded_once_and_again_when_it_is_removed_or_its_tag_has_moved() {
    let Some(dockerd) = have(&Registry::TOOLS).then(Dockerd::start).flatten() else { return };
    let world = World::new();
    let registry = Registry::start(&world);
    world.busybox_layer();
    registry.log_in();
    says(&world, "one", "one");
    let name = registry.push("one", "--dest-compress-format zstd");
    let run = || on_docker(&world, &dockerd, &name).ok();
    assert_eq!(run(), "one");
    let listed = world.proxenos("image list --json").json();
    assert_eq!((&listed["names"], &listed["in_engine"]), (&json!([name]), &json!(true)));
    assert_eq!(held(&dockerd), listed["id"].as_str().unwrap().replace("sha256", "proxenos/image"));
    assert_eq!(world.host("find ../state/images -type f -size +8k").ok(), "");

    dockerd.docker("rmi").arg(held(&dockerd)).ok();
    assert_eq!(run(), "one");
    says(&world, "two", "two");
    registry.push("two", "");
    let before = world.proxenos("image list --json").json();
    assert_eq!((run(), world.proxenos("image list --json").json()), ("one".into(), before));
    world.proxenos(&format!("image pull {name}")).ok();
    assert_eq!(run(), "two");

    world.proxenos("image prune").ok();
    assert_eq!((held(&dockerd), dockerd.containers(), cached(&world)), (String::new(), String::new(), 0));
}

#[test]
fn the_users_own_image_is_used_as_it_is_and_outlives_a_prune() {
    let Some(dockerd) = have(&TOOLS).then(Dockerd::start).flatten() else { return };
    let (world, name) = (World::new(), format!("127.0.0.1:{}/mine", free_port()));
    world.busybox_layer();
    world.host("mv etc/passwd accounts; ln -s ../accounts etc/passwd").dir("../layers/busybox").ok();
    build(&world, &dockerd, &name, "one");
    world.host(&format!("docker save -o old.tar {name}")).env("DOCKER_HOST", dockerd.host()).ok();
    // With files of the host, it would run as the host's user.
    world.policy("sandbox: { filesystem: { write: [] } }");
    let who =
        on_docker(&world, &dockerd, &format!("{name} policy.yaml -- sh -c")).arg("echo $(id -u) $HOME").ok();
    assert_eq!(who, "1234 /home/app");

    // The first now has no name, and would go with any that it was given.
    build(&world, &dockerd, &name, "two");
    let before = held(&dockerd);
    assert_eq!(on_docker(&world, &dockerd, &name).ok(), "two");
    assert_eq!(on_docker(&world, &dockerd, "docker-archive:old.tar").ok(), "one");
    assert_eq!(cached(&world), 0);
    world.proxenos("image prune").ok();
    assert_eq!((held(&dockerd), dockerd.containers()), (before, String::new()));
}

#[test]
fn a_refused_image_leaves_nothing_in_the_engine() {
    let Some(dockerd) = have(&TOOLS).then(Dockerd::start).flatten() else { return };
    let world = World::new();
    let layers = "mkdir plain link; touch plain/file; ln -s ../above link; tar -cPf dots.tar ../layers/plain";
    world.bomb_layer();
    world.host(layers).dir("../layers").ok();
    for (layer, user, reason) in [
        ("dots.tar", "", "image_invalid"),
        ("link", "", "image_invalid"),
        ("bomb.tar", "", "image_too_large"),
        ("plain", "nobody", "image_invalid"),
    ] {
        world.image(layer, json!({ "Cmd": ["x"], "User": user }), &[layer]);
        on_docker(&world, &dockerd, &format!("oci:../images/{layer}")).fails(125, reason);
    }
    world.host("for blob in ../images/plain/blobs/sha256/*; do gzip -tq $blob && gzip < /dev/null > $blob; done; true").ok();
    on_docker(&world, &dockerd, "oci:../images/plain").fails(125, "digest_mismatch");
    assert_eq!((held(&dockerd), dockerd.containers(), cached(&world)), (String::new(), String::new(), 0));

    let remote = on_docker(&world, &dockerd, "oci:../images/plain").env("DOCKER_HOST", "tcp://127.0.0.1:1");
    assert_has(&remote.fails(125, "sandbox_unavailable"), "DOCKER_HOST");
}
