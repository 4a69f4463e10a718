//! The node's tables. Every row belongs to one identity.

pub mod entries;
pub mod hubs;
pub mod papers;
pub mod refusals;
pub mod tasks;

use proxenos_proto::{Because, Reason, Result};
use proxenos_store::rusqlite::{self, Connection, OptionalExtension, Params, Row};
use proxenos_store::sql_error;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The first row of a query, if it has one.
pub fn one<T>(
    sql: &Connection,
    query: &str,
    params: impl Params,
    read: impl FnOnce(&Row) -> rusqlite::Result<T>,
) -> Result<Option<T>> {
    sql.prepare_cached(query)
        .and_then(|mut query| query.query_row(params, read).optional())
        .map_err(sql_error)
}

/// All rows of a query.
pub fn all<T>(
    sql: &Connection,
    query: &str,
    params: impl Params,
    read: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    sql.prepare_cached(query)
        .and_then(|mut query| query.query_map(params, read)?.collect())
        .map_err(sql_error)
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).because(Reason::StoreUnavailable, "writing to the store")
}

pub fn from_json<T: DeserializeOwned>(json: impl AsRef<[u8]>) -> Result<T> {
    serde_json::from_slice(json.as_ref()).because(Reason::StoreUnavailable, "reading the store")
}
