//! Backing a whole home up, and restoring it.

use std::io::Read;
use std::path::{Path, PathBuf};

use proxenos_passphrase::{Kind, Passphrase, damaged};
use proxenos_proto::{Because, Reason, Result};
use proxenos_store::{NewFile, Store};
use serde::Serialize;

use crate::staging::Staging;
use crate::{Contents, Resume, copy, rows, swap};

/// A home that a backup may take the place of.
pub struct Target {
    home: PathBuf,
    may_replace: bool,
}

/// What a restore did.
#[derive(Debug, Serialize)]
pub struct Restored<T> {
    /// What the backup held.
    #[serde(flatten)]
    pub contents: Contents,
    /// What [`Resume`] returned for each identity that had not moved away.
    pub resumed: Vec<T>,
    /// Where the home's old state is, if it had any.
    pub set_aside: Option<PathBuf>,
}

/// Writes a backup of the home, while its nodes and runs go on.
pub fn back_up(store: &Store, file: NewFile, passphrase: &Passphrase) -> Result<Contents> {
    for info in store.identities()?.iter().filter(|info| !store.has_moved(info)) {
        store.identity(&info.name)?;
    }
    copy::write(store, None, file, passphrase)
}

impl Target {
    /// Fails if the home is in use, or holds anything and may not be replaced. This process must not open it.
    pub fn new(home: &Path, may_replace: bool) -> Result<Target> {
        // A link to the home must lead to the new one too.
        let home = if home.exists() { home.canonicalize() } else { Ok(home.into()) };
        let target =
            Target { home: home.because(Reason::StoreUnavailable, "locating the home")?, may_replace };
        target.check().map(|_| target)
    }

    /// Puts a backup in the home's place. After an error, the home is as it was.
    pub fn restore<T>(
        self,
        input: impl Read,
        passphrase: &Passphrase,
        mut resume: impl Resume<T>,
    ) -> Result<Restored<T>> {
        let staging = Staging::at(swap::beside(&self.home, "restoring"))?;
        let (store, contents) = copy::open(input, Kind::Backup, passphrase, &staging)?;
        // Before any hub is asked. A proxy belongs to the machine, and the backup may know none, or another.
        if let Some(proxy) = self.proxy() {
            rows::set_proxy(&store, proxy)?;
        }
        rows::forget_hosts(&store)?;
        let resumed = (contents.identities.iter().filter(|info| !store.has_moved(info)))
            .map(|info| resume(&store, store.identity(&info.name).map_err(damaged)?))
            .collect::<Result<_>>()?;
        store.close()?;
        let has_state = self.check()?;
        let set_aside = swap::install(&staging.home, &self.home, has_state)?;
        Ok(Restored { contents, resumed, set_aside })
    }

    /// A home that is too damaged to tell must still be replaceable.
    fn proxy(&self) -> Option<String> {
        let store = Store::exists(&self.home).then(|| Store::open(&self.home))?.ok()?;
        rows::proxy(&store).ok()?
    }

    /// Returns whether there is anything to set aside.
    fn check(&self) -> Result<bool> {
        let attempt = format!("reading the home {}", self.home.display());
        if let Some(pid) = swap::user(&self.home).because(Reason::StoreUnavailable, &attempt)? {
            return Err(Reason::HomeInUse.error(format!("process {pid} is using the home")));
        }
        let has_state = swap::has_state(&self.home).because(Reason::StoreUnavailable, &attempt)?;
        if has_state && !self.may_replace {
            return Err(Reason::HomeNotEmpty.error(format!("{} is not empty", self.home.display())));
        }
        Ok(has_state)
    }
}
