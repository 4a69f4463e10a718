//! Images that come from a Docker engine, and images that go into one.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;

use crate::harness::images::{Dockerd, TOOLS};
use crate::harness::{Server, World, assert_has, free_port, scenario};
use crate::images::cached;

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
