//! A real `git push` over SSH, with a key that only the host's ssh-agent holds.

use crate::git::with_repository;
use crate::harness::site::Site;
use crate::harness::{Running, World, assert_has, comes_true, free_port, have};

const SSH: &str = "export GIT_SSH_COMMAND='ssh -o StrictHostKeyChecking=no -o BatchMode=yes'";

fn start_agent(world: &World) -> Running {
    world.host("ssh-keygen -q -t ed25519 -N '' -f ../key").ok();
    let mut agent = world.command("ssh-agent").arg("-Da").arg(world.root.join("agent")).start();
    agent.expect("Agent pid");
    world.host("SSH_AUTH_SOCK=../agent ssh-add -q ../key").ok();
    agent
}

#[test]
fn a_push_is_signed_by_the_hosts_agent_and_recorded() {
    if !have(&["sshd", "ssh", "ssh-agent"]) {
        return;
    }
    with_repository(|world| {
        // The server serves only the account that runs it, which must be one that the system knows.
        let user = world.host("id -un 2>/dev/null || true").ok();
        let (_agent, root) = (start_agent(world), world.root.display());
        let inside = |flags: &str, script: &str| {
            world.inside(flags, script).env("SSH_AUTH_SOCK", world.root.join("agent"))
        };
        let listed = world.host("ssh-keygen -lf ../key.pub | cut -d' ' -f2").ok();

        inside("", "ssh-add -l").exits(2);
        world.inside("--ssh-agent", "true").fails(125, "credential_missing");
        let script =
            "ssh-keygen -q -t ed25519 -N '' -f ~/own; if ssh-add -D || ssh-add ~/own; then exit 9; fi
            ssh-add -L >~/key.pub; ssh-keygen -q -Y sign -n git -f ~/key.pub <file >/dev/null; ssh-add -l";
        world.policy("sandbox: { ssh_agent: true }");
        assert_has(&inside("policy.yaml", script).ok(), &listed);
        assert_eq!(world.recorded("ssh_signature", &["key", "namespace"]), [format!("{listed} git")]);
        assert_has(
            &world.recorded("ssh_request_blocked", &["request", "reason"])[0],
            "19 ssh_request_refused",
        );
        if user.parse::<u32>().is_ok() {
            return;
        }

        let port = free_port();
        world.host("ssh-keygen -q -t ed25519 -N '' -f ../host-key; git init -q --bare ../remote").ok();
        let settings = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {root}/host-key\nAuthorizedKeysFile {root}/key.pub
            StrictModes no\nPidFile none\nPasswordAuthentication no\n"
        );
        world.write("../sshd_config", settings);
        // As root it wants an empty directory in /run, which it gets in a mount namespace of its own.
        let server = "exec /usr/sbin/sshd -De -f ../sshd_config";
        let _server = match world.is_root() {
            true => world
                .host(&format!("mount -t tmpfs none /run; mkdir /run/sshd; {server}"))
                .under("unshare -m"),
            false => world.host(server),
        }
        .start();
        assert!(comes_true(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()));

        let flags = format!("--ssh-agent --allow git.test:22 --connect-to git.test:22:127.0.0.1:{port}");
        let push = format!(
            "{SSH}; git branch -m work; git remote add origin {user}@git.test:{root}/remote; git push -qu origin work"
        );
        inside(&flags, &push).ok();
        assert_eq!(world.recorded("ssh_signature", &["key", "user"]), [format!("{listed} {user}")]);
        let pushed = "git -C ../remote log --format=%s work; git rev-parse --abbrev-ref @{upstream}";
        assert_eq!(world.host(pushed).ok(), "first\norigin/work");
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
        assert_eq!(run.env("SSH_AUTH_SOCK", world.root.join("agent")).ok(), world.read("../key.pub").trim());
    };
    Site::docker(case);
    Site::microvm(case);
}
