//! What every command starts from: the user's directories, the store, and the choice of identity.

#[cfg(target_os = "linux")]
mod agent;

use std::cell::OnceCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use proxenos_policy::Policy;
use proxenos_proto::identity::Did;
use proxenos_proto::name::Name;
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::{Identity, IdentityInfo, Store};

use crate::{agentfile, output, passphrase};

#[derive(Clone)]
pub struct Context {
    /// Whether to print JSON.
    pub json: bool,
    /// The user's home directory.
    pub home: PathBuf,
    /// `PROXENOS_HOME`.
    pub state: PathBuf,
    default_state: PathBuf,
    chosen: Option<Name>,
    store: OnceCell<Store>,
}

impl Context {
    pub fn new(chosen: Option<Name>, json: bool) -> Result<Context> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        // An account whose home is `/`, or that has none, still needs one inside.
        let home = std::env::home_dir().filter(|home| home.is_absolute() && home.parent().is_some());
        let home = home.unwrap_or_else(|| "/nonexistent".into());
        let data = variable("XDG_DATA_HOME").map(PathBuf::from).filter(|data| data.is_absolute());
        let default_state = data.unwrap_or_else(|| home.join(".local/share")).join("proxenos");
        let state = variable("PROXENOS_HOME").map_or_else(|| Ok(default_state.clone()), absolute)?;
        let from_variable = || variable("PROXENOS_AS").map(|name| name.to_string_lossy().parse());
        let chosen =
            chosen.map(Ok).or_else(from_variable).transpose().because(Reason::Usage, "PROXENOS_AS")?;
        Ok(Context { json, home, state, default_state, chosen, store: OnceCell::new() })
    }

    /// Opens the store on first use, and records the end of any run whose supervisor has died.
    pub fn store(&self) -> Result<&Store> {
        if let Some(store) = self.store.get() {
            return Ok(store);
        }
        let store = Store::open(&self.state)?;
        if let Err(error) = proxenos_action::record_abandoned_runs(&store) {
            output::warn(&format!("an interrupted run could not be recorded: {error}"));
        }
        #[cfg(target_os = "linux")]
        crate::commands::settle_abandoned(&store);
        Ok(self.store.get_or_init(|| store))
    }

    /// The store, unless that would mean making one.
    pub fn existing_store(&self) -> Result<Option<&Store>> {
        Store::exists(&self.state).then(|| self.store()).transpose()
    }

    /// The identity whose journal or keys to show. It must exist.
    pub fn existing_identity(&self) -> Result<IdentityInfo> {
        let store = self.store()?;
        // Only to look at, so the file need not be confirmed, and a broken one does not get in the way.
        let from_file = || {
            agentfile::find(self).ok()??.policy.identity.name.filter(|name| store.identity_info(name).is_ok())
        };
        store.identity_info(&self.name_or_default(self.chosen.clone().or_else(from_file))?)
    }

    /// The name that `--as` or `PROXENOS_AS` gave.
    #[cfg(target_os = "linux")]
    pub fn chosen(&self) -> Option<&Name> {
        self.chosen.as_ref()
    }

    /// Whether the home has no identity yet, and none was asked for by name.
    pub fn is_unused(&self) -> Result<bool> {
        Ok(self.chosen.is_none() && self.store()?.identities()?.is_empty())
    }

    /// The identity to run `policy` as. It is made if it is missing, unless the policy names its DID.
    pub fn identity_for(&self, policy: &Policy) -> Result<Identity> {
        let (store, wanted) = (self.store()?, &policy.identity);
        let name = self.chosen.clone().or(wanted.name.clone());
        let identity = match &wanted.did {
            None => store.identity_or_create(&self.name_or_default(name)?)?,
            Some(did) => {
                let has_did =
                    |info: &IdentityInfo| [Did::Agent(info.id), Did::Key(info.did_key)].contains(did);
                let mut known = store.identities()?.into_iter().filter(has_did);
                let found = known
                    .find(|info| name.as_ref().is_none_or(|name| *name == info.name))
                    .ok_or_else(|| {
                        let named = name.map(|name| format!(" named `{name}`")).unwrap_or_default();
                        Reason::IdentityMismatch.error(format!("no identity{named} has the DID {did}"))
                    })?;
                store.identity(&found.name)?
            }
        };
        match (&identity.info().owner, &wanted.owner) {
            (Some(owner), Some(wanted)) if owner != wanted => {
                Err(Reason::IdentityMismatch
                    .error(format!("the identity's owner is {owner}, and not {wanted}")))
            }
            _ => Ok(identity),
        }
    }

    /// The circumstances of a run in `directory`.
    #[cfg(target_os = "linux")]
    pub fn caller(&self, directory: PathBuf, agentfile: Option<PathBuf>) -> proxenos_run::Caller {
        proxenos_run::Caller {
            directory,
            home: self.home.clone(),
            variables: variables().collect(),
            state: self.state.clone(),
            default_state: self.default_state.clone(),
            agentfile,
            ..Default::default()
        }
    }

    fn name_or_default(&self, name: Option<Name>) -> Result<Name> {
        if let Some(name) = name {
            return Ok(name);
        }
        Ok(match self.store()?.identities()?.as_slice() {
            [only] => only.name.clone(),
            _ => Name::default(),
        })
    }
}

/// The variables that a policy may name. The passphrase is not among them, under any name.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub fn variables() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, _)| name != passphrase::VARIABLE)
}

/// `path`, starting at the current directory if it is relative.
pub fn absolute(path: impl AsRef<Path>) -> Result<PathBuf> {
    std::path::absolute(&path)
        .because(Reason::FileUnreadable, format_args!("cannot locate `{}`", path.as_ref().display()))
}
