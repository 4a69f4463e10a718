//! A first run, offline: `cargo run --example hello`.
//!
//! This one file plays three parts: a web server that stands in for `api.example.com`, the user who
//! types the commands, and, started again inside the sandbox, an agent that tries more than it may.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

fn main() -> Result<(), Box<dyn Error>> {
    if env::args().any(|argument| argument == "agent") {
        agent();
        return Ok(());
    }
    let port = serve()?;

    // A made-up user, with a key in their home and the agent in their project.
    let home = tempfile::tempdir()?;
    let project = home.path().join("project");
    fs::create_dir(&project)?;
    fs::write(home.path().join("secret.key"), "hunter2")?;
    fs::copy(env::current_exe()?, project.join("hello"))?;
    let proxenos = build_proxenos()?;

    let run = format!(
        "run --allow api.example.com --connect-to api.example.com:80:127.0.0.1:{port} -- ./hello agent"
    );
    for arguments in [&run, "audit", "audit verify"] {
        println!("\n$ proxenos {arguments}");
        let mut command = Command::new(&proxenos);
        command.args(arguments.split(' ')).current_dir(&project);
        command
            .env("HOME", home.path())
            .env("PROXENOS_HOME", home.path().join("state"))
            .env_remove("PROXENOS_AS");
        if !command.status()?.success() {
            return Err(format!("`proxenos {arguments}` failed").into());
        }
    }
    Ok(())
}

/// An ordinary program. It knows nothing of Proxenos, and uses no proxy.
fn agent() {
    let key = Path::new(&env::var_os("HOME").unwrap_or_default()).join("secret.key");
    let attempts = [
        ("GET api.example.com", get("api.example.com")),
        ("GET evil.example.net", get("evil.example.net")),
        ("read ~/secret.key", fs::read_to_string(key)),
    ];
    for (attempt, outcome) in attempts {
        match outcome {
            Ok(text) => println!("{attempt:<22}allowed: {text}"),
            Err(error) => println!("{attempt:<22}refused: {error}"),
        }
    }
}

fn get(host: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect((host, 80))?;
    write!(stream, "GET / HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n")?;
    Ok(io::read_to_string(stream)?.lines().last().unwrap_or_default().into())
}

fn serve() -> io::Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .for_each(drop);
            let _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 18\r\n\r\nHello from the API");
        }
    });
    Ok(port)
}

/// Cargo builds an example's libraries, but not the package's binary.
fn build_proxenos() -> Result<std::path::PathBuf, Box<dyn Error>> {
    let examples = env::current_exe()?.with_file_name("");
    let mut build = Command::new(env!("CARGO"));
    // What `cargo run` has set would make some dependencies build again.
    let is_of_package = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_of_package)) {
        build.env_remove(name);
    }
    build
        .args(["build", "--quiet", "--bins", "--examples"])
        .args((!cfg!(debug_assertions)).then_some("--release"));
    if !build.current_dir(env!("CARGO_MANIFEST_DIR")).status()?.success() {
        return Err("cannot build proxenos".into());
    }
    Ok(examples.with_file_name("proxenos"))
}
