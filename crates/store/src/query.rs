//! Queries for the crates that keep tables in the store. Each statement is prepared once.

use proxenos_proto::Result;
use rusqlite::{Connection, OptionalExtension, Params, Row};

use crate::sql_error;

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
