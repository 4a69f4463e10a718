//! Holds the manual against the grammar.

use std::fs;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{Command, CommandFactory};

use super::Cli;

/// What the manual writes for a value of the reader's, and a value of that kind.
const PLACEHOLDERS: [(&str, &str); 4] = [
    ("did:proxenos:...", ID),
    ("did:proxenos:ewgk2q…", ID),
    ("http://….onion", "http://hub.onion"),
    ("NAME", "name"),
];
const ID: &str = "did:proxenos:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files =
        [".", "docs", "docs/guides"].into_iter().flat_map(|dir| fs::read_dir(root.join(dir)).unwrap());
    let paths = files.map(|file| file.unwrap().path()).filter(|path| path.extension() == Some("md".as_ref()));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The lines of a page's shell examples, without prompts and without output.
fn typed(page: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for block in page.replace("\\\n", " ").split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", script) => lines.extend(script.lines().map(String::from)),
            ("console", shown) => {
                lines.extend(shown.lines().filter_map(|it| Some(it.split_once("$ ")?.1.into())))
            }
            _ => {}
        }
    }
    lines
}

/// The calls of this program in a line, each from its name on.
fn calls(line: &str) -> Vec<Vec<String>> {
    let words = shlex::split(line).unwrap_or_else(|| panic!("a shell cannot read: {line}"));
    let commands = words.split(|word| ["|", "&&", "&", ">", "<"].contains(&word.as_str()));
    // In `sudo -u proxenos`, and in `useradd`, it names a user.
    let calls =
        commands.filter_map(|words| Some(&words[words.iter().rposition(|word| word == "proxenos")?..]));
    let filled =
        |word: &String| PLACEHOLDERS.iter().find(|it| it.0 == word).map_or(word.clone(), |it| it.1.into());
    calls.filter(|call| call.len() > 1).map(|call| call.iter().map(filled).collect()).collect()
}

#[test]
fn every_command_in_the_manual_parses() {
    let (mut grammar, mut count, mut wrong) = (Cli::command(), 0, Vec::new());
    for (path, page) in pages() {
        for call in typed(&page).iter().filter(|line| line.contains("proxenos ")).flat_map(|line| calls(line))
        {
            count += 1;
            match grammar.try_get_matches_from_mut(&call) {
                Err(error) if error.kind() != ErrorKind::DisplayHelp => {
                    wrong.push(format!("{}: {}\n{error}", path.display(), call.join(" ")));
                }
                _ => {}
            }
        }
    }
    assert!(count > 100, "only {count} commands were found");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn the_manual_names_every_command_and_flag() {
    fn words(command: &Command, found: &mut Vec<String>) {
        let flags = command.get_arguments().filter(|flag| !flag.is_hide_set());
        found.extend(flags.filter_map(|flag| Some(format!("--{}", flag.get_long()?))));
        for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
            found.push(inner.get_name().into());
            words(inner, found);
        }
    }
    let manual: String = pages().into_iter().map(|(_, page)| page).collect();
    // Every other piece between backticks is code.
    let code = manual.split('`').skip(1).step_by(2);
    let named: Vec<_> = code.flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '-')).collect();
    let (mut grammar, mut missing) = (Cli::command(), Vec::new());
    // A subcommand has no flags until then.
    grammar.build();
    words(&grammar, &mut missing);
    assert!(missing.iter().any(|word| word == "--credit-limit"), "the deepest flags were not reached");
    missing.retain(|word| word != "--help" && word != "--version");
    missing.retain(|word| !named.contains(&word.as_str()));
    assert!(missing.is_empty(), "the manual lacks {missing:?}");
}
