//! Adding Proxenos to the settings of coding agents, and taking it out.

use std::os::unix::fs::chown;

use serde_json::{Value, json};

use crate::harness::{assert_has, scenario};

const READ_BACK: &str = "
import json, sys, tomllib
with open(sys.argv[1], 'rb') as file:
    print(json.dumps((tomllib if sys.argv[1].endswith('.toml') else json).load(file)))
";

#[test]
fn each_agent_is_wired_once_and_gets_its_own_bytes_back() {
    scenario(&["python3"], |world| {
        let program = world.root.join("bin/proxenos");
        let env = json!({ "PROXENOS_HOME": world.root.join("state"), "PROXENOS_AS": "ada" });
        let plain = |more: Value| {
            let mut entry = json!({ "command": program, "args": ["mcp"], "env": env });
            entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            entry
        };
        let local =
            json!({ "type": "local", "command": [program, "mcp"], "environment": env, "timeout": 360_000 });
        let agents = [
            ("Claude", ".claude.json", "mcpServers", plain(json!({ "type": "stdio", "timeout": 360_000 }))),
            ("codex", ".codex/config.toml", "mcp_servers", plain(json!({ "tool_timeout_sec": 360 }))),
            ("cursor", ".cursor/mcp.json", "mcpServers", plain(json!({ "type": "stdio" }))),
            ("gemini-cli", ".gemini/settings.json", "mcpServers", plain(json!({ "timeout": 360_000 }))),
            ("opencode", ".config/opencode/opencode.jsonc", "mcp", local),
        ];
        for (agent, file, servers, entry) in agents {
            let original = match agent {
                "codex" => "# Mine\r\nmodel = 'é'\r\n",
                _ => "{\r\n\t\"model\": \"é\"\r\n}",
            };
            let path = format!("../home/{file}");
            world.write(&path, original);
            let wired = world.proxenos(&format!("wire {agent} --as ada --json")).json();
            assert_eq!(wired["file"], json!(world.root.join("home").join(file)));
            assert_eq!(wired["change"], "added");
            let settings = world.command("python3").arg("-c").arg(READ_BACK).arg(&path).json();
            assert_eq!(settings, json!({ "model": "é", servers: { "proxenos": entry } }));

            let stamp = || world.host(&format!("stat -c '%i %y %z' {path}")).ok();
            let before = stamp();
            assert_eq!(world.proxenos(&format!("wire {agent} --json")).json()["changed"], false);
            assert_eq!(stamp(), before);

            assert_has(&world.proxenos(&format!("unwire {agent}")).ok(), file);
            assert_eq!(world.read(&path), original);
            assert_eq!(world.proxenos(&format!("unwire {agent} --json")).json()["changed"], false);
        }
    });
}

#[test]
fn a_linked_file_keeps_its_link_mode_and_owner_and_a_broken_one_is_left_alone() {
    scenario(&[], |world| {
        world.write("dotfiles/codex.toml", "model = 'o3'\n");
        world
            .host(
                "chmod 640 dotfiles/codex.toml; mkdir codex; ln -s ../dotfiles/codex.toml codex/config.toml",
            )
            .ok();
        if world.is_root() {
            chown(world.path("dotfiles/codex.toml"), Some(12345), Some(54321)).unwrap();
        }
        let listing = || world.host("find codex dotfiles -printf '%p %y %m %U %G\n'").ok();
        let wire = || world.proxenos("wire codex").env("CODEX_HOME", "codex");
        let before = listing();
        wire().ok();
        assert_has(&world.read("dotfiles/codex.toml"), "PROXENOS_AS = \"default\"");
        assert_eq!(listing(), before);

        world.write("dotfiles/codex.toml", "model = 'o3'\n[broken\n");
        assert_has(&wire().fails(1, "settings_invalid"), "config.toml:2: ");
        assert_eq!(world.read("dotfiles/codex.toml"), "model = 'o3'\n[broken\n");
        assert_eq!(world.proxenos("wire emacs --json").exits(2).json()["error"]["reason"], "usage");
    });
}
