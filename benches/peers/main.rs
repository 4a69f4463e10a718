//! Measures the release binary beside its peers, in one run and on loopback alone.
//!
//! `cargo bench` runs everything; `cargo bench -- NAME` runs the groups whose name contains NAME.

mod a2a;
mod audit;
mod console;
#[path = "../../tests/e2e/harness/dockerd.rs"]
mod dockerd;
mod hub;
mod images;
mod inspection;
mod journal;
mod load;
mod models;
mod network;
mod provider;
mod report;
mod review;
mod rig;
mod startup;
mod tasks;
mod tunnel;
mod wrk;

use std::process::{Command, ExitCode};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Group = (&'static str, fn() -> Result);

const GROUPS: &[Group] = &[
    ("startup", startup::measure),
    ("review", review::measure),
    ("images", images::measure),
    ("tunnel", tunnel::measure),
    ("inspection", inspection::measure),
    ("models", models::measure),
    ("tasks", tasks::measure),
    ("stored", tasks::measure_stored),
    ("a2a", a2a::measure),
    ("audit", audit::measure),
    ("console", console::measure),
    ("hub", || hub::measure(serve_hub)),
];

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.split_first() {
        Some((role, rest)) if role == load::ROLE => return load::act(rest).map(|()| ExitCode::SUCCESS),
        // `cargo test --all-targets` starts benchmarks too, but without this flag.
        _ if !arguments.iter().any(|argument| argument == "--bench") => return Ok(ExitCode::SUCCESS),
        _ => {}
    }
    let filters: Vec<_> = arguments.iter().filter(|argument| !argument.starts_with('-')).collect();
    let mut code = ExitCode::SUCCESS;
    for (name, measure) in GROUPS {
        if filters.is_empty() || filters.iter().any(|filter| name.contains(*filter)) {
            println!("\n{name}");
            if let Err(error) = measure() {
                println!("  not measured: {error}");
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

fn serve_hub() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_proxenos"));
    command.args("hub serve --open --json --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0".split(' '));
    command
}
