//! Whatever makes the supervisor resolve a name or dial an address, in a network namespace that
//! plays the internet. `scripts/internet.py` lists its hosts.

use crate::harness::{Cmd, World, assert_lacks, scenario};

const NEEDS: &[&str] = &["curl", "ip", "mount", "python3", "unshare"];
const INTERNET: &str = "unshare -rnm internet.py";
const PROXY: &str = "http://me:hunter2@proxy.test:3128";

fn online(world: &World, flags: &str, script: &str) -> Cmd {
    world.inside(flags, script).under(INTERNET)
}

/// A script that prints the status of a request to each of `hosts`; 000 if there was none.
fn statuses(hosts: &str) -> String {
    format!("for host in {hosts}; do curl -so /dev/null -w '%{{http_code}} ' http://$host/ || true; done")
}

/// What reached the internet's servers during the last command.
fn arrived(world: &World) -> Vec<String> {
    world.read("../outside.log").lines().map(Into::into).collect()
}

#[test]
fn an_unlisted_host_cannot_be_had_by_name_address_udp_or_dns() {
    scenario(NEEDS, |world| {
        let script = "probe.py tcp other.test 7000; probe.py tcp 11.0.0.2 7000; probe.py tcp fd00::1 7000
            probe.py udp 11.0.0.1 7000; probe.py resolve secret.public.test";
        assert_eq!(
            world.host(script).under(INTERNET).ok(),
            "greeting\ngreeting\ngreeting\ndatagram\nunresolved"
        );
        assert_eq!(arrived(world).last().unwrap(), "dns");

        let inside = online(world, "--allow public.test:7000", script).ok();
        assert_eq!(inside, "unresolved\nECONNREFUSED\nENETUNREACH\nECONNREFUSED\nunresolved");
        assert_eq!(arrived(world), [""; 0]);
        let expected = [
            "11.0.0.1 7000 udp_not_allowed",
            "11.0.0.2 7000 host_not_allowed",
            "other.test host_not_allowed",
            "secret.public.test host_not_allowed",
        ];
        assert_eq!(world.blocked(), expected);
    });
}

#[test]
fn an_allowed_name_allows_neither_its_address_nor_its_other_ports_nor_udp() {
    scenario(NEEDS, |world| {
        let script = format!(
            "probe.py tcp public.test 7000; probe.py udp public.test 7000; {}",
            statuses("11.0.0.1 public.test")
        );
        assert_eq!(online(world, "--allow public.test", &script).ok(), "ECONNREFUSED\nECONNREFUSED\n000 200");
        assert_eq!(arrived(world), ["tcp 11.0.0.1 80"]);
        let expected = [
            "11.0.0.1 80 host_not_allowed",
            "public.test 7000 port_not_allowed",
            "public.test 7000 udp_not_allowed",
        ];
        assert_eq!(world.blocked(), expected);
    });
}

#[test]
fn a_subdomain_rule_covers_the_names_below_it_and_no_lookalike() {
    scenario(NEEDS, |world| {
        let script = statuses("public.test a.public.test a.b.public.test notpublic.test 11.0.0.2");
        for rule in ["*.public.test", ".public.test"] {
            assert_eq!(online(world, &format!("--allow {rule}"), &script).ok(), "200 200 200 000 000");
            assert_eq!(world.blocked(), ["11.0.0.2 80 host_not_allowed", "notpublic.test host_not_allowed"]);
            assert_eq!(arrived(world), ["tcp 11.0.0.1 80"; 3]);
        }
    });
}

#[test]
fn a_name_that_leads_inward_is_refused_unless_it_is_allowed_as_internal() {
    scenario(NEEDS, |world| {
        let script = statuses("wiki.test loop.test");
        let run = online(world, "--allow wiki.test --allow loop.test", &script).exits(0);
        assert_eq!(run.stdout, "403 403 ");
        assert!(run.stderr.contains("--allow-internal wiki.test"), "{run:?}");
        assert_eq!(world.blocked(), ["loop.test 80 internal_address", "wiki.test 80 internal_address"]);
        assert_eq!(arrived(world), [""; 0]);
        assert_eq!(online(world, "--allow-internal wiki.test --allow loop.test", &script).ok(), "200 403");
    });
}

