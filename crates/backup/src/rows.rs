//! One identity's rows, copied from one database to another.
//!
//! The schema itself says whose a row is, so a new table travels without being listed here. One whose owner
//! cannot be told is an error, and is not left behind unnoticed.

use std::collections::BTreeMap;
use std::path::Path;

use proxenos_proto::name::Name;
use proxenos_proto::{Reason, Result};
use proxenos_store::query::{all, one};
use proxenos_store::rusqlite::{self, Connection, params_from_iter};
use proxenos_store::settings::Key;
use proxenos_store::{Durability, IdentityInfo, SEQ_BITS, Store, Tx, sql_error};

/// They describe the machine, or matter only for minutes.
const LEFT_BEHIND: [&str; 5] = ["trusted_files", "remembered_hosts", "peer_calls", "collector", "exported"];
/// Where a home's records go, and what it has turned off, are no part of an identity.
const TRAVELS: &str = "key NOT IN ('otlp', 'otlp_headers', 'devices', 'console')";
const ITS_JOURNALS: &str = "(SELECT number FROM journals WHERE identity = ?1)";
const ITS_TASKS: &str = "(SELECT number FROM tasks WHERE identity = ?1)";
/// Where the number of a task begins, in the place of an entry.
const TASK_SHIFT: u32 = 21;

struct Table {
    name: String,
    /// Each with whether it holds integers.
    columns: Vec<(String, bool)>,
}

/// How rows change on their way: they get a name, and numbers above those that are taken.
struct Placement<'a> {
    name: &'a Name,
    journals: i64,
    tasks: i64,
}

/// Makes a database in `home` that holds one identity of `store`.
pub fn extract(store: &Store, info: &IdentityInfo, home: &Path) -> Result<()> {
    let (extract, info) = (Store::open(&home.join("extract"))?, info.clone());
    transfer(store, &extract, move |from, tx| {
        copy_shared_settings(from, tx)?;
        replace_identity(from, &info, tx, &info.name)
    })?;
    // An archive holds no write-ahead log.
    extract.snapshot(home)
}

/// Runs `job` on one snapshot of `from`, in one transaction of `to`.
pub fn transfer(
    from: &Store,
    to: &Store,
    job: impl FnOnce(&Connection, &Tx) -> Result<()> + Send + 'static,
) -> Result<()> {
    let from = from.clone();
    to.write(Durability::Synced, move |tx| from.read(|sql| job(sql, tx))).wait()
}

/// Copies the identity's rows under `name`, in place of those of its own that were there.
pub fn replace_identity(from: &Connection, info: &IdentityInfo, tx: &Tx, name: &Name) -> Result<()> {
    let (to, select) = (tx.sql(), "SELECT name FROM identities WHERE (name = ?) != (id = ?)");
    if let Some(other) = one(to, select, (name.as_str(), info.id.to_string()), |row| row.get::<_, String>(0))?
    {
        return Err(Reason::AlreadyExists.error(format!("there is already an identity named `{other}`")));
    }
    let tables = tables(to)?;
    for table in &tables {
        tx.execute(&format!("DELETE FROM {} WHERE {}", table.name, table.filter()?), [name.as_str()])?;
    }
    let highest = |table| -> Result<i64> {
        let select = format!("SELECT coalesce(max(number), 0) FROM {table}");
        Ok(one(to, &select, [], |row| row.get(0))?.unwrap_or_default())
    };
    let placement = Placement { name, journals: highest("journals")?, tasks: highest("tasks")? };
    for table in &tables {
        let values: Vec<_> = table.columns.iter().map(|column| placement.of(&table.name, column)).collect();
        // Without an index, rows come in the order in which they were made.
        let (values, filter) = (values.join(", "), table.filter()?);
        let select = format!("SELECT {values} FROM {} NOT INDEXED WHERE {filter}", table.name);
        copy(from, &select, info.name.as_str(), to, &table.name).map_err(sql_error)?;
    }
    Ok(())
}

/// Replaces the settings that hold for a whole home.
pub fn copy_shared_settings(from: &Connection, tx: &Tx) -> Result<()> {
    tx.execute(&format!("DELETE FROM settings WHERE identity = '' AND {TRAVELS}"), [])?;
    let select = format!("SELECT * FROM settings WHERE identity = ? AND {TRAVELS}");
    copy(from, &select, "", tx.sql(), "settings").map_err(sql_error)
}

/// The home's SOCKS5 proxy as it is stored, with its login.
pub fn proxy(store: &Store) -> Result<Option<String>> {
    let select = "SELECT value FROM settings WHERE identity = '' AND key = ?";
    store.read(|sql| one(sql, select, [Key::Socks5.as_str()], |row| row.get(0)))
}

