//! The credentials that `docker login` has left for a registry.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use data_encoding::BASE64;
use proxenos_policy::Named;
use proxenos_proto::{Because, Reason, Result, lines};
use serde::Deserialize;

/// What Docker files Docker Hub's credentials under.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
/// The user name by which a helper marks a refresh token.
const TOKEN_USER: &str = "<token>";

/// Proof of who the user is.
pub enum Login {
    /// `USER:PASSWORD` in base64.
    Basic(String),
    /// An OAuth 2 refresh token.
    Token(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    auths: BTreeMap<String, Saved>,
    creds_store: Option<String>,
    cred_helpers: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Saved {
    auth: String,
    identitytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    username: String,
    secret: String,
}

impl Login {
    /// The user's login at the registry of `image`, if there is one.
    pub fn find(image: &Named, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Login>> {
        let directory = variable("DOCKER_CONFIG").or_else(|| Some(variable("HOME")? + "/.docker"));
        let Some(path) = directory.map(|directory| Path::new(&directory).join("config.json")) else {
            return Ok(None);
        };
        let reading = format!("cannot read {}", path.display());
        let text = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.because(Reason::FileUnreadable, &reading)?,
        };
        // Only the place is told, since the parser's own words may quote a secret.
        let parsed = serde_json::from_slice(lines::without_bom(&text))
            .map_err(|error| format!("see line {}", error.line()));
        let Settings { auths, creds_store, cred_helpers } =
            parsed.because(Reason::FileUnreadable, &reading)?;

        let server = if image.is_on_docker_hub() { DOCKER_HUB } else { &image.registry };
        let helper = cred_helpers.get(server).or(creds_store.as_ref()).filter(|name| !name.is_empty());
        if let Some(login) = helper.map(|name| ask(name, server, variable("PATH"))).transpose()?.flatten() {
            return Ok(Some(login));
        }
        // As with Docker, the very name comes before another spelling of it.
        let own = auths.into_iter().filter(|(key, _)| host_of(key) == host_of(server));
        Ok(own.min_by_key(|(key, _)| key != server).and_then(|(_, saved)| match saved {
            Saved { identitytoken, .. } if !identitytoken.is_empty() => Some(Login::Token(identitytoken)),
            Saved { auth, .. } => (!auth.is_empty()).then_some(Login::Basic(auth)),
        }))
    }
}

/// Asks a credential helper. One that fails has nothing for `server`.
fn ask(helper: &str, server: &str, search_path: Option<String>) -> Result<Option<Login>> {
    let program = format!("docker-credential-{helper}");
    let run = || {
        let mut command = Command::new(&program);
        command.arg("get").envs(search_path.map(|path| ("PATH", path)));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        // A helper need not read it.
        let _ = child.stdin.take().map(|mut input| input.write_all(server.as_bytes()));
        child.wait_with_output()
    };
    let output = run().because(Reason::ImageUnavailable, format_args!("cannot start {program}"))?;
    let answer = serde_json::from_slice(&output.stdout).ok().filter(|_| output.status.success());
    Ok(answer.map(|Answer { username, secret }| match username.as_str() {
        TOKEN_USER => Login::Token(secret),
        _ => Login::Basic(BASE64.encode(format!("{username}:{secret}").as_bytes())),
    }))
}

fn host_of(server: &str) -> &str {
    let rest = server.split_once("://").map_or(server, |(_, rest)| rest);
    rest.split('/').next().unwrap_or(rest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reference;

    #[test]
    fn the_registrys_very_name_wins_over_its_urls() {
        let directory = tempfile::tempdir().unwrap();
        let saved = r#"{"auths": {"http://r.test": {}, "https://r.test/v1/": {"auth": "old"}, "r.test": {"auth": "new"}}}"#;
        std::fs::write(directory.path().join("config.json"), saved).unwrap();
        let Ok(Reference::Named(image)) = "r.test/a".parse() else { panic!("not a name") };
        let login = Login::find(&image, |_| Some(directory.path().display().to_string())).unwrap();
        assert!(matches!(login, Some(Login::Basic(secret)) if secret == "new"));
    }
}
