//! A real `git push` over SSH, with a key that only the host's ssh-agent holds.

use crate::harness::site::Site;
use crate::harness::{Cmd, Running, World, assert_has, comes_true, free_port, have, scenario};

const NEW_KEY: &str = "ssh-keygen -q -t ed25519 -N '' -f";

/// An agent that holds `../key`, and that key's fingerprint.
fn start_agent(world: &World) -> (Running, String) {
    // `ssh-keygen` works only for a user whom the system knows.
    let maker = World::new();
    let fingerprint = maker.host(&format!("{NEW_KEY} key; ssh-keygen -lf key.pub | cut -d' ' -f2")).ok();
    ["key", "key.pub"].iter().for_each(|name| world.write(&format!("../{name}"), maker.read(name)));
    let mut agent = world.command("ssh-agent").arg("-Da").arg(world.root.join("agent")).start();
    agent.expect("Agent pid");
    with_agent(world, world.host("ssh-add -q - <../key")).ok();
    (agent, fingerprint)
}

fn with_agent(world: &World, command: Cmd) -> Cmd {
    command.env("SSH_AUTH_SOCK", world.root.join("agent"))
}

fn start_server(world: &World, port: u16) -> Running {
    let root = world.root.display();
    world.host(&format!("{NEW_KEY} ../host-key")).ok();
    let settings = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {root}/host-key\nAuthorizedKeysFile {root}/key.pub
        StrictModes no\nPidFile none\nPasswordAuthentication no\n"
    );
    world.write("../sshd_config", settings);
    // As root it wants an empty directory in /run, which it gets in a mount namespace of its own.
    let serve = "exec /usr/sbin/sshd -De -f ../sshd_config";
    let server = match world.is_root() {
        true => {
            world.host(&format!("mount -t tmpfs none /run; mkdir /run/sshd; {serve}")).under("unshare -m")
        }
        false => world.host(serve),
    };
    let server = server.start();
    assert!(comes_true(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()));
    server
}

#[test]
fn a_push_is_signed_by_the_hosts_agent_and_recorded() {
    scenario(&["git", "sshd", "ssh", "ssh-agent"], |world| {
        // The server needs a user whom the system knows.
        let (far, port) = (World::new(), free_port());
        let (_agent, key) = start_agent(world);
        far.write("../key.pub", world.read("../key.pub"));
        let _server = start_server(&far, port);
        let user = far.host("git init -q --bare ../remote; id -un").ok();
        world.host("git init -qb work").ok();
        let flags = format!("--ssh-agent --allow git.test:22 --connect-to git.test:22:127.0.0.1:{port}");
        let push = format!(
            "export GIT_SSH_COMMAND='ssh -o StrictHostKeyChecking=no -o BatchMode=yes'
        git -c user.name=A -c user.email=a@a.test commit -q --allow-empty -m first
        git remote add origin {user}@git.test:{}/remote; git push -qu origin work",
            far.root.display()
        );
        with_agent(world, world.inside(&flags, &push)).ok();
        assert_eq!(world.recorded("ssh_signature", &["key", "user"]), [format!("{key} {user}")]);
        assert_eq!(far.host("git -C ../remote log --format=%s work").ok(), "first");
        assert_eq!(world.host("git rev-parse --abbrev-ref @{upstream}").ok(), "origin/work");
        world.proxenos("init --from-run last").ok();
        assert_has(&world.read("agent.yaml"), "ssh_agent: true");
    });
}

#[test]
fn only_on_request_and_only_to_list_and_sign() {
    scenario(&["ssh-agent"], |world| {
        let (_agent, key) = start_agent(world);
        with_agent(world, world.inside("", "ssh-add -l")).exits(2);
        world.inside("--ssh-agent", "true").fails(125, "credential_missing");
        let script = format!(
            "{NEW_KEY} ~/own; if ssh-add -D || ssh-add ~/own; then exit 9; fi; ssh-add -L >~/key.pub
            echo text | ssh-keygen -q -Y sign -n git -f ~/key.pub >/dev/null; ssh-add -l | cut -d' ' -f2"
        );
        world.policy("sandbox: { ssh_agent: true }");
        assert_eq!(with_agent(world, world.inside("policy.yaml", &script)).ok(), key);
        assert_eq!(world.recorded("ssh_signature", &["key", "namespace"]), [format!("{key} git")]);
        assert_eq!(world.recorded("ssh_request_blocked", &["request"]), ["19", "9", "17"]);
    });
}

#[test]
fn the_agent_answers_on_the_other_backends() {
    if !have(&["ssh-agent"]) {
        return;
    }
    let case: fn(&Site) = |site| {
        let (world, _agent) = (site.world, start_agent(site.world));
        world.glibc_layer("ssh-add");
        world.image("ssh", serde_json::json!({}), &["glibc"]);
        let run = site.run("--ssh-agent --image oci:../images/ssh -- ssh-add -L");
        assert_eq!(with_agent(world, run).ok(), world.read("../key.pub").trim());
    };
    Site::docker(case);
    Site::microvm(case);
}
