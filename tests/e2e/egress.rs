//! The egress gate, against servers on the host's loopback.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;
use std::time::Duration;

use crate::harness::{PATIENCE, Server, assert_has, comes_true, free_port, read_head, scenario};

#[test]
fn a_server_that_speaks_first_is_heard() {
    scenario(&["python3"], |world| {
        let server = Server::greeting("SSH-2.0-test");
        assert_eq!(world.inside(&server.at("git.test:22"), "probe.py tcp git.test 22").ok(), "SSH-2.0-test");
        assert_eq!(world.allowed(), ["git.test 22"]);
    });
}

#[test]
fn only_the_listed_port_of_the_host_answers() {
    scenario(&["python3"], |world| {
        let (listed, other) = (Server::greeting("listed"), Server::greeting("other"));
        let both = format!("probe.py tcp localhost {}; probe.py tcp 127.0.0.1 {}", listed.port, other.port);
        assert_eq!(
            world.inside(&format!("--allow localhost:{}", listed.port), &both).ok(),
            "listed\nECONNREFUSED"
        );
        assert_eq!(world.blocked(), [format!("localhost {} port_not_allowed", other.port)]);
        assert_eq!(other.connections(), 0);
        assert_eq!(world.host(&both).ok(), "listed\nother");
    });
}

#[test]
fn connect_to_grants_nothing() {
    scenario(&["python3"], |world| {
        let (server, probe) = (Server::greeting("hi"), "probe.py tcp db.test 5432");
        assert_eq!(world.inside(&server.route("db.test:5432"), probe).ok(), "unresolved");
        assert_eq!(world.blocked(), ["db.test host_not_allowed"]);
        assert_eq!(server.connections(), 0);
        assert_eq!(world.inside(&server.at("db.test:5432"), probe).ok(), "hi");
    });
}

#[test]
fn a_published_port_is_on_the_hosts_loopback_only() {
    scenario(&["python3"], |world| {
        let port = free_port();
        let run = world.inside(&format!("--publish {port}:3000"), "probe.py serve 3000").start().ready();
        // A listener on every address would answer here too.
        assert_eq!(
            TcpStream::connect(("127.0.0.2", port)).unwrap_err().kind(),
            io::ErrorKind::ConnectionRefused
        );
        assert_eq!(world.host(&format!("probe.py tcp 127.0.0.1 {port}")).ok(), "from inside");
        run.exits(0);
        assert_eq!(world.recorded("network_inbound", &["port"]), ["3000"]);

        let port = free_port();
        let run =
            world.inside(&format!("--publish {port}"), &format!("probe.py serve {port}")).start().ready();
        assert_eq!(world.host(&format!("probe.py tcp 127.0.0.1 {port}")).ok(), "from inside");
        run.exits(0);
    });
}

#[test]
fn a_port_that_is_taken_cannot_be_published() {
    scenario(&[], |world| {
        let taken = Server::hello();
        world.inside(&format!("--publish {}", taken.port), "touch ran").fails(125, "port_unavailable");
        assert!(!world.exists("ran"));
    });
}

#[test]
fn a_request_for_another_host_is_refused_even_on_a_kept_alive_connection() {
    scenario(&["curl"], |world| {
        let server = Server::hello();
        let report = "-so /dev/null -w '%{http_code} %{num_connects};' http://api.test/";
        let fronted = format!("-H 'Host: other.test' {report}");
        let script = format!("curl {fronted}; curl {report} --next {fronted}");
        assert_eq!(world.inside(&server.at("api.test:80"), &script).ok(), "403 1;200 1;403 0;");
        assert_eq!(world.blocked(), ["api.test 80 host_mismatch"; 2]);
        assert_eq!(server.requests().len(), 1);
    });
}

#[test]
fn a_websocket_upgrade_passes_on_port_80() {
    scenario(&["python3"], |world| {
        let server = Server::tcp(|mut stream| {
            assert_has(&read_head(&mut stream)?, "Upgrade: websocket");
            stream
                .write_all(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")?;
            io::copy(&mut &stream, &mut &stream).map(drop)
        });
        assert_eq!(world.inside(&server.at("ws.test:80"), "probe.py upgrade ws.test").ok(), "101 frame");
    });
}

fn reset(stream: TcpStream) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO))?)
}

#[test]
fn a_reset_tunnel_is_an_error_and_not_a_clean_end() {
    scenario(&["python3"], |world| {
        let server = Server::tcp(|mut stream| stream.write_all(b"half").and_then(|()| reset(stream)));
        assert_eq!(world.inside(&server.at("db.test:5432"), "probe.py tcp db.test 5432").ok(), "ECONNRESET");
    });
}

#[test]
fn a_body_that_dies_is_an_error_however_it_is_framed() {
    scenario(&["curl"], |world| {
        for rest in
            ["Content-Length: 9\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", "\r\nhalf"]
        {
            for version in ["1.1", "1.0"].into_iter().filter(|v| *v == "1.1" || !rest.contains("chunked")) {
                let (arrived, cut) = mpsc::channel::<()>();
                let cut = std::sync::Mutex::new(cut);
                let server = Server::tcp(move |mut stream| {
                    read_head(&mut stream)?;
                    stream.write_all(format!("HTTP/{version} 200 OK\r\n{rest}").as_bytes())?;
                    let _ = cut.lock().unwrap().recv();
                    reset(stream)
                });
                let mut run = world
                    .inside(&server.at("api.test:80"), "curl -sN http://api.test || echo ' broken'")
                    .start();
                run.expect("half");
                drop(arrived);
                assert_eq!(run.exits(0).stdout, "half broken\n", "HTTP/{version} {rest:?}");
            }
        }
    });
}

