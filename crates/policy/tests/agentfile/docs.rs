//! The manual and the published schema agree with the code.

use std::{env, fs};

use crate::{valid, workspace};

#[test]
fn the_published_schema_is_current() {
    let (path, schema) = (workspace().join("docs/agentfile.schema.json"), proxenos_policy::schema());
    if env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(&path, format!("{schema:#}\n")).unwrap();
    }
    let published: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert!(published == schema, "run `UPDATE_SCHEMA=1 cargo test -p proxenos-policy`");
}

#[test]
fn the_manuals_examples_are_valid() {
    let manual = fs::read_to_string(workspace().join("docs/agentfile.md")).unwrap();
    let blocks: Vec<_> = manual.split("```").filter_map(|block| block.strip_prefix("yaml")).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        assert_eq!(valid(block).unenforced(), [""; 0], "{block}");
    }
}
