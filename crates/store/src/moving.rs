//! What it takes to carry a home, or one identity, elsewhere.

use std::path::Path;

use proxenos_proto::{Because, Reason, Result};
use rusqlite::Connection;

use crate::database::{FILE, sql_error};
use crate::keys::KeyFiles;
use crate::query::all;
use crate::{Identity, IdentityInfo, Signer, Store};

impl Store {
    /// Copies the database as it is at one moment into the directory `home`. Writers go on meanwhile.
    pub fn snapshot(&self, home: &Path) -> Result<()> {
        let path = home.join(FILE);
        let name = path.as_os_str().as_encoded_bytes();
        let copy = |sql: &mut Connection| sql.execute("VACUUM INTO CAST(? AS TEXT)", [name]);
        self.0.database.with_connection(|sql| copy(sql).map_err(sql_error))?;
        Connection::open(&path)
            .and_then(|copy| copy.pragma_update(None, "journal_mode", "WAL"))
            .map_err(sql_error)?;
        // If a power cut could still undo these records, the copy would be evidence of a fork.
        self.sync()
    }

    /// The epochs of the identity that this home has, in order.
    pub fn epochs(&self, of: &IdentityInfo) -> Result<Vec<u32>> {
        let select = "SELECT epoch FROM journals WHERE identity = ? ORDER BY epoch";
        self.read(|sql| all(sql, select, [of.name.as_str()], |row| row.get(0)))
    }

    /// Fails if a run of the identity goes on.
    pub fn check_no_runs(&self, of: &IdentityInfo) -> Result<()> {
        for info in self.runs(true, usize::MAX)?.into_iter().filter(|info| info.identity == of.name) {
            if self.is_supervised(info.run)? {
                return Err(Reason::HomeInUse.error(format!("run {} of `{}` goes on", info.run, of.name)));
            }
        }
        Ok(())
    }

    /// Whether the identity has left this home. Its records stay, and it signs nothing here.
    pub fn has_moved(&self, of: &IdentityInfo) -> bool {
        KeyFiles::new(self.home(), of.id).has_moved(of.key_index)
    }

    /// An identity that has left, in order to erase what it left behind. The caller must sign nothing as it.
    pub fn moved_identity(&self, of: &IdentityInfo) -> Result<Identity> {
        let key = KeyFiles::new(self.home(), of.id).load_moved(of.key_index)?;
        Ok(Identity::new(Signer::new(of.clone(), key, self.history(&of.name)?)))
    }

    /// Puts the identity's key out of use, or back into it. A process that has read the key keeps it.
    pub fn set_moved(&self, of: &IdentityInfo, has_moved: bool) -> Result<()> {
        let changed = KeyFiles::new(self.home(), of.id).set_moved(of.key_index, has_moved);
        changed.because(Reason::KeyUnusable, format_args!("renaming the key of `{}`", of.name))
    }
}
