//! Wiring and unwiring real files.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::edit::Document;

const ALL: [Agent; 5] = [Agent::Claude, Agent::Codex, Agent::Cursor, Agent::Gemini, Agent::Opencode];

/// Each with whether its bytes come back even without the undo note.
const JSON: &[(&str, bool)] = &[
    ("", false),
    (" \n\n", false),
    ("// nothing yet", false),
    ("{}", true),
    ("{ }\n", false),
    ("{\n}\n", false),
    ("{ // none\n}", true),
    (r#"{"a":1}"#, true),
    (r#"{ "a": 1, }"#, true),
    (r#"{"mcpServers":{}}"#, false),
    ("{\"a\": 1, \"b\": 2 // é\n}", true),
    ("{\n  \"a\": 1}", false),
    ("{\n  \"mcpServers\": {}\n}\n", false),
    ("{\n  \"mcpServers\": {\n\n  },\n  \"z\": 1\n}\n", false),
    ("{\n  \"mcpServers\": {\n    // \"old\": {},\n  }\n}\n", true),
    ("{\n\t\"z\": 1e400, // big\n\t\"a\": \"\\u00e9 }\" /* , */ // last  \n\n}", true),
    ("{\n    \"mcpServers\": {\n        \"x\": {\"command\": \"x\",} /* c */ ,\n    },\n}\n", true),
    ("{\n  \"projects\": {\"/p\": {\"mcpServers\": {\"proxenos\": {}}}}\n}", true),
    // JavaScript writes this when it has cut a string in the middle of an emoji.
    ("{\n  \"history\": [\"\\ud83d\", \"\\\\ud83d\", \"\\ude00 \\ud83d\\ude00\"]\n}", true),
];
const TOML: &[(&str, bool)] = &[
    ("", true),
    ("\n", true),
    ("model = 'o3' # no final newline", false),
    ("a.x = 1\nb = nan\r\na.y = 1979-05-27\n\n\n# the end\n", true),
    ("[mcp_servers]\n\n[tui]\nx = '''\n[mcp_servers.proxenos]\n'''\n", true),
    ("[mcp_servers.x]\n  command = \"x\"\n[[list]]\na = [{ b = 1 }]\n[[list]]\n", true),
    ("mcp_servers.x.command = 'x'\n", true),
    ("mcp_servers = {}\n", true),
    ("mcp_servers = { x = { command = 'x' } } # inline\n", true),
    ("mcp_servers = { x.command = 'x', x.args = [] }\n", true),
    ("mcp_servers = {\n  x = { command = 'x' }, # TOML 1.1\n}\n", true),
];

struct User {
    home: TempDir,
    wiring: Wiring,
    file: PathBuf,
}

impl User {
    fn of(agent: Agent) -> User {
        let home = tempfile::tempdir().unwrap();
        let state = home.path().join("state");
        let wiring = Wiring::new(agent, home.path(), |_| None, "/bin/proxenos".into(), state).unwrap();
        User { file: wiring.file().unwrap().into(), home, wiring }
    }

    fn with(agent: Agent, content: impl AsRef<[u8]>) -> User {
        let user = User::of(agent);
        file::make_directory_of(&user.file).unwrap();
        fs::write(&user.file, content).unwrap();
        user
    }

    fn wire(&self) -> Result<Change> {
        Ok(self.wiring.wire(&"ada".parse().unwrap())?.change)
    }

    fn unwire(&self) -> Result<Change> {
        Ok(self.wiring.unwire()?[0].change)
    }

    /// The file, with `~` for the home.
    fn text(&self) -> String {
        fs::read_to_string(&self.file).unwrap().replace(self.home.path().to_str().unwrap(), "~")
    }

    fn server(&self) -> Value {
        let agent = self.wiring.agent;
        Document::parse(agent.syntax(), self.text()).ok().unwrap().value()[agent.servers()]["proxenos"].take()
    }
}

#[test]
fn wiring_only_adds_bytes_and_unwiring_takes_them_away() {
    for (agent, samples) in [(Agent::Cursor, JSON), (Agent::Codex, TOML)] {
        for (sample, is_evident) in samples {
            let windows = format!("\u{feff}{}", sample.replace('\r', "").replace('\n', "\r\n"));
            for original in [*sample, &windows] {
                let user = User::with(agent, original);
                assert_eq!(user.wire(), Ok(Change::Added), "{original}");
                let wired = user.text();
                assert_eq!(user.server()["env"], json!({ "PROXENOS_HOME": "~/state", "PROXENOS_AS": "ada" }));
                let mut rest = wired.chars();
                assert!(original.chars().all(|kept| rest.any(|found| found == kept)), "{wired}");
                if original == windows && original.contains('\n') {
                    assert!(!wired.replace("\r\n", "").contains('\n'), "{wired:?}");
                }
                assert_eq!(user.wire(), Ok(Change::Unchanged));
                assert_eq!(user.wiring.wire(&"bob".parse().unwrap()).unwrap().change, Change::Updated);
                if *is_evident {
                    assert!(!user.wiring.undo().0.exists(), "{original:?}");
                }
                assert_eq!(user.unwire(), Ok(Change::Removed));
                assert_eq!(user.text(), original);
            }
        }
    }
}

#[test]
fn the_entry_is_laid_out_like_its_neighbours() {
    let user = User::with(Agent::Opencode, "{\n\t\"theme\": \"dark\" // mine\n}\n");
    user.wire().unwrap();
    let expected = r#"{
    "theme": "dark", // mine
    "mcp": {
        "proxenos": {
            "type": "local",
            "command": ["/bin/proxenos", "mcp"],
            "environment": {
                "PROXENOS_HOME": "~/state",
                "PROXENOS_AS": "ada"
            },
            "timeout": 360000
        }
    }
}
"#;
    assert_eq!(user.text(), expected.replace("    ", "\t"));
}

#[test]
fn a_missing_file_is_made_private_and_goes_again_unless_it_has_gained_something() {
    for agent in ALL {
        let user = User::of(agent);
        assert_eq!(user.unwire(), Ok(Change::Unchanged));
        assert_eq!(fs::read_dir(&user.home).unwrap().count(), 0);
        user.wire().unwrap();
        assert_eq!(user.file.metadata().unwrap().mode() & 0o777, 0o600);
        user.unwire().unwrap();
        assert!(!user.file.exists());
    }
    let user = User::of(Agent::Codex);
    user.wire().unwrap();
    fs::write(&user.file, user.text() + "[tui]\n").unwrap();
    user.unwire().unwrap();
    assert_eq!(user.text(), "[tui]\n");
}

#[test]
fn an_older_entry_is_updated_and_keeps_what_the_user_added() {
    let entries = [
        ("[mcp_servers.proxenos] # ours\ncommand = '/old/proxenos'\nargs = [\n'mcp']\nmine = 1\n", ""),
        (
            "[mcp_servers.proxenos.env]\n[tui]\n[mcp_servers.'proxenos']\nmine=1\ncommand='proxenos'\nargs=['mcp']",
            "[tui]\n",
        ),
        (
            "[mcp_servers]\nproxenos.command = 'proxenos'\nx.command = 'x'\nproxenos.args = ['mcp']\nproxenos.mine = 1\n",
            "[mcp_servers]\nx.command = 'x'\n",
        ),
        (
            "[mcp_servers]\nproxenos = { command = 'renamed', args = ['mcp'], mine = 1, env = { PROXENOS_HOME = '/' } }\n",
            "[mcp_servers]\n",
        ),
    ];
    for (older, rest) in entries {
        let user = User::with(Agent::Codex, older);
        assert_eq!(user.wire(), Ok(Change::Updated), "{older}");
        let env = json!({ "PROXENOS_HOME": "~/state", "PROXENOS_AS": "ada" });
        assert_eq!(
            user.server(),
            json!({ "command": "/bin/proxenos", "args": ["mcp"], "mine": 1, "env": env, "tool_timeout_sec": 360 })
        );
        user.unwire().unwrap();
        assert_eq!(user.text(), rest);
    }
    for (timeout, expected) in [(1000, 360_000), (900_000, 900_000)] {
        let entry =
            json!({ "command": "proxenos", "args": ["mcp"], "env": { "A": "b" }, "timeout": timeout });
        let user = User::with(
            Agent::Gemini,
            format!("{{\"mcpServers\": {{\n \"proxenos\": {entry},\n \"x\": {{}}\n}}}}"),
        );
        user.wire().unwrap();
        assert_eq!((&user.server()["timeout"], &user.server()["env"]["A"]), (&json!(expected), &json!("b")));
        user.unwire().unwrap();
        assert_eq!(user.text(), "{\"mcpServers\": {\n \"x\": {}\n}}");
    }
}

#[test]
fn what_is_broken_or_foreign_is_refused_with_its_line_and_left_alone() {
    let (invalid, foreign) = (Reason::SettingsInvalid, Reason::AlreadyExists);
    let deep = "[".repeat(100_000);
    let cases: &[(Agent, &[u8], Reason, &str)] = &[
        (Agent::Claude, b"{\n// no\n}", invalid, ":2: Comments are not allowed"),
        (Agent::Gemini, b"{\n\"a\": 1,\n}", invalid, ":2: Trailing commas are not allowed"),
        (Agent::Cursor, b"{\n\"a\": 1\n\"b\": 2}", invalid, ":2: Expected comma"),
        (Agent::Cursor, b"{\n\"a\": \"\xff\"}", invalid, ":2: this is not UTF-8"),
        (Agent::Cursor, deep.as_bytes(), invalid, ":1: Maximum nesting depth"),
        (Agent::Cursor, b"\n[]", invalid, ":2: the file is not an object"),
        (Agent::Cursor, b"{\n\"mcpServers\": []}", invalid, ":2: `mcpServers` is not an object"),
        (Agent::Opencode, b"{\"mcp\": {},\n\"mcp\": {}}", invalid, ":2: `mcp` is given twice"),
        (Agent::Codex, b"a = 1\na = 2", invalid, ":2: duplicate key"),
        (Agent::Codex, b"\n[[mcp_servers]]", invalid, ":2: `mcp_servers` is not a table"),
        (Agent::Codex, b"\n[mcp_servers.proxenos]\nurl = 'x'", foreign, ":2: the server `proxenos` is not"),
        (Agent::Claude, br#"{"mcpServers": {"proxenos": 1}}"#, foreign, ":1: the server"),
        (
            Agent::Opencode,
            br#"{"mcp": {"proxenos": {"command": ["ssh", "h", "proxenos", "mcp"]}}}"#,
            foreign,
            ":1:",
        ),
    ];
    for (agent, content, reason, cause) in cases {
        let user = User::with(*agent, content);
        for error in [user.wire().unwrap_err(), user.unwire().unwrap_err()] {
            assert_eq!(error.reason, *reason, "{error}");
            assert!(error.message.starts_with(&format!("{}{cause}", user.file.display())), "{error}");
        }
        assert_eq!(fs::read(&user.file).unwrap(), *content);
    }
}

#[test]
fn a_huge_read_only_or_irregular_file_is_refused() {
    let user = User::with(Agent::Claude, "{}");
    let refusal = || user.wire().unwrap_err().message;
    let file = File::options().write(true).open(&user.file).unwrap();
    file.set_permissions(Permissions::from_mode(0o444)).unwrap();
    assert!(refusal().ends_with("it is read-only"));
    file.set_len(file::MAX_BYTES + 1).unwrap();
    assert!(refusal().ends_with("is over 64 MiB"));
    fs::remove_file(&user.file).unwrap();
    symlink(&user.file, &user.file).unwrap();
    assert!(refusal().contains("symbolic links"));
    fs::remove_file(&user.file).unwrap();
    fs::create_dir(&user.file).unwrap();
    assert!(refusal().ends_with("it is not a regular file"));
}

#[test]
fn a_link_to_a_missing_file_stays_a_link() {
    let user = User::of(Agent::Claude);
    symlink("dotfiles/claude.json", &user.file).unwrap();
    user.wire().unwrap();
    assert!(user.file.is_symlink());
    assert_eq!(user.server()["command"], "/bin/proxenos");
}

#[test]
fn an_edit_is_made_again_on_top_of_a_concurrent_change_but_not_for_ever() {
    for (writes, is_done) in [(1, true), (ATTEMPTS, false)] {
        let user = User::with(Agent::Codex, "");
        let outcome = user.wiring.change(&user.file, |settings, _| {
            if settings.text().len() < writes {
                fs::write(&user.file, format!("{}#", settings.text())).unwrap();
            }
            Ok((Change::Added, Some(format!("{} ours", settings.text()))))
        });
        assert_eq!(outcome.is_ok(), is_done);
        assert_eq!(user.text(), "#".repeat(writes) + if is_done { " ours" } else { "" });
    }
}

#[test]
fn of_opencodes_files_the_one_with_the_entry_is_edited_and_all_are_unwired() {
    let user = User::with(Agent::Opencode, "{}");
    user.wire().unwrap();
    let winner = user.file.with_extension("jsonc");
    fs::write(&winner, "{}").unwrap();
    assert_eq!(user.wire(), Ok(Change::Unchanged));
    fs::copy(&user.file, &winner).unwrap();
    let removed = [&winner, &user.file].map(|file| Outcome { file: file.clone(), change: Change::Removed });
    assert_eq!(user.wiring.unwire().unwrap(), removed);
    assert_eq!(user.wiring.file().unwrap(), winner);
}

#[test]
fn each_agents_variable_moves_its_file() {
    let cases = [
        ("Claude Code", "CLAUDE_CONFIG_DIR", "/v/.claude.json", "/h/.claude.json"),
        ("CODEX", "CODEX_HOME", "/v/config.toml", "/h/.codex/config.toml"),
        ("gemini_cli", "GEMINI_CLI_HOME", "/v/.gemini/settings.json", "/h/.gemini/settings.json"),
        ("open-code", "XDG_CONFIG_HOME", "/v/opencode/opencode.jsonc", "/h/.config/opencode/opencode.jsonc"),
    ];
    for (agent, variable, moved, usual) in cases {
        for (value, file) in [("/v", moved), ("", usual)] {
            let agent: Agent = agent.parse().unwrap();
            let files = agent.files("/h".as_ref(), |name| (name == variable).then(|| value.into())).unwrap();
            assert_eq!(files[0], Path::new(file));
        }
    }
}

#[test]
fn odd_paths_are_escaped_unless_the_agent_would_expand_them() {
    let odd = "/a \"b\"\\\n\x7fé/${HOME}{env:HOME}/proxenos";
    for agent in ALL {
        let mut user = User::of(agent);
        user.wiring.program = odd.into();
        match user.wire() {
            Ok(_) => assert_eq!((agent, &user.server()["command"]), (Agent::Codex, &json!(odd))),
            Err(error) => assert!(agent != Agent::Codex && error.message.ends_with("would be expanded")),
        }
    }
}

#[test]
fn a_note_in_a_later_format_is_not_followed() {
    let user = User::of(Agent::Cursor);
    user.wire().unwrap();
    let note = user.wiring.undo().0;
    let later = fs::read_to_string(&note).unwrap().replace(r#""v":1"#, r#""v":2"#);
    fs::write(&note, &later).unwrap();
    assert_eq!(user.unwire().unwrap(), Change::Removed);
    // In this format it would say that there was no file.
    assert!(user.file.exists());
    assert_eq!(fs::read_to_string(note).unwrap(), later);
}
