//! The user's git identity, and nothing else of a configuration that can hold tokens and programs.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Caller;

const SETTINGS: [(&str, &str); 3] = [("user", "name"), ("user", "email"), ("init", "defaultbranch")];

const PATIENCE: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };

pub(super) enum Author {
    /// As a git configuration file.
    Known(String),
    /// The host's git is still working it out.
    Asked(Child),
}

impl Author {
    /// Starting git costs a tenth of a short run, so it is asked only about files that are not plain.
    pub fn ask(caller: &Caller) -> Author {
        let settings = caller.variable("XDG_CONFIG_HOME").map_or(caller.home.join(".config"), PathBuf::from);
        let chosen = caller.variable("GIT_CONFIG_GLOBAL").map(PathBuf::from);
        let files = chosen
            .clone()
            .map_or(vec![settings.join("git/config"), caller.home.join(".gitconfig")], |file| vec![file]);
        let texts = files.iter().filter_map(|file| fs::read(file).ok());
        if let Some(lines) = texts.map(|text| wanted_lines(&String::from_utf8_lossy(&text))).collect() {
            return Author::Known(lines);
        }
        let ask = |git| {
            let keys = SETTINGS.map(|(section, name)| format!(r"^{section}\.{name}$")).join("|");
            let mut command = Command::new(git);
            command.args(["config", "--null", "--get-regexp", &keys]).current_dir(&caller.directory);
            command.env_clear().env("HOME", &caller.home).env("XDG_CONFIG_HOME", settings);
            command.envs(chosen.map(|file| ("GIT_CONFIG_GLOBAL", file)));
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()
        };
        proxenos_stage::host_git().and_then(ask).map_or(Author::Known(String::new()), Author::Asked)
    }

    /// The identity as a git configuration file.
    pub fn config(self) -> String {
        let answer = match self {
            Author::Known(config) => return config,
            Author::Asked(mut git) => {
                // A pipe in place of the project's own configuration would keep it waiting for ever.
                let ended = git
                    .stdout
                    .as_ref()
                    .map(|output| poll(&mut [PollFd::new(output, PollFlags::HUP)], Some(&PATIENCE)));
                if ended != Some(Ok(1)) {
                    let _ = git.kill();
                }
                git.wait_with_output().map(|output| output.stdout).unwrap_or_default()
            }
        };
        let section = |entry: &str| {
            let (key, value) = entry.split_once('\n')?;
            let (section, name) = key.split_once('.')?;
            let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            Some(format!("[{section}]\n{name} = \"{value}\"\n"))
        };
        String::from_utf8_lossy(&answer).split('\0').filter_map(section).collect()
    }
}

/// Copies the wanted lines as they are. `None` if a line's meaning can depend on another line or file.
fn wanted_lines(config: &str) -> Option<String> {
    let (mut section, mut wanted) = (String::new(), String::new());
    for line in config.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if let Some(heading) = line.strip_prefix('[') {
            section = heading.strip_suffix(']').filter(|name| !name.contains(']'))?.to_ascii_lowercase();
        }
        if section.starts_with("include") || line.ends_with('\\') {
            return None;
        }
        let name = line.split('=').next()?.trim_end().to_ascii_lowercase();
        if SETTINGS.contains(&(&section, &name)) {
            wanted += &format!("[{section}]\n{line}\n");
        }
    }
    Some(wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_identity_is_copied() {
        let config = "\u{feff}[User]\r\n\tName = \"A B\"\r\n\tsigningkey = k\r\n[github]\r\n\tname = t\r\n[user \"x\"]\r\nemail = e\r\n";
        assert_eq!(wanted_lines(config).unwrap(), "[user]\nName = \"A B\"\n");
    }

    #[test]
    fn anything_that_is_not_plain_is_left_to_git() {
        for config in [
            "[includeIf \"gitdir:~/w/\"]\npath = w",
            "[user] name = A",
            "[alias]\na = x \\\n[user]\nname = B",
        ] {
            assert_eq!(wanted_lines(config), None, "{config}");
        }
    }
}
