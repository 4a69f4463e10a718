//! A real HTTPS server on loopback, whose authority only the host's side trusts.

use serde_json::Value;

use super::{Cmd, Running, World};

/// It answers as `api.test`, `other.test`, `open.test` and `localhost`. See `https_server.mjs`.
pub struct Https<'a> {
    pub port: String,
    pub plain_port: String,
    world: &'a World,
    _process: Running,
}

impl<'a> Https<'a> {
    pub const TOOLS: [&'static str; 3] = ["node", "openssl", "curl"];
    /// The value of `TOKEN` on the host.
    pub const TOKEN: &'static str = "ghp_0nlyTheHostKnowsThis1";

    pub fn start(world: &'a World) -> Https<'a> {
        let certify = "mkdir ../https; cd ../https
            make='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
            $make -keyout ca.key -out ca.pem -subj /CN=Public -addext keyUsage=keyCertSign
            $make -keyout key.pem -out cert.pem -subj /CN=Server -CA ca.pem -CAkey ca.key \
                -addext basicConstraints=CA:FALSE \
                -addext subjectAltName=DNS:api.test,DNS:other.test,DNS:open.test,DNS:localhost,IP:127.0.0.1";
        world.host(certify).ok();
        let server = world.command("node").arg("../bin/https_server.mjs").dir("../https");
        let mut process = server.env("TOKEN", Https::TOKEN).start();
        Https { port: process.expect(" "), plain_port: process.expect("\n"), world, _process: process }
    }

    /// The flags that allow these hosts, and lead them here.
    pub fn at(&self, hosts: &str) -> String {
        let flags = |host| format!("--allow {host} --connect-to {host}:443:127.0.0.1:{} ", self.port);
        hosts.split(' ').map(flags).collect()
    }

    /// Gives `command` the token, and has it trust this server as it would a public one.
    pub fn equip(&self, command: Cmd) -> Cmd {
        command.env("TOKEN", Https::TOKEN).env("SSL_CERT_FILE", self.world.path("../https/ca.pem"))
    }

    /// A script in a sandbox that may reach `api.test`, which gets the token.
    pub fn inside(&self, flags: &str, script: &str) -> Cmd {
        self.equip(
            self.world
                .inside(&format!("{flags} {} --credential TOKEN@api.test", self.at("api.test")), script),
        )
    }

    /// The `method`, `url`, `version` and `headers` of each request so far.
    pub fn requests(&self) -> Vec<Value> {
        self.world.read("../https/requests").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