#[test]
fn a_host_that_is_down_is_a_failure_and_not_a_refusal() {
    scenario(&["curl"], |world| {
        let down = Server::tcp(reset);
        let answer = world.inside(&down.at("api.test:80"), "curl -si http://api.test").ok();
        assert_has(&answer, "502");
        assert_has(&answer, "[upstream_unreachable]");
        assert!(world.blocked().is_empty());
    });
}

#[test]
fn a_large_transfer_is_intact_in_both_directions() {
    scenario(&["python3"], |world| {
        let server = Server::tcp(|stream| io::copy(&mut &stream, &mut &stream).map(drop));
        assert_eq!(world.inside(&server.at("echo.test:7"), "probe.py echo echo.test 7 48").ok(), "intact");
    });
}

#[test]
fn each_of_many_connections_at_once_is_recorded() {
    scenario(&["python3"], |world| {
        let server = Server::greeting("hi");
        assert_eq!(world.inside(&server.at("db.test:5432"), "probe.py many db.test 5432 100").ok(), "100");
        assert_eq!((server.connections(), world.allowed().len()), (100, 100));
    });
}

#[test]
fn data_sent_just_before_the_exit_arrives() {
    scenario(&["python3"], |world| {
        let (report, received) = mpsc::channel();
        let server = Server::tcp(move |mut stream| {
            report
                .send(stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind()))
                .map_err(io::Error::other)
        });
        for length in [5, 2_000_000] {
            world
                .inside(
                    &server.at("log.test:514"),
                    &format!("exec probe.py send_and_exit log.test 514 {length}"),
                )
                .ok();
            assert_eq!(received.recv_timeout(PATIENCE).unwrap(), Ok(length));
        }
    });
}

#[test]
fn the_summary_gives_the_flag_that_would_allow_each_refusal() {
    scenario(&["python3"], |world| {
        let server = Server::greeting("hi");
        let flags = format!("{} {}", server.at("db.test:5432"), server.route("db.test:22"));
        let script = "probe.py resolve new.test; probe.py tcp db.test 22";
        let run = world.inside(&flags, script).exits(0);
        assert_eq!(run.stdout, "unresolved\nECONNREFUSED\n");
        let rows: Vec<_> = run
            .stderr
            .lines()
            .filter(|row| row.starts_with(' '))
            .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        assert_eq!(
            rows,
            ["new.test host_not_allowed --allow new.test", "db.test:22 port_not_allowed --allow db.test:22"]
        );
        assert_eq!(world.inside(&format!("{flags} --quiet"), script).exits(0).stderr, "");
        assert_eq!(world.blocked().len(), 2);
        assert_eq!(
            world.inside(&format!("{flags} --allow new.test --allow db.test:22"), script).exits(0).stderr,
            ""
        );
    });
}

#[test]
fn refusals_are_recorded_up_to_a_bound_and_then_counted() {
    scenario(&["python3"], |world| {
        let run = world.inside("", "probe.py flood 1100").exits(0);
        assert_eq!(run.stdout, "1100\n");
        assert!(run.stderr.lines().count() < 15, "{}", run.stderr);
        assert_eq!(world.blocked().len(), 1000);
        assert_eq!(world.recorded("refusals_counted", &["count"]), ["100"]);
    });
}

#[test]
fn terminal_escapes_in_a_name_are_never_printed() {
    scenario(&["python3"], |world| {
        let summary = world.inside("", "probe.py ask '\x1b[2Jwipe' '$(id)' test").exits(0).stderr;
        for text in [&summary, &world.proxenos("audit").ok()] {
            assert_has(text, "wipe");
            assert!(!text.contains('\x1b') && !text.contains("--allow"), "{text:?}");
        }
    });
}

#[test]
fn a_connection_that_the_program_closed_is_let_go_even_if_the_server_keeps_it() {
    scenario(&["bash"], |world| {
        let (accepted, arrivals) = mpsc::channel();
        let server = Server::tcp(move |client| {
            accepted.send(client).unwrap();
            Ok(())
        });
        let script = "echo ready; read go; bash -c ': </dev/tcp/db.test/7000'; read go";
        let mut run = world.inside(&server.at("db.test:7000"), script).start().ready();
        let sockets = |supervisor: u32| {
            let links = std::fs::read_dir(format!("/proc/{supervisor}/fd"))
                .unwrap()
                .flatten()
                .flat_map(|fd| fd.path().read_link());
            links.filter(|link| link.to_string_lossy().starts_with("socket:")).count()
        };
        let idle = sockets(run.id());
        run.send("\n");
        let _kept = arrivals.recv_timeout(PATIENCE).unwrap();
        assert!(comes_true(|| sockets(run.id()) == idle), "the gate still holds the connection");
        run.send("\n");
        run.exits(0);
    });
}
