//! The table of questions, which changes only together with a journal record.

use proxenos_proto::Result;
use proxenos_proto::journal::Event;
use proxenos_store::rusqlite::types::FromSqlError;
use proxenos_store::rusqlite::{self, Connection, Params, Row, params};
use proxenos_store::{Identity, Tx, parsed, parsed_or_null, query, sql_error};
use serde_json::value::RawValue;

use crate::hosts::{self, Scope};
use crate::record::{Closing, Record};
use crate::{Approval, Glance};

const SELECT: &str = "SELECT id, run, identity, kind, server, subject, digest, approver, asked, expires,
    on_timeout, arguments FROM approvals INDEXED BY waiting WHERE outcome IS NULL";

/// Adds a question, and records that it was asked.
pub fn open(tx: &mut Tx, identity: &Identity, approval: &Approval, salt: Option<[u8; 16]>) -> Result<()> {
    let values = params![
        approval.id,
        approval.run.map(|run| run.to_string()),
        approval.identity.as_str(),
        approval.kind,
        approval.server,
        approval.subject,
        approval.subject_digest,
        salt,
        approval.approver_pubkey.map(|key| key.to_string()),
        approval.asked.to_string(),
        approval.expires.to_string(),
        approval.on_timeout,
        approval.arguments.get(),
    ];
    let insert = "INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, ?)";
    tx.execute(insert, values)?;
    tx.append(identity, approval.run, &Record::asked(approval)).map(drop)
}

/// Closes a question and records how. If it is closed already, does neither and returns false.
pub fn close(tx: &mut Tx, identity: &Identity, approval: &Approval, closing: Closing) -> Result<bool> {
    let record = Record::closed(approval, closing, tx.now());
    let update =
        "UPDATE approvals SET outcome = ?, scope = ?, arguments = NULL WHERE id = ? AND outcome IS NULL";
    if tx.execute(update, (record.name(), record.scope.map(Scope::as_str), &approval.id))? == 0 {
        return Ok(false);
    }
    if record.scope == Some(Scope::Always) {
        hosts::remember(tx, approval)?;
    }
    tx.append(identity, approval.run, &record).map(|_| true)
}

/// The event that closed a question, if one has.
pub fn outcome(sql: &Connection, id: &str) -> Result<Option<String>> {
    sql.prepare_cached("SELECT outcome FROM approvals WHERE id = ?")
        .and_then(|mut query| query.query_row([id], |row| row.get(0)))
        .map_err(sql_error)
}

/// How far the approval of a host reaches. Any other is for once.
pub fn scope(sql: &Connection, id: &str) -> Result<Scope> {
    let select = "SELECT scope FROM approvals WHERE id = ? AND scope NOT NULL";
    Ok(query::one(sql, select, [id], |row| parsed(row, 0))?.unwrap_or(Scope::Once))
}

/// The open questions for which `condition` holds, the oldest first.
pub fn waiting(sql: &Connection, condition: &str, params: impl Params) -> Result<Vec<Approval>> {
    let mut found = query::all(sql, &format!("{SELECT} AND {condition}"), params, approval)?;
    found.sort_by_key(|approval| approval.asked);
    Ok(found)
}

pub fn count(sql: &Connection) -> Result<u64> {
    let select = "SELECT count(*) FROM approvals INDEXED BY waiting WHERE outcome IS NULL";
    Ok(query::one(sql, select, [], |row| row.get(0))?.unwrap_or_default())
}

pub fn most_urgent(sql: &Connection, skipped: u32, limit: u32, most_bytes: u32) -> Result<Vec<Glance>> {
    let select = "SELECT id, run, identity, kind, server, subject, digest, approver, asked, expires, on_timeout,
            iif(octet_length(arguments) <= ?3, arguments, 'null'), octet_length(arguments) <= ?3
        FROM approvals WHERE rowid IN (
            SELECT rowid FROM approvals INDEXED BY waiting WHERE outcome IS NULL ORDER BY expires, id LIMIT ?2 OFFSET ?1
        ) ORDER BY expires, id";
    query::all(sql, select, [skipped, limit, most_bytes], |row| {
        Ok(Glance { approval: approval(row)?, is_whole: row.get(12)? })
    })
}

/// How many of a run's questions, or of those with no run, open or closed, have an id that starts with `prefix`.
pub fn namesakes(sql: &Connection, approval: &Approval, prefix: &str) -> Result<i64> {
    // `g` sorts after every hex digit.
    let count = "SELECT count(*) FROM approvals WHERE id >= ?1 AND id < ?1 || 'g' AND run IS ?2";
    let run = approval.run.map(|run| run.to_string());
    sql.query_row(count, params![prefix, run], |row| row.get(0)).map_err(sql_error)
}

fn approval(row: &Row) -> rusqlite::Result<Approval> {
    Ok(Approval {
        id: row.get(0)?,
        run: parsed_or_null(row, 1)?,
        identity: parsed(row, 2)?,
        kind: row.get(3)?,
        server: row.get(4)?,
        subject: row.get(5)?,
        subject_digest: row.get(6)?,
        approver_pubkey: parsed_or_null(row, 7)?,
        asked: parsed(row, 8)?,
        expires: parsed(row, 9)?,
        on_timeout: row.get(10)?,
        arguments: RawValue::from_string(row.get(11)?).map_err(|cause| FromSqlError::Other(cause.into()))?,
    })
}
