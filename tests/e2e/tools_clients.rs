//! The tool gate between other people's programs: the official SDK, servers and conformance suite.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::Value;

use crate::harness::{Cmd, Running, World, require};
use crate::tools::{agent, all_runs, events, serve};

const FIXTURE_TOOLS: &str =
    "tools: ['slow*', 'test_t*', test_sampling, test_elicitation, test_custom_headers]";
const EVERYTHING_TOOLS: &str = "tools: [echo, 'trigger-*', 'simulate-*']";
/// How the client is told to pick a revision, and what it then agrees on with a server of both.
pub const MODES: [(&str, &str); 2] = [("legacy", "2025-11-25"), ("auto", "2026-07-28")];

/// An interpreter, and the directories that it needs.
pub struct Runtime {
    pub program: String,
    directories: [String; 2],
}

fn named_by(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    require(path.is_some(), variable);
    path
}

impl Runtime {
    pub fn python() -> Option<Runtime> {
        let environment = named_by("PROXENOS_TEST_PYTHON_ENV")?;
        Some(Runtime::new(environment.join("bin/python"), environment))
    }

    fn node() -> Option<Runtime> {
        Some(Runtime::new(named_by("PROXENOS_TEST_NODE22")?, named_by("PROXENOS_TEST_NODE_MODULES")?))
    }

    fn new(program: PathBuf, packages: PathBuf) -> Runtime {
        let installation = program.canonicalize().unwrap().ancestors().nth(2).unwrap().to_owned();
        let directories = [packages, installation].map(|path| path.display().to_string());
        Runtime { program: program.display().to_string(), directories }
    }

    /// The entry point of one of the protocol's npm packages.
    fn package(&self, name: &str) -> String {
        format!("{}/@modelcontextprotocol/{name}/dist/index.js", self.directories[0])
    }

    pub fn as_agent(&self, world: &World, words: &str) -> Cmd {
        let [packages, installation] = &self.directories;
        world.proxenos(&format!("run policy.yaml --read {packages} --read {installation} -- {words}"))
    }

    /// Declares the stdio server `s`.
    fn as_server(&self, world: &World, arguments: &str, writable: &str, fields: &str) {
        let sandbox = format!("{{ filesystem: {{ read: {:?}, write: [{writable}] }} }}", self.directories);
        let command = format!("[{}, {arguments}]", self.program);
        world.policy(&format!(
            "mcp: {{ servers: [{{ id: s, command: {command}, sandbox: {sandbox}, {fields} }}] }}"
        ));
    }
}

fn script(world: &World, name: &str) -> String {
    world.root.join("bin").join(name).display().to_string()
}

/// Plays a part of `mcp_client.py`, and returns the revision that it spoke.
fn client(world: &World, python: &Runtime, words: &str) -> String {
    python.as_agent(world, &format!("{} {} {words}", python.program, script(world, "mcp_client.py"))).ok()
}

fn http_fixture(world: &World, python: &Runtime, fields: &str) -> (Running, String) {
    let (server, url) =
        serve(world.command(&python.program).arg(script(world, "mcp_fixture.py")).arg("http"));
    world.policy(&format!("mcp: {{ servers: [{{ id: s, url: '{url}', {fields} }}] }}"));
    (server, url)
}

fn stdio_fixture(world: &World, python: &Runtime, fields: &str) {
    python.as_server(world, &format!("{}, stdio", script(world, "mcp_fixture.py")), "", fields);
}

#[test]
fn the_official_client_works_with_an_http_server_under_both_revisions() {
    let Some(python) = Runtime::python() else { return };
    for (mode, revision) in MODES {
        let world = World::new();
        let _server = http_fixture(&world, &python, FIXTURE_TOOLS);
        assert_eq!(client(&world, &python, &format!("fixture {mode}")), revision);
        assert_eq!(events(&world, "mcp_", "tool"), ["mcp_tool_blocked test_image_content"]);
    }
}

#[test]
fn the_official_client_works_with_a_stdio_server_under_both_revisions() {
    let Some(python) = Runtime::python() else { return };
    for (mode, revision) in MODES {
        let world = World::new();
        stdio_fixture(&world, &python, FIXTURE_TOOLS);
        assert_eq!(client(&world, &python, &format!("fixture {mode}")), revision);
        assert_eq!(events(&world, "mcp_", "tool"), ["mcp_tool_blocked test_image_content"]);
    }
}

