//! The Agentfiles whose content the operator has confirmed.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use proxenos_proto::Result;

use crate::query::one;
use crate::{Durability, Store};

impl Store {
    /// Whether this is the content that was last confirmed at `path`. Paths are compared as given.
    pub fn is_trusted(&self, path: &Path, sha256: &[u8; 32]) -> Result<bool> {
        let select = "SELECT 1 FROM trusted_files WHERE path = ? AND sha256 = ?";
        Ok(self.read(|sql| one(sql, select, (path.as_os_str().as_bytes(), sha256), |_| Ok(())))?.is_some())
    }

    /// Confirms this content at `path`, in place of any earlier one.
    pub fn trust(&self, path: &Path, sha256: &[u8; 32]) -> Result<()> {
        let row = (path.as_os_str().as_bytes().to_vec(), *sha256);
        self.write(Durability::Synced, |tx| tx.execute("REPLACE INTO trusted_files VALUES (?, ?)", row))
            .wait()
            .map(drop)
    }
}
