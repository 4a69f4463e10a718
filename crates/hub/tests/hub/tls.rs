//! TLS to PostgreSQL, in each of libpq's modes.

use std::net::TcpListener;

use proxenos_hub::{Operator, Settings};

use crate::postgres::Postgres;
use crate::rig::{Rig, Served};

const CERTIFY: &str = "
    new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    for name in ours other; do $new -subj /CN=$name -keyout $name.key -out $name.pem; done
    $new -CA ours.pem -CAkey ours.key -subj /CN=db -keyout data/server.key -out data/server.crt \\
        -addext subjectAltName=DNS:db.test -addext basicConstraints=CA:FALSE";

#[tokio::test]
async fn each_mode_checks_as_much_as_it_says() {
    let Some(postgres) = Postgres::start() else { return };
    postgres.shell(CERTIFY);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let location = |host: &str, query: &str| {
        let query = query.replace("&ca=", &format!("&sslrootcert={}", postgres.path("").display()));
        let login = format!("hub:{}", Postgres::PASSWORD);
        format!("postgres://{login}@{host}:{port}/postgres?hostaddr=127.0.0.1&sslmode={query}")
            .parse()
            .unwrap()
    };
    let check = async |host, query, complaint: Option<&str>| {
        let message = Operator::open_or_create(&location(host, query)).await.err().map(|error| error.message);
        match (&message, complaint) {
            (None, None) => {}
            (Some(message), Some(part))
                if message.contains(part) && !message.contains(Postgres::PASSWORD) => {}
            _ => panic!("{host} with {query}: {message:?}"),
        }
    };

    postgres.restart_with(&format!("-h 127.0.0.1 -p {port}"));
    check("db.test", "disable", None).await;
    check("db.test", "prefer", None).await;
    for query in ["require", "verify-ca&ca=ours.pem", "verify-full&ca=ours.pem"] {
        check("db.test", query, Some("does not support TLS")).await;
    }

    // From here on, whatever gets in is encrypted.
    postgres.shell("echo hostssl all all 127.0.0.1/32 scram-sha-256 > data/pg_hba.conf");
    postgres.restart_with(&format!("-h 127.0.0.1 -p {port} -c ssl=on"));
    for (host, query, complaint) in [
        ("db.test", "disable", Some("no encryption")),
        ("wrong.test", "prefer", None),
        ("wrong.test", "require", None),
        ("db.test", "require&ca=other.pem", Some("UnknownIssuer")),
        ("wrong.test", "verify-ca&ca=ours.pem", None),
        ("db.test", "verify-ca&ca=other.pem", Some("UnknownIssuer")),
        ("db.test", "verify-full&ca=ours.pem", None),
        ("wrong.test", "verify-full&ca=ours.pem", Some("not valid for name")),
        ("db.test", "verify-full&ca=other.pem", Some("UnknownIssuer")),
        ("db.test", "verify-full&sslrootcert=system", Some("UnknownIssuer")),
        ("db.test", "verify-full&ca=missing.pem", Some("missing.pem")),
        ("db.test", "verify-full&ca=ours.key", Some("no certificate")),
        ("db.test", "require&password=wrong", Some("authentication failed")),
    ] {
        check(host, query, complaint).await;
    }

    let (rig, database) = (Rig::new(None), location("db.test", "verify-full&ca=ours.pem"));
    let hub = Served::start(Settings { database, ..rig.settings() }).await.unwrap();
    let [alice] = hub.members().await;
    alice.send(&alice, 1, None).await.unwrap();
    assert_eq!(alice.drain().await, [1]);
}
