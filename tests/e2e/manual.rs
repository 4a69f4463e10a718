//! The manual says what the code does.

use std::fs;
use std::path::Path;

use proxenos_proto::Reason;

use crate::harness::World;

fn manual() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/docs"))
}

#[test]
fn the_page_of_reasons_is_the_table_of_reasons() {
    let rows = Reason::ALL
        .iter()
        .map(|reason| format!("| `{reason}` | {} | {} |\n", reason.sentence(), reason.next_step()));
    let heading = "# Reason codes\n\nEvery refusal and failure has one of these codes, which never change their meaning.\n\n";
    let page =
        format!("{heading}| Code | Meaning | Next step |\n|---|---|---|\n{}", rows.collect::<String>());
    let path = manual().join("reasons.md");
    if std::env::var_os("UPDATE_REASONS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == page,
        "docs/reasons.md is stale; run this test with UPDATE_REASONS=1"
    );
}

#[test]
fn every_agentfile_in_the_manual_is_valid() {
    let pages = fs::read_dir(manual()).unwrap().map(|page| fs::read_to_string(page.unwrap().path()).unwrap());
    let text = pages.collect::<String>();
    let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let agentfiles: Vec<_> = blocks.filter(|block| block.starts_with("apiVersion")).collect();
    assert!(agentfiles.len() >= 3);
    let world = World::new();
    for agentfile in agentfiles {
        world.write("example.yaml", agentfile);
        assert_eq!(world.proxenos("validate example.yaml --json").json()["valid"], true, "{agentfile}");
    }
}
