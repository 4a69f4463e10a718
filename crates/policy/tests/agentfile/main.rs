//! The crate as its callers see it: text in, a policy or problems out.

mod a2a;
mod constle;
mod devices;
mod docs;
mod fields;
mod flags;
mod inspection;
mod network;
mod skills;
mod syntax;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use proptest::test_runner::{Config, RngSeed};
use proxenos_policy::{Origin, Policy, Problems};
use proxenos_proto::Reason;

const KEY: &str = "did:key:z6MkhaXgBZDvotDkL5257faiztiGiC2QtKLGpbnnEGta2doK";

fn parse(bytes: impl AsRef<[u8]>) -> Result<Policy, Problems> {
    let origin = Origin { name: "agent.yaml".into(), dir: "/project".into(), home: "/home/ada".into() };
    proxenos_policy::parse(bytes.as_ref(), &origin)
}

/// A file in our dialect, with `body` from line 2.
fn ours(body: &str) -> String {
    format!("apiVersion: proxenos/v1\n{body}\n")
}

/// A file in Constle's dialect, with `body` from line 4.
fn theirs(body: &str) -> String {
    format!("apiVersion: constle.dev/v1alpha1\nkind: AgentManifest\nidentity: {{ name: a }}\n{body}\n")
}

#[track_caller]
fn valid(file: impl AsRef<[u8]>) -> Policy {
    parse(file).unwrap_or_else(|problems| panic!("{}", problems.render()))
}

/// Asserts that the file has one problem, on `line`, whose message or hint holds `cause`.
#[track_caller]
fn assert_problem(file: impl AsRef<[u8]>, line: usize, cause: &str) {
    let problems = parse(file).expect_err(cause);
    let [problem] = problems.iter().collect::<Vec<_>>()[..] else { panic!("{}", problems.render()) };
    let said = format!("{} {}", problem.message, problem.hint);
    assert!(problem.line == line && said.contains(cause), "{line}, {cause}:\n{}", problems.render());
}

#[track_caller]
fn value<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().expect(text)
}

/// Whether `target` may be internal, or why it is refused.
fn internal(policy: &Policy, target: &str) -> Result<bool, Reason> {
    policy.sandbox.network.route(&value(target)).map(|route| route.internal)
}

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn seeded() -> Config {
    Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
