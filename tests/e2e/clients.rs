//! Real programs reach an allowed host, with no proxy setting.

use std::path::Path;

use crate::harness::{Running, Server, World, assert_has, assert_lacks, have, scenario};

/// A server with a certificate for two names, and the flags that allow only the first.
fn tls_server(world: &World) -> (Running, String) {
    let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem \
        -out cert.pem -subj /CN=api.test -addext subjectAltName=DNS:api.test,DNS:other.test";
    world.host(certify).ok();
    let mut server = world.command("tls_server.py").start();
    let flags = format!("--allow api.test --connect-to api.test:443:127.0.0.1:{}", server.expect("\n"));
    (server, flags)
}

#[test]
fn curl_fetches_over_http() {
    scenario(&["curl"], |world| {
        let server = Server::hello();
        let flags = format!("--allow api.test {}", server.route("api.test:80"));
        assert_eq!(world.inside(&flags, "curl -fsS http://api.test/private-path").ok(), "hello");
        assert_has(&server.requests()[0], "GET /private-path HTTP/1.1\r\nHost: api.test\r\n");
        assert_eq!(world.allowed(), ["api.test 80"]);
        assert_lacks(&world.proxenos("audit export").ok(), "private-path");
        assert_eq!(world.verify(), 4);
    });
}

#[test]
fn curl_fetches_over_tls_and_sees_the_servers_own_certificate() {
    scenario(&["curl", "openssl", "python3"], |world| {
        let (_server, flags) = tls_server(world);
        assert_eq!(world.inside(&flags, "curl -fsS --cacert cert.pem https://api.test/").ok(), "secure");
        assert_eq!(world.allowed(), ["api.test 443"]);
    });
}

#[test]
fn a_tls_hello_for_another_name_never_reaches_the_server() {
    scenario(&["curl", "openssl", "python3"], |world| {
        let (mut server, flags) = tls_server(world);
        let fronted =
            "curl -sS --cacert cert.pem --connect-to other.test:443:api.test:443 https://other.test/";
        world.inside(&flags, fronted).exits(35);
        assert_eq!(world.blocked(), ["api.test 443 sni_mismatch"]);
        assert!(world.allowed().is_empty());
        world.inside(&flags, "curl -fsS --cacert cert.pem https://api.test/").ok();
        assert_eq!(server.expect("\n"), "api.test");
    });
}

#[test]
fn node_fetches_over_http_and_tls() {
    scenario(&["node", "openssl", "python3"], |world| {
        let ((_server, flags), plain) = (tls_server(world), Server::hello());
        world.write("get.mjs", "for (const s of ['http', 'https']) console.log((await (await fetch(`${s}://api.test`)).text()).trim())");
        let flags = format!("{flags} {}", plain.route("api.test:80"));
        assert_eq!(world.inside(&flags, "NODE_EXTRA_CA_CERTS=cert.pem node get.mjs").ok(), "hello\nsecure");
    });
}

#[test]
fn git_clones() {
    scenario(&["git"], |world| {
        world.write("../home/.gitconfig", "[user]\nname = Ada\nemail = ada@example.test\n");
        world.write("../origin/README", "cloned");
        world
            .host("git init -q; git add .; git commit -qm first; git update-server-info")
            .dir("../origin")
            .ok();
        let server = Server::files(world.path("../origin"));
        world.inside(&server.at("git.test:80"), "git clone -q http://git.test/.git copy").ok();
        assert_eq!(world.read("copy/README"), "cloned");
    });
}

#[test]
fn pip_installs() {
    scenario(&["python3", "pip3"], |world| {
        world.host("mkdir ../index; cd ../index; make_wheel.sh").ok();
        let server = Server::files(world.path("../index"));
        let install = "pip3 install -q --disable-pip-version-check --target site \
            --index-url http://pypi.test/simple --trusted-host pypi.test greeter; python3 site/greeter.py";
        assert_eq!(world.inside(&server.at("pypi.test:80"), install).ok(), "hello from the wheel");
    });
}

#[test]
fn cargo_builds_with_a_dependency_from_a_registry() {
    if !have(&["cc", "tar", "gzip"]) {
        return;
    }
    // Not a scenario, since another user cannot read this toolchain.
    let world = World::new();
    world.host("mkdir ../index; cd ../index; make_registry.sh").ok();
    let server = Server::files(world.path("../index"));
    world.write(".cargo/config.toml", "registries.own.index = 'sparse+http://crates.test/'");
    let manifest = "package = { name = 'app', edition = '2021' }\n\
        dependencies.greeter = { version = '1', registry = 'own' }";
    world.write("Cargo.toml", manifest);
    world.write("src/main.rs", r#"fn main() { println!("{}", greeter::TEXT) }"#);
    let path = format!("{}:{}", Path::new(env!("CARGO")).parent().unwrap().display(), world.search_path());
    let build = world.inside(&server.at("crates.test:80"), "cargo build -q; target/debug/app");
    assert_eq!(build.env("PATH", path).ok(), "hello from the crate");
}