/// Records nothing, since a journal that has come out of an archive must not grow before its new epoch.
pub fn set_proxy(store: &Store, proxy: String) -> Result<()> {
    let (insert, row) = ("INSERT OR REPLACE INTO settings VALUES ('', ?, ?)", (Key::Socks5.as_str(), proxy));
    store.write(Durability::Synced, move |tx| tx.execute(insert, row).map(drop)).wait()
}

/// A host that was forgotten since the backup must not come back with it.
pub fn forget_hosts(store: &Store) -> Result<()> {
    store.write(Durability::Synced, |tx| tx.execute("DELETE FROM remembered_hosts", []).map(drop)).wait()
}

/// The number of records in each of an identity's epochs.
pub fn journal_sizes(sql: &Connection, name: &Name) -> Result<BTreeMap<u32, u64>> {
    let select = format!(
        "SELECT epoch, (SELECT count(*) FROM records
            WHERE place BETWEEN number << {SEQ_BITS} AND ((number + 1) << {SEQ_BITS}) - 1)
        FROM journals WHERE identity = ?"
    );
    Ok(all(sql, &select, [name.as_str()], |row| row.try_into())?.into_iter().collect::<BTreeMap<u32, u64>>())
}

impl Table {
    /// The condition for the rows of the identity `?1`.
    fn filter(&self) -> Result<String> {
        Ok(match self.name.as_str() {
            _ if self.has("identity", false) => "identity = ?1".into(),
            "identities" => "name = ?1".into(),
            "records" => format!("place >> {SEQ_BITS} IN {ITS_JOURNALS}"),
            "entries" => format!("place >> {TASK_SHIFT} IN {ITS_TASKS}"),
            _ if self.has("journal", true) => format!("journal IN {ITS_JOURNALS}"),
            _ if self.has("task", true) => format!("task IN {ITS_TASKS}"),
            _ if self.has("run", false) => "run IN (SELECT run FROM runs WHERE identity = ?1)".into(),
            name => return Err(Reason::StoreUnavailable.error(format!("the table {name} names no identity"))),
        })
    }

    fn has(&self, column: &str, is_integer: bool) -> bool {
        self.columns.contains(&(column.into(), is_integer))
    }
}

impl Placement<'_> {
    /// The expression that gives a column's new value.
    fn of(&self, table: &str, (column, is_integer): &(String, bool)) -> String {
        let added = match (table, column.as_str()) {
            (_, "identity") | ("identities", "name") => {
                return format!("'{}'", self.name.as_str().replace('\'', "''"));
            }
            _ if !is_integer => return format!("\"{column}\""),
            ("journals", "number") | (_, "journal") => self.journals,
            ("records", "place") | ("runs", "first_place" | "last_place") => self.journals << SEQ_BITS,
            ("tasks", "number") | (_, "task") => self.tasks,
            ("entries", "place") => self.tasks << TASK_SHIFT,
            // Nothing refers to it, so the database picks the next.
            (_, "number") => return "NULL".into(),
            _ => 0,
        };
        format!("\"{column}\" + {added}")
    }
}

/// Those that find their identity through another table come before it.
fn tables(sql: &Connection) -> Result<Vec<Table>> {
    let select = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'";
    let names = all(sql, select, [], |row| row.get::<_, String>(0))?;
    let describe = |name: String| {
        let select = "SELECT name, type = 'INTEGER' FROM pragma_table_info(?) ORDER BY cid";
        Ok(Table { columns: all(sql, select, [&name], |row| row.try_into())?, name })
    };
    let travels = |name: &String| !LEFT_BEHIND.contains(&name.as_str());
    let mut tables = names.into_iter().filter(travels).map(describe).collect::<Result<Vec<_>>>()?;
    tables.sort_by_key(|table| table.has("identity", false));
    Ok(tables)
}

fn copy(from: &Connection, select: &str, owner: &str, to: &Connection, table: &str) -> rusqlite::Result<()> {
    let mut select = from.prepare(select)?;
    let width = select.column_count();
    let mut insert = to.prepare(&format!("INSERT INTO {table} VALUES ({})", vec!["?"; width].join(", ")))?;
    let mut rows = select.query([owner])?;
    while let Some(row) = rows.next()? {
        let values = (0..width).map(|column| row.get_ref(column));
        insert.execute(params_from_iter(values.collect::<rusqlite::Result<Vec<_>>>()?))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_table_says_whose_its_rows_are() {
        let home = tempfile::tempdir().unwrap();
        let tables = Store::open(home.path()).unwrap().read(tables).unwrap();
        assert!(tables.iter().any(|table| table.name == "spend"));
        assert_eq!(tables.iter().find_map(|table| table.filter().err()), None);
    }
}
