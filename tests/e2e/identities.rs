//! Making, choosing and importing identities.

use serde_json::json;

use crate::harness::{Cmd, World, assert_has, scenario};

/// RFC 8410, section 10.3.
const KEY: &str = "-----BEGIN PRIVATE KEY-----
MC4CAQAwBQYDK2VwBCIEINTuctv5E1hK1bbY8fdp+K06/nwoy/HU++CXqI9EdVhC
-----END PRIVATE KEY-----
";
const KEY_DID: &str = "did:key:z6MkgBmPpouQ9ecfde8g8oyJyhdgxfuTB2mqsd7A8QnEu3ZA";

#[test]
fn an_identity_is_made_shown_and_listed_and_never_overwritten() {
    let world = World::new();
    let made = world.proxenos("identity create ada --json").json();
    assert_eq!(made["name"], "ada");
    assert!(made["id"].as_str().unwrap().starts_with("did:proxenos:"));
    assert!(made["did_key"].as_str().unwrap().starts_with("did:key:z6Mk"));
    world.proxenos("identity create ada").fails(1, "already_exists");
    assert_eq!(world.proxenos("identity show --json").json(), made);
    assert_eq!(world.proxenos("identity list --json").json_lines(), [made]);
    world.proxenos("identity show bob").fails(1, "identity_not_found");
    assert_eq!(world.proxenos("identity create ../bob --json").exits(2).json()["error"]["reason"], "usage");
    assert_eq!(world.host("find ../state -perm /077").ok(), "");
}

#[test]
fn the_flag_beats_the_variable_the_file_the_only_one_and_the_default() {
    let world = World::new();
    let signer = |run: Cmd| {
        run.ok();
        world.runs()[0]["identity"].clone()
    };
    world.proxenos("identity create only").ok();
    world.policy("identity: { name: file }");
    assert_eq!(signer(world.inside("", "true")), "only");
    assert_eq!(signer(world.inside("policy.yaml", "true")), "file");
    assert_eq!(signer(world.inside("policy.yaml", "true").env("PROXENOS_AS", "variable")), "variable");
    assert_eq!(signer(world.inside("policy.yaml --as flag", "true").env("PROXENOS_AS", "variable")), "flag");
    assert_eq!(signer(world.inside("", "true")), "default");
    assert_eq!(world.proxenos("audit verify --as file --json").json()["records"], 3);
}

#[test]
fn a_constle_key_imports_and_then_signs_for_the_file_that_names_it() {
    let world = World::new();
    world.policy(&format!("identity: {{ did: '{KEY_DID}' }}"));
    world.inside("policy.yaml", "true").fails(125, "identity_mismatch");
    assert_eq!(world.proxenos("identity list --json").ok(), "");

    world.write("../home/.constle/identities/bot/key.pem", KEY);
    world.write("../home/.constle/identities/bot/identity.json", json!({ "did": KEY_DID }).to_string());
    world
        .host("chmod 644 ~/.constle/*/bot/key.pem; proxenos identity import --constle")
        .fails(1, "key_unusable");
    world.host("chmod 600 ~/.constle/*/bot/key.pem; proxenos identity import --constle").ok();
    assert_eq!(world.proxenos("identity show bot --json").json()["did_key"], KEY_DID);
    world.inside("policy.yaml", "true").ok();
    assert_has(&world.proxenos("audit verify --did").arg(KEY_DID).ok(), "3 records");
}

#[test]
fn a_key_that_others_can_read_is_not_used() {
    let world = World::new();
    world.host("proxenos identity create ada; chmod 644 ../state/keys/*.key").ok();
    world.inside("", "touch ran").fails(125, "key_unusable");
    assert!(!world.exists("ran"));
}

#[test]
fn a_new_home_has_an_empty_journal_and_gets_its_identity_on_first_use() {
    let world = World::new();
    assert_eq!(world.proxenos("audit --json").ok(), "");
    let shown = world.proxenos("identity show --json").json();
    assert_eq!(shown["name"], "default");
    assert_eq!(world.proxenos("audit verify --json").json()["signer"], shown["id"]);
}

#[test]
fn a_planted_agentfile_or_a_slip_makes_no_identity_for_a_denial_to_land_on() {
    scenario(&[], |world| {
        world.proxenos("identity create real").ok();
        world.write("agent.yaml", "apiVersion: proxenos/v1\nidentity: {name: planted}\n");
        world.proxenos(&format!("peers deny did:proxenos:{}", "a".repeat(52))).ok();
        assert_eq!(world.proxenos("peers list --as real --json").json()["standing"], "denied");
        world.proxenos("status --as typo").fails(1, "identity_not_found");
        assert_eq!(world.proxenos("identity list --json").json_lines().len(), 1);
    });
}

#[test]
fn the_default_home_is_private_and_in_the_users_data_directory() {
    let script = "unset PROXENOS_HOME; proxenos identity create ada >&2
        XDG_DATA_HOME=$HOME/data proxenos identity create ada >&2
        stat -c %a ~/.local/share/proxenos ~/data/proxenos";
    assert_eq!(World::new().host(script).ok(), "700\n700");
}