#[test]
fn listed_addresses_are_reached_even_if_internal() {
    scenario(NEEDS, |world| {
        let script = "probe.py tcp 10.0.0.1 7000; probe.py tcp fd00::1 7000";
        assert_eq!(
            online(world, "--allow 10.0.0.1:7000 --allow [fd00::1]:7000", script).ok(),
            "greeting\ngreeting"
        );
        assert_eq!(arrived(world), ["tcp 10.0.0.1 7000", "tcp fd00::1 7000"]);
        assert_eq!(world.allowed().len(), 2);
    });
}

#[test]
fn open_egress_reaches_public_web_ports_only_and_is_recorded() {
    scenario(NEEDS, |world| {
        world.policy("sandbox: { network: { egress: open } }");
        let script = format!(
            "probe.py tcp other.test 7000; {}",
            statuses("other.test 11.0.0.1 wiki.test 10.0.0.1 localhost")
        );
        assert_eq!(online(world, "policy.yaml", &script).ok(), "ECONNREFUSED\n200 200 403 000 000");
        assert_eq!(arrived(world), ["tcp 11.0.0.2 80", "tcp 11.0.0.1 80"]);
        assert_eq!(world.allowed(), ["other.test 80", "11.0.0.1 80"]);
        let expected = [
            "10.0.0.1 80 internal_address",
            "localhost 80 internal_address",
            "other.test 7000 port_not_allowed",
            "wiki.test 80 internal_address",
        ];
        assert_eq!(world.blocked(), expected);
    });
}

#[test]
fn no_egress_reaches_nothing_and_no_flag_changes_that() {
    scenario(NEEDS, |world| {
        world.policy("sandbox: { network: { egress: none } }");
        assert_eq!(online(world, "policy.yaml", &statuses("public.test 11.0.0.1")).ok(), "000 000");
        assert_eq!(world.blocked(), ["11.0.0.1 80 egress_none", "public.test egress_none"]);
        assert_eq!(arrived(world), [""; 0]);
        online(world, "policy.yaml --allow public.test", "true").fails(125, "egress_none");
    });
}

#[test]
fn a_constle_file_never_gets_open_egress_or_an_internal_address() {
    scenario(NEEDS, |world| {
        let file = "apiVersion: constle.dev/v1alpha1\nkind: AgentManifest\nidentity: { name: old }\n\
            sandbox: { network: { egress: open, allowed_hosts: [public.test, 10.0.0.1] } }\n";
        world.write("old.yaml", file);
        assert_eq!(
            online(world, "old.yaml", &statuses("public.test other.test 10.0.0.1")).ok(),
            "200 000 000"
        );
        assert_eq!(world.blocked(), ["10.0.0.1 80 internal_address", "other.test host_not_allowed"]);
    });
}

#[test]
fn the_hosts_proxy_is_used_with_its_password_except_for_no_proxy() {
    scenario(NEEDS, |world| {
        let script = "probe.py tcp public.test 7000; probe.py tcp direct.test 7000; curl -s public.test/page; env >env";
        let run =
            online(world, "--allow public.test --allow public.test:7000 --allow direct.test:7000", script);
        assert_eq!(
            run.env("HTTPS_PROXY", PROXY).env("NO_PROXY", "direct.test").ok(),
            "tunnelled\ngreeting\nhello"
        );
        let expected = [
            "CONNECT public.test:7000 HTTP/1.1",
            "tcp 11.0.0.1 7000",
            "CONNECT public.test:80 HTTP/1.1",
            "GET http://public.test/page HTTP/1.1",
        ];
        assert_eq!(arrived(world), expected);
        assert_lacks(&world.read("env"), "PROXY");
        assert_lacks(&world.proxenos("audit export").ok(), "hunter2");
    });
}

#[test]
fn a_proxy_that_refuses_is_not_bypassed() {
    scenario(NEEDS, |world| {
        let run = online(world, "--allow public.test:7000", "probe.py tcp public.test 7000");
        let run = run.env("HTTPS_PROXY", PROXY.replace("hunter2", "mistyped")).exits(0);
        assert_eq!(run.stdout, "ECONNRESET\n");
        assert_lacks(&run.stderr, "mistyped");
        assert_eq!(arrived(world), ["CONNECT public.test:7000 HTTP/1.1"]);
        assert_eq!(world.recorded("network_failed", &["reason"]), ["proxy_failed"]);
    });
}
