//! Where a hub's database is. It is shown without its password.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use proxenos_postgres::Address;
use proxenos_proto::{Because, Error, Reason, Result};

/// A SQLite file, or a PostgreSQL database.
#[derive(Clone)]
pub struct Location(pub(super) Place);

#[derive(Clone)]
pub(super) enum Place {
    Sqlite(PathBuf),
    Postgres(Box<Address>),
}

impl Location {
    /// The database of the hub that lives in `home`.
    pub fn in_home(home: &Path) -> Location {
        Location(Place::Sqlite(home.join("hub/hub.db")))
    }

    pub(super) fn has_no_hub(&self) -> Error {
        Reason::NoHub
            .error(format!("there is no hub in {self}"))
            .hint("Start one with `proxenos hub serve`, or name its database with `--database`.")
    }
}

impl FromStr for Location {
    type Err = Error;

    fn from_str(text: &str) -> Result<Location> {
        // The text is not quoted, since it may hold a password.
        let invalid = || Reason::Usage.error("a database is PATH, sqlite:PATH, or a valid postgres:// URL");
        if Address::is_url(text) {
            return Ok(Location(Place::Postgres(Box::new(
                text.parse().because(Reason::Usage, "the database")?,
            ))));
        }
        let path = match text.strip_prefix("sqlite:") {
            Some(path) => path.strip_prefix("//").unwrap_or(path),
            None if text.contains(":/") || text.contains("password=") => return Err(invalid()),
            None => text,
        };
        // An absolute path is never one of SQLite's special names, such as `:memory:`.
        Ok(Location(Place::Sqlite(std::path::absolute(path).map_err(|_| invalid())?)))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Sqlite(path) => path.display().fmt(f),
            Place::Postgres(address) => address.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_never_shown() {
        let shown =
            |text: &str| text.parse().map_or_else(|error: Error| error.message, |l: Location| l.to_string());
        assert_eq!(shown("postgres://hub:hunter2@db.test/mail"), "postgres://db.test:5432/mail");
        assert_eq!([shown("sqlite:/a/b"), shown("sqlite:///a/b"), shown("/a/b")], ["/a/b"; 3]);
        for text in [
            "postgresql://db.test/mail?password=hunter2",
            "postgres://hub:a@hunter2@db.test/mail",
            "postgres://db.test/mail?hunter2=1",
            "postgress://hub:hunter2@db.test",
            "host=db.test password=hunter2",
        ] {
            assert!(!shown(text).contains("hunter2"), "{text}");
        }
    }
}
