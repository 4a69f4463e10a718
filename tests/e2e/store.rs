//! When the journal cannot be written, nothing goes out.

use proxenos_store::rusqlite::Connection;

use crate::harness::{Server, World, assert_has, have, scenario};

const NEEDS: &[&str] = &["curl", "mount", "unshare"];
/// Gives the store a small disk of its own, in a mount namespace.
const SMALL_DISK: &str =
    "mkdir ../state; mount -t tmpfs -o size=4m,mode=700 none ../state; proxenos run -- true";

#[test]
fn with_the_store_unwritable_nothing_starts() {
    scenario(NEEDS, |world| {
        let server = Server::hello();
        let request = format!("proxenos run {} -- curl -s api.test", server.at("api.test:80"));
        assert_eq!(world.host(&request).ok(), "hello");
        let read_only = world.host(&format!("mount --bind -o ro ../state ../state; {request}"));
        read_only.under("unshare -rm").fails(125, "store_unavailable");
        assert_eq!((server.connections(), world.verify()), (1, 4));
    });
}

#[test]
fn with_the_disk_full_nothing_starts() {
    scenario(NEEDS, |world| {
        let server = Server::hello();
        let request = format!("proxenos run {} -- curl -s api.test", server.at("api.test:80"));
        let script = format!(
            "{SMALL_DISK}; cat /dev/zero >../state/filler || :; while {request}; do :; done
            rm ../state/filler; proxenos audit verify; proxenos audit >records"
        );
        let run = world.host(&script).under("unshare -rm").exits(0);
        assert_has(&run.stderr, "[store_unavailable]");
        assert_eq!(world.read("records").matches("network_allowed").count(), server.connections());
        assert_eq!(server.connections(), 0);
    });
}

#[test]
fn once_the_disk_fills_no_connection_goes_out_unrecorded() {
    scenario(NEEDS, |world| {
        let server = Server::hello();
        // Room that the store has already taken may last for some more records.
        world.write(
            "agent.sh",
            "curl -s api.test; read go; while curl -fs api.test; do :; done; curl -s api.test",
        );
        let script = format!(
            "{SMALL_DISK}; proxenos run {} -- sh agent.sh || echo exit $?
            rm ../state/filler; proxenos audit verify; proxenos audit >records",
            server.at("api.test:80")
        );
        let mut run = world.host(&script).under("unshare -rm").start();
        run.expect("hello");
        let filler = format!("/proc/{}/root{}/state/filler", run.id(), world.root.display());
        assert_has(&world.host(&format!("cat /dev/zero >{filler}")).exits(1).stderr, "No space left");
        run.send("\n");
        run.expect("[store_unavailable]");
        run.expect("exit 1\n");
        run.exits(0);
        assert_eq!(world.read("records").matches("network_allowed").count(), server.connections());
    });
}

#[test]
fn once_the_store_refuses_writes_no_tunnel_opens_until_it_takes_them_again() {
    if !have(&["python3"]) {
        return;
    }
    let (world, server) = (World::new(), Server::greeting("hi"));
    let script = "echo ready; while read go; do probe.py tcp db.test 5432; done";
    let mut run = world.inside(&server.at("db.test:5432"), script).start().ready();
    let store = Connection::open(world.path("../state/store.db")).unwrap();
    store
        .execute_batch("CREATE TRIGGER jam BEFORE INSERT ON records BEGIN SELECT raise(ABORT, 'jammed'); END")
        .unwrap();
    run.send("\n");
    run.expect("ECONNRESET");
    assert_eq!(server.connections(), 0);

    store.execute_batch("DROP TRIGGER jam").unwrap();
    run.send("\n");
    run.expect("hi");
    assert_has(&run.exits(0).stderr, "store_unavailable");
    assert_eq!(world.allowed(), ["db.test 5432"]);
    assert_eq!(world.recorded("refusals_counted", &["count"]), ["1"]);
    assert_eq!(world.verify(), 5);
}