#[test]
fn the_everything_server_works_once_discovery_has_fallen_back_to_a_handshake() {
    let Some((python, node)) = Runtime::python().zip(Runtime::node()) else { return };
    let world = World::new();
    node.as_server(&world, &format!("{}, stdio", node.package("server-everything")), "", EVERYTHING_TOOLS);
    assert_eq!(client(&world, &python, "everything auto"), "2025-11-25");
    // The agent, the process that was asked `server/discover`, and the session's.
    assert_eq!(all_runs(&world).len(), 3);
    agent(&world, "run_a_task").ok();
}

#[test]
fn the_filesystem_server_works_on_files_that_the_agent_cannot_see() {
    let Some((python, node)) = Runtime::python().zip(Runtime::node()) else { return };
    let world = World::new();
    world.write("../data/note", "kept apart");
    let data = world.root.join("data").display().to_string();
    let arguments = format!("{}, {data}", node.package("server-filesystem"));
    node.as_server(&world, &arguments, &data, "tools: ['read_*', write_file]");
    client(&world, &python, &format!("filesystem legacy {data}"));
    assert_eq!(world.read("../data/note2"), "é".repeat(500_000));
    assert!(world.exists("../data/note") && !world.exists("../data/note3"));
}

/// `SCENARIO CHECK STATUS` for each check of the suite, run directly at `url` or else through the gate.
fn conformance(world: &World, node: &Runtime, revision: &str, url: Option<&str>) -> BTreeSet<String> {
    let (suite, url_word) = (node.package("conformance"), url.unwrap_or("$PROXENOS_MCP_S_URL"));
    // It exits with 1 if any check fails, and the fixture does not implement them all.
    let script = format!(
        "rm -rf out; {} {suite} server --url {url_word} --requirements {revision} -o out || [ $? = 1 ]",
        node.program
    );
    if url.is_some() { world.host(&script) } else { node.as_agent(world, "sh -ec").arg(script) }.ok();
    let mut results = BTreeSet::new();
    for directory in world.path("out").read_dir().unwrap().map(Result::unwrap) {
        let name = directory.file_name().into_string().unwrap();
        let scenario = &name[..name.len() - "-2000-01-01T00-00-00-000Z".len()];
        let checks: Vec<Value> =
            serde_json::from_str(&world.read(&format!("out/{name}/checks.json"))).unwrap();
        let judged = checks.iter().filter(|check| check["status"] != "INFO");
        results.extend(judged.map(|check| format!("{scenario} {} {}", check["name"], check["status"])));
    }
    results
}

#[track_caller]
fn assert_same(direct: &BTreeSet<String>, gated: &BTreeSet<String>, least_passed: usize) {
    let (lost, gained): (Vec<_>, Vec<_>) =
        (direct.difference(gated).collect(), gated.difference(direct).collect());
    assert!(
        lost.is_empty() && gained.is_empty(),
        "only directly: {lost:#?}\nonly through the gate: {gained:#?}"
    );
    let passed = gated.iter().filter(|check| check.contains("SUCCESS")).count();
    assert!(passed >= least_passed, "only {passed} of {} checks pass: {gated:#?}", gated.len());
}

#[test]
fn the_conformance_suite_of_2025_gives_the_same_results_through_the_gate() {
    let Some((python, node)) = Runtime::python().zip(Runtime::node()) else { return };
    let world = World::new();
    let (_server, url) = http_fixture(&world, &python, "tools: ['*']");
    let direct = conformance(&world, &node, "2025-11-25", Some(&url));
    assert_same(&direct, &conformance(&world, &node, "2025-11-25", None), 60);
}

#[test]
fn the_conformance_suite_of_2026_gives_the_same_results_through_the_gate() {
    let Some((python, node)) = Runtime::python().zip(Runtime::node()) else { return };
    let world = World::new();
    let (_server, url) = http_fixture(&world, &python, "tools: ['*']");
    let direct = conformance(&world, &node, "2026-07-28", Some(&url));
    assert_same(&direct, &conformance(&world, &node, "2026-07-28", None), 155);
    stdio_fixture(&world, &python, "tools: ['*']");
    assert_same(&direct, &conformance(&world, &node, "2026-07-28", None), 155);
}
