//! The few settings that come back: new remotes on the network, and what branches follow.

use std::collections::BTreeSet;
use std::io;

use super::config::{GitConfig, Key};
use super::{GitChange, Plan, Repository};

const MAX_BYTES: u64 = 1 << 20;
/// Each is compared with all the others.
const MAX_SETTINGS: usize = 10_000;

pub(super) fn plan(repository: &Repository, plan: &mut Plan) -> io::Result<()> {
    let (layer, path) = (repository.layer, repository.path("config"));
    let Some(theirs) = repository.staged(&path, MAX_BYTES) else { return Ok(()) };
    let old = layer.host.read(&path, MAX_BYTES)?;
    let texts = str::from_utf8(old.as_deref().unwrap_or_default()).ok().zip(str::from_utf8(&theirs).ok());
    // What the host has set meanwhile cannot be told from what the program has removed.
    let only_adds = layer.changed_on_host(&path)?;
    let Some(merged) = texts.and_then(|(ours, theirs)| merge(ours, theirs, only_adds)) else {
        plan.leave_out(repository, "config", "it cannot be read");
        return Ok(());
    };
    for key in merged.refused {
        plan.leave_out(repository, &format!("the setting {key}"), "it is not known to be harmless");
    }
    if !merged.taken.is_empty() {
        let setting = |key: &Key| GitChange::Setting { repository: repository.name(), key: key.to_string() };
        plan.changes.extend(merged.taken.iter().map(setting));
        plan.write(path, old, Some(merged.text.into()));
    }
    Ok(())
}

/// Whether all of a repository's settings could have come back.
pub(super) fn are_harmless(text: &str) -> bool {
    merge("", text, false).is_some_and(|merged| merged.refused.is_empty())
}

struct Merged {
    text: String,
    taken: Vec<Key>,
    refused: Vec<Key>,
}

/// `ours`, with the harmless changes that `theirs` has. Nothing of their text is copied.
fn merge(our_text: &str, their_text: &str, only_adds: bool) -> Option<Merged> {
    let ours = GitConfig::parse(our_text)?;
    let theirs = GitConfig::parse(their_text).filter(|theirs| theirs.0.len() <= MAX_SETTINGS)?;
    let keys: BTreeSet<_> = ours.0.iter().chain(&theirs.0).map(|setting| &setting.key).collect();
    let is_changed = |key: &&Key| {
        let (old, new) = (ours.values(key), theirs.values(key));
        old != new && (old.is_empty() || !only_adds)
    };
    let is_allowed = |key: &Key| Change { ours: &ours, theirs: &theirs }.is_harmless(key);
    let (taken, refused): (Vec<_>, Vec<_>) =
        keys.into_iter().filter(is_changed).cloned().partition(is_allowed);

    let mut text = our_text.to_owned();
    for setting in ours.0.iter().rev().filter(|setting| taken.contains(&setting.key)) {
        let before = text[..setting.span.start].trim_end_matches([' ', '\t']);
        let start = before.strip_suffix('\n').unwrap_or(before).len();
        text.replace_range(start..setting.span.end, "");
    }
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    let mut last_heading = String::new();
    for setting in theirs.0.iter().filter(|setting| taken.contains(&setting.key)) {
        let (heading, line) = setting.key.lines(&setting.value);
        if heading != last_heading {
            text += &heading;
        }
        text += &line;
        last_heading = heading;
    }
    // Git works a submodule's tree out from its `.git` file.
    let refused =
        refused.into_iter().filter(|key| !(ours.0.is_empty() && key.to_string() == "core.worktree"));
    Some(Merged { text, taken, refused: refused.collect() })
}

struct Change<'a> {
    ours: &'a GitConfig,
    theirs: &'a GitConfig,
}

