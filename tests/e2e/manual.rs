//! The manual says what the code does.

use std::fs;
use std::path::{Path, PathBuf};

use proxenos_proto::Reason;

use crate::harness::{World, assert_has};

fn manual() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/docs"))
}

/// The files with this extension, and their text.
fn files(directory: &Path, extension: &str) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && !path.ends_with("target") && !path.ends_with(".git") {
            found.extend(files(&path, extension));
        } else if path.extension() == Some(extension.as_ref()) {
            found.push((path.clone(), fs::read_to_string(path).unwrap()));
        }
    }
    found
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |line: &str| {
        let title = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        Some(title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), ""))
    };
    let (mut count, mut broken) = (0, Vec::new());
    for (path, page) in files(manual().parent().unwrap(), "md") {
        let links = page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            count += 1;
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading =
                || fs::read_to_string(&target).unwrap().lines().filter_map(anchor).any(|it| it == heading);
            if !(target.exists() && (heading.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(count > 100 && broken.is_empty(), "of {count} links: {broken:#?}");
}

#[test]
fn the_readme_leads_to_every_page() {
    let root = manual().parent().unwrap();
    let readme = fs::read_to_string(root.join("README.md")).unwrap();
    for (path, _) in files(manual(), "md") {
        assert_has(&readme, &format!("]({})", path.strip_prefix(root).unwrap().display()));
    }
}

#[test]
fn every_promise_names_tests_that_exist() {
    let source: String = files(manual().parent().unwrap(), "rs").into_iter().map(|(_, text)| text).collect();
    let source = source.split_whitespace().collect::<Vec<_>>().join(" ");
    let page = fs::read_to_string(manual().join("security.md")).unwrap();
    let tables = page.split("| Promise | Test |\n|---|---|\n").skip(1);
    let rows: Vec<_> = tables.flat_map(|rest| rest.lines().take_while(|line| !line.is_empty())).collect();
    assert!(rows.len() > 70);
    for row in rows {
        let tests: Vec<_> = row.rsplit('|').nth(1).unwrap().split('`').skip(1).step_by(2).collect();
        // A case of the suite for every backend takes the site, and a macro makes its tests.
        let exists = |name: &&str| {
            [format!("#[test] fn {name}()"), format!("fn {name}(site: &Site)")]
                .iter()
                .any(|it| source.contains(it))
        };
        assert!(!tests.is_empty() && tests.iter().all(exists), "{row}");
    }
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let world = World::new();
    world.write("completions", world.proxenos("completions bash").ok());
    let complete = |line: &str| {
        let script = format!(
            r#". ./completions; COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _proxenos proxenos "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        world.command("bash").arg("-c").arg(script).ok()
    };
    assert_eq!(complete("proxenos doc"), "doctor");
    assert_eq!(complete("proxenos hub peer add --cred"), "--credit-limit");
    assert_eq!(complete("proxenos completions z"), "zsh");
}

#[test]
fn each_command_has_a_man_page() {
    let world = World::new();
    let page = world.proxenos("man").ok();
    assert_has(&page, ".TH proxenos 1");
    assert_has(&page, r"proxenos\-run(1)");
    world.proxenos("man pages/man1").ok();
    assert_eq!(world.read("pages/man1/proxenos.1").trim(), page);
    let nested = world.read("pages/man1/proxenos-hub-peer-add.1");
    assert_has(&nested, r"\-\-credit\-limit");
    assert_has(&nested, concat!("\"proxenos ", env!("CARGO_PKG_VERSION")));
    world.proxenos("man pages/man1/proxenos.1").fails(1, "file_unwritable");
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
    let text: String = files(manual(), "md").into_iter().map(|(_, page)| page).collect();
    let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let agentfiles: Vec<_> = blocks.filter(|block| block.starts_with("apiVersion")).collect();
    assert!(agentfiles.len() >= 3);
    let world = World::new();
    for agentfile in agentfiles {
        world.write("example.yaml", agentfile);
        assert_eq!(world.proxenos("validate example.yaml --json").json()["valid"], true, "{agentfile}");
    }
}
