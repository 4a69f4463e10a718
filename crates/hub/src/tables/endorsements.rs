//! Each member's latest list of endorsements, kept as it was signed. An expired one still shuts out those before.

use jiff::Timestamp;
use proxenos_proto::history::{History, SignedEvent};
use proxenos_proto::hub::{Edition, Endorsements, ServedList};
use proxenos_proto::identity::AgentId;
use proxenos_proto::signed::Signed;
use proxenos_proto::{Reason, Result};

use super::totals::{self, Capacity, Priority};
use super::{agents, to_json};
use crate::db::{Json, Tx};

/// A list that is within its bounds, and signed by its publisher's newest key.
pub struct Verified {
    edition: Edition,
    signed: Vec<u8>,
    history: History,
}

impl Verified {
    pub fn new(signed: &Signed<Endorsements>, publisher: Vec<SignedEvent>, now: Timestamp) -> Result<Self> {
        let history = History::verify(publisher)?;
        let edition = signed.verify(&history)?;
        edition.check_new(now)?;
        signed.open(history.key())?;
        Ok(Verified { edition, signed: to_json(signed)?, history })
    }
}

pub fn publish(tx: &mut Tx, capacity: Capacity, list: Verified) -> Result<()> {
    let Verified { edition: Edition { list, key }, signed, history } = list;
    let (id, issued) = (list.publisher, list.issued.as_microsecond());
    agents::check_unchanged(tx, &history)?;
    if !agents::is_member(tx, id)? {
        return Err(agents::not_member(id));
    }
    let sql = "SELECT key_index, issued, signed FROM endorsements WHERE publisher = $1";
    let old_size = match tx.first::<(u32, Timestamp, Vec<u8>)>(sql, &[&id])? {
        Some((_, _, stored)) if stored == signed => return Ok(()),
        Some((index, time, _)) if (index as usize, time.as_microsecond()) >= (key.index, issued) => {
            return Err(Reason::EndorsementsInvalid.error(format!("the hub has a later list, of {time}")));
        }
        stored => stored.map_or(0, |(_, _, stored)| stored.len()),
    };
    capacity.check(tx, Priority::Directory, signed.len().saturating_sub(old_size) as u64)?;

    withdraw(tx, id)?;
    tx.execute(
        "INSERT INTO endorsements (publisher, key_index, issued, size, signed) VALUES ($1, $2, $3, $4, $5)",
        &[&id, &key.index, &issued, &signed.len(), &signed],
    )?;
    totals::count_directory(tx, signed.len() as i64)
}

pub fn withdraw(tx: &mut Tx, publisher: AgentId) -> Result<()> {
    match tx.first::<i64>("DELETE FROM endorsements WHERE publisher = $1 RETURNING size", &[&publisher])? {
        Some(size) => totals::count_directory(tx, -size),
        None => Ok(()),
    }
}

/// The history comes even without a list, since it may say that an earlier list's key was stolen.
pub fn look_up(tx: &mut Tx, publisher: AgentId) -> Result<ServedList> {
    let list: Option<Json<_>> =
        tx.first("SELECT signed FROM endorsements WHERE publisher = $1", &[&publisher])?;
    Ok(ServedList { history: agents::history(tx, publisher)?, list: list.map(|list| list.0) })
}
