//! `identity`: making, listing and importing the identities of a home.

use std::path::Path;

use proxenos_proto::key::DidKey;
use proxenos_proto::merkle::Hash;
use proxenos_proto::name::Name;
use proxenos_proto::{Reason, Result};
use proxenos_store::IdentityInfo;
use serde::Serialize;

use crate::cli::Identity;
use crate::context::Context;
use crate::output;

/// An identity as it is printed.
#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    info: &'a IdentityInfo,
    history: Hash,
    protected: bool,
}

impl<'a> Shown<'a> {
    fn of(context: &Context, info: &'a IdentityInfo) -> Result<Self> {
        let store = context.store()?;
        let protected = store.is_protected(info);
        Ok(Shown { info, history: store.history(&info.name)?.fingerprint(), protected })
    }
}

pub fn identity(context: &Context, action: Identity) -> Result<()> {
    let store = context.store()?;
    match action {
        Identity::Create { name, owner } => show(context, store.create_identity(&name, owner, None)?.info()),
        Identity::Show { name: Some(name) } => show(context, &store.identity_info(&name)?),
        Identity::Show { name: None } if context.is_unused()? => {
            show(context, store.identity_or_create(&Name::default())?.info())
        }
        Identity::Show { name: None } => show(context, &context.existing_identity()?),
        #[cfg(target_os = "linux")]
        Identity::Keys(action) => super::network::keys(context, action),
        #[cfg(not(target_os = "linux"))]
        Identity::Keys(_) => Err(Reason::SandboxUnavailable.into()),
        Identity::List => list(context, &store.identities()?),
        #[cfg(target_os = "linux")]
        Identity::Export(arguments) => super::backup::export(context, &arguments),
        #[cfg(target_os = "linux")]
        Identity::Import { file: Some(file), passphrase, .. } => {
            super::backup::import(context, &file, &passphrase)
        }
        #[cfg(not(target_os = "linux"))]
        Identity::Export(_) | Identity::Import { file: Some(_), .. } => {
            Err(Reason::SandboxUnavailable.into())
        }
        Identity::Import { constle, .. } => {
            list(context, &import(context, &constle.unwrap_or_else(|| context.home.join(".constle")))?)
        }
    }
}

/// Imports all or, if a name is taken by another key, none. Importing again changes nothing.
fn import(context: &Context, directory: &Path) -> Result<Vec<IdentityInfo>> {
    let (found, store) = (proxenos_constle::identities(directory)?, context.store()?);
    let known = store.identities()?;
    let namesake = |name: &Name| known.iter().find(|info| info.name == *name);
    for identity in &found {
        if namesake(&identity.name)
            .is_some_and(|info| info.did_key != DidKey::from(identity.key.verifying_key()))
        {
            let message = format!("there is already an identity named `{}`, with another key", identity.name);
            return Err(Reason::AlreadyExists
                .error(message)
                .hint("Import a copy of its directory under another name."));
        }
    }
    let import_one = |identity: &proxenos_constle::Imported| match namesake(&identity.name) {
        Some(info) => Ok(info.clone()),
        None => Ok(store
            .create_identity(&identity.name, identity.owner.clone(), Some(identity.key.clone()))?
            .info()
            .clone()),
    };
    found.iter().map(import_one).collect()
}

pub fn show(context: &Context, info: &IdentityInfo) -> Result<()> {
    let shown = Shown::of(context, info)?;
    if context.json {
        return output::json(&shown);
    }
    let seed = if shown.protected {
        "protected: it is not in this home"
    } else {
        "in this home: see `proxenos identity protect`"
    };
    let rows = [
        ("name", Some(info.name.to_string())),
        ("id", Some(info.id.to_string())),
        ("key", Some(info.did_key.to_string())),
        ("history", Some(shown.history.to_string())),
        ("seed", Some(seed.into())),
        ("owner", info.owner.clone()),
        ("created", Some(format!("{:.0}", info.created))),
    ];
    output::facts(rows)
}

fn list(context: &Context, identities: &[IdentityInfo]) -> Result<()> {
    if context.json {
        return identities.iter().try_for_each(|info| output::json(&Shown::of(context, info)?));
    }
    let rows = identities.iter().map(|info| [info.name.to_string(), info.id.to_string()]);
    output::listing(["NAME", "ID"], rows)
}