impl Change<'_> {
    fn is_harmless(&self, key: &Key) -> bool {
        let values = self.theirs.values(key);
        let all = |is_fine: &dyn Fn(&str) -> bool| values.iter().all(|value| is_fine(value));
        if key
            .subsection
            .as_deref()
            .into_iter()
            .chain(values.clone())
            .any(|text| text.contains(char::is_control))
        {
            return false;
        }
        let is_new_repository = self.ours.0.is_empty();
        match (key.section.as_str(), key.subsection.as_deref(), key.name.as_str()) {
            // An address that the user has stays, or their next push would go where the program likes.
            ("remote" | "submodule", Some(_), "url") => {
                self.ours.values(key).is_empty() && all(&is_on_network)
            }
            ("remote", Some(remote), "fetch") => {
                let is_own = |to: &str| to.starts_with(&format!("refs/remotes/{remote}/"));
                self.is_remote(remote)
                    && !values.is_empty()
                    && all(&|value| value.split_once(':').is_some_and(|(_, to)| is_own(to)))
            }
            // Git takes a name that is no remote's for a path.
            ("branch", Some(_), "remote") => all(&|value| value == "." || self.is_remote(value)),
            ("branch", Some(_), "merge") => all(&|value| value.starts_with("refs/")),
            ("branch", Some(_), "rebase") | ("submodule", Some(_), "active") => true,
            ("core", None, "repositoryformatversion" | "filemode" | "logallrefupdates" | "bare")
            | ("extensions", None, "objectformat") => is_new_repository,
            _ => false,
        }
    }

    /// Whether the host will have an address for `name`.
    fn is_remote(&self, name: &str) -> bool {
        let url = Key { section: "remote".into(), subsection: Some(name.into()), name: "url".into() };
        !self.ours.values(&url).is_empty() || (!self.theirs.values(&url).is_empty() && self.is_harmless(&url))
    }
}

/// A push to a path runs the hooks that are there, and any other scheme names a program.
fn is_on_network(url: &str) -> bool {
    let is_host = |host: &str| {
        host.starts_with(|c: char| c.is_ascii_alphanumeric())
            && !host.contains("@-")
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "._-@:".contains(c))
    };
    match url.split_once("://") {
        Some((scheme, rest)) => {
            ["https", "http", "ssh", "git"].contains(&scheme) && rest.split('/').next().is_some_and(is_host)
        }
        None => {
            url.split_once(':').is_some_and(|(host, path)| is_host(host) && !path.starts_with([':', '-']))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OURS: &str = "# mine\n[core]\n\tbare = false\n[remote \"origin\"]\n\turl = /srv/a\n";

    #[test]
    fn a_new_remote_and_an_upstream_are_added_to_the_users_own_text() {
        let added =
            "[remote \"b\"]\n\turl = git@b.test:c\n[branch \"m\"]\n\tremote = b\n\tmerge = refs/heads/m\n";
        let with = format!("{OURS}{added}");
        assert_eq!(merge(OURS, &with, false).unwrap().text, with);
        let unset = with.replace("\tremote = b\n", "");
        assert_eq!(merge(&with, &unset, false).unwrap().text, unset);
        assert_eq!(merge(&with, &unset, true).unwrap().text, with);
    }

    #[test]
    fn nothing_that_names_a_program_or_a_path_is_taken() {
        for added in [
            "[core]\nfsmonitor = x",
            "[core]\nbare = true",
            "[include]\npath = x",
            "[remote \"origin\"]\nurl = https://b.test/",
            "[remote \"origin\"]\npushurl = https://b.test/",
            "[remote \"origin\"]\nfetch = +refs/heads/*:refs/heads/*",
            "[remote \"b\"]\nurl = ext::sh",
            "[remote \"b\"]\nurl = x://b.test/",
            "[remote \"b\"]\nurl = ssh://-oProxyCommand=x/",
            "[remote \"b\"]\nurl = ./a:b\n[branch \"m\"]\nremote = b",
            "[branch \"m\"]\nmerge = \"refs/\\n[core]\\npager = x\"",
            "[submodule \"s\"]\nupdate = !x",
        ] {
            let merged = merge(OURS, &format!("{OURS}{added}"), false).unwrap();
            assert_eq!((merged.text.as_str(), merged.refused.is_empty()), (OURS, false), "{added}");
        }
    }
}
