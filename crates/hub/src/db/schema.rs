//! Numbered migrations. One that has been released never changes.

use proxenos_proto::{Reason, Result};

use super::{Location, Place, Tx};

struct Migration {
    sqlite: &'static str,
    postgres: &'static str,
}

const MIGRATIONS: &[Migration] = &[
    Migration {
        sqlite: include_str!("../../migrations/sqlite/0001_hub.sql"),
        postgres: include_str!("../../migrations/postgres/0001_hub.sql"),
    },
    Migration {
        sqlite: include_str!("../../migrations/sqlite/0002_ledger.sql"),
        postgres: include_str!("../../migrations/postgres/0002_ledger.sql"),
    },
    Migration {
        sqlite: include_str!("../../migrations/sqlite/0003_federation.sql"),
        postgres: include_str!("../../migrations/postgres/0003_federation.sql"),
    },
    Migration {
        sqlite: include_str!("../../migrations/sqlite/0004_incidents.sql"),
        postgres: include_str!("../../migrations/postgres/0004_incidents.sql"),
    },
];

pub(super) fn migrate(tx: &mut Tx, location: &Location, may_create: bool) -> Result<()> {
    let is_sqlite = matches!(location.0, Place::Sqlite(_));
    let has_format = match is_sqlite {
        true => "SELECT count(*) FROM sqlite_schema WHERE name = 'hub_format'",
        false => "SELECT count(to_regclass('hub_format'))",
    };
    let version = match tx.one(has_format, &[])? {
        0_u32 if !may_create => return Err(location.has_no_hub()),
        0 => {
            tx.connection.script(
                "CREATE TABLE hub_format (version BIGINT NOT NULL); INSERT INTO hub_format VALUES (0)",
            )?;
            0
        }
        _ => tx.one::<u32>("SELECT version FROM hub_format", &[])? as usize,
    };
    let Some(missing) = MIGRATIONS.get(version..) else {
        let message =
            format!("{location} has format {version}, and this version reads up to {}", MIGRATIONS.len());
        return Err(Reason::FormatTooNew.error(message));
    };
    for migration in missing {
        tx.connection.script(if is_sqlite { migration.sqlite } else { migration.postgres })?;
        tx.execute("UPDATE hub_format SET version = version + 1", &[])?;
    }
    Ok(())
}
