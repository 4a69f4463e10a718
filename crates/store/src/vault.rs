//! An identity's keys for single days, in a small file that is overwritten in place.
//!
//! A deleted row lives on in the database's log, so a key that must be erasable cannot be kept there.

use std::fs::File;
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use proxenos_proto::bytes::{Id, Secret};
use proxenos_proto::identity::AgentId;
use proxenos_proto::wire::{Day, OpeningKey};
use proxenos_proto::{Because, Reason, Result};
use zeroize::Zeroizing;

use crate::{home, keys, locked};

/// Divides a sector, so a slot is never torn: a purpose, a day, the key, and zeros.
const SLOT: usize = 64;
const LABEL: &[u8] = b"proxenos-days-v1\n";

/// The file, and what this process last read from it.
pub struct Vault {
    path: PathBuf,
    known: Mutex<Vec<Option<Slot>>>,
}

/// What a day's key is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It opens the first letters of that day.
    Mail = 1,
    /// It encrypts the secrets of some tasks. It has a serial number in place of a day.
    Tasks = 2,
    /// Tokens and digests that never leave this machine come from it. It belongs to no day.
    Local = 3,
    /// It hides the words that tasks are looked up by. It belongs to no day, and outlasts a recovery.
    Index = 4,
}

struct Slot {
    purpose: u8,
    day: Day,
    key: Secret,
    id: Id,
}

impl Vault {
    /// The vault of identity `id`. Nothing is read yet.
    pub fn new(home: &Path, id: AgentId) -> Vault {
        Vault { path: home.join("keys").join(format!("{}.days", id.base32())), known: Mutex::default() }
    }

    /// The key for a day, unless it has been erased.
    pub fn get(&self, purpose: Purpose, day: Day) -> Result<Option<Secret>> {
        self.find(|slot| slot.is(purpose, day))
    }

    /// The mail key that an envelope names.
    pub fn opening_key(&self, id: Id) -> Result<Option<OpeningKey>> {
        Ok(self.find(|slot| slot.purpose == Purpose::Mail as u8 && slot.id == id)?.map(OpeningKey))
    }

    /// The keys for `days`. Those that are missing are made, and are on disk when this returns.
    pub fn ensure(&self, purpose: Purpose, days: RangeInclusive<u32>) -> Result<Vec<Secret>> {
        let all = |slots: &[Option<Slot>]| -> Option<Vec<Secret>> {
            days.clone().map(|day| key_where(slots, |slot| slot.is(purpose, Day(day)))).collect()
        };
        if let Some(keys) = all(&locked(&self.known)) {
            return Ok(keys);
        }
        self.change(|file, slots| {
            for day in days.clone().map(Day) {
                if key_where(slots, |slot| slot.is(purpose, day)).is_none() {
                    let mut bytes = Zeroizing::new([0; SLOT]);
                    bytes[0] = purpose as u8;
                    bytes[1..5].copy_from_slice(&day.0.to_be_bytes());
                    getrandom::fill(&mut bytes[5..37]).map_err(io::Error::other)?;
                    put(file, slots, slots.iter().position(Option::is_none).unwrap_or(slots.len()), &bytes)?;
                }
            }
            Ok(())
        })?;
        all(&locked(&self.known))
            .ok_or_else(|| Reason::KeyUnusable.error("a day's key was erased as it was made"))
    }

    /// The secret that outlasts changes of the identity's key. It is made on first use.
    pub fn local(&self) -> Result<Secret> {
        Ok(self.ensure(Purpose::Local, 0..=0)?.swap_remove(0))
    }

    /// Overwrites the keys of all days before `day`.
    pub fn erase_before(&self, purpose: Purpose, day: Day) -> Result<()> {
        self.erase(purpose, |of| of < day)
    }

    /// Drops the keys that are in memory. They are read again when they are needed.
    pub fn forget(&self) {
        locked(&self.known).clear();
    }

    /// Overwrites the keys of the days that `is_picked`.
    pub fn erase(&self, purpose: Purpose, is_picked: impl Fn(Day) -> bool) -> Result<()> {
        let is_old = |slot: &Slot| slot.purpose == purpose as u8 && is_picked(slot.day);
        if self.find(is_old)?.is_none() {
            return Ok(());
        }
        self.change(|file, slots| {
            while let Some(place) = slots.iter().position(|slot| slot.as_ref().is_some_and(is_old)) {
                put(file, slots, place, &[0; SLOT])?;
            }
            Ok(())
        })
    }

    /// Reads the file again if the key is not known, since another process may have added it.
    fn find(&self, is_wanted: impl Fn(&Slot) -> bool) -> Result<Option<Secret>> {
        let mut known = locked(&self.known);
        if key_where(&known, &is_wanted).is_none() {
            let slots = match keys::open_private(&self.path, File::options().read(true)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
                file => file.and_then(|file| read(&file)),
            };
            *known = slots.because(Reason::KeyUnusable, format_args!("reading {}", self.path.display()))?;
        }
        Ok(key_where(&known, is_wanted))
    }

    fn change(&self, edit: impl FnOnce(&File, &mut Vec<Option<Slot>>) -> io::Result<()>) -> Result<()> {
        let mut known = locked(&self.known);
        let change = |file: &File| {
            let mut slots = read(file)?;
            if slots.is_empty() {
                file.write_all_at(LABEL, 0)?;
                home::sync_directory(self.path.parent().unwrap_or(&self.path))?;
            }
            edit(file, &mut slots)?;
            file.sync_data().map(|()| slots)
        };
        let mut options = File::options();
        let slots = keys::open_private(&self.path, options.read(true).write(true).create(true).mode(0o600))
            .and_then(|file| {
                file.lock()?;
                let slots = change(&file);
                // Closing is not enough: a child that was forked meanwhile shares the descriptor.
                file.unlock().and(slots)
            });
        *known = slots.because(Reason::KeyUnusable, format_args!("writing {}", self.path.display()))?;
        Ok(())
    }
}

impl Slot {
    fn parse(bytes: &[u8; SLOT]) -> Option<Slot> {
        let key = Secret::from(*bytes[5..].first_chunk()?);
        let (day, id) = (Day(u32::from_be_bytes(*bytes[1..].first_chunk()?)), OpeningKey(key.clone()).id());
        (bytes[0] != 0).then_some(Slot { purpose: bytes[0], day, key, id })
    }

    fn is(&self, purpose: Purpose, day: Day) -> bool {
        self.purpose == purpose as u8 && self.day == day
    }
}

fn key_where(slots: &[Option<Slot>], is_wanted: impl Fn(&Slot) -> bool) -> Option<Secret> {
    slots.iter().flatten().find(|slot| is_wanted(slot)).map(|slot| slot.key.clone())
}

fn read(file: &File) -> io::Result<Vec<Option<Slot>>> {
    let mut bytes = Zeroizing::new(vec![0; file.metadata()?.len().try_into().map_err(io::Error::other)?]);
    file.read_exact_at(&mut bytes, 0)?;
    if !bytes.is_empty() && !bytes.starts_with(LABEL) {
        return Err(io::Error::other("it is not a file of day keys"));
    }
    Ok(bytes.as_chunks().0.iter().skip(1).map(Slot::parse).collect())
}

fn put(file: &File, slots: &mut Vec<Option<Slot>>, place: usize, bytes: &[u8; SLOT]) -> io::Result<()> {
    file.write_all_at(bytes, ((place + 1) * SLOT) as u64)?;
    slots.resize_with(slots.len().max(place + 1), || None);
    slots[place] = Slot::parse(bytes);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_share_keys_and_an_erased_one_leaves_the_file() {
        let home = tempfile::tempdir().unwrap();
        home::make_private(&home.path().join("keys")).unwrap();
        let [one, other] = [(); 2].map(|()| Vault::new(home.path(), AgentId::from_bytes([1; 32])));
        let keys = one.ensure(Purpose::Mail, 10..=11).unwrap();
        let for_tasks = other.ensure(Purpose::Tasks, 10..=10).unwrap();
        assert_eq!(other.ensure(Purpose::Mail, 11..=12).unwrap()[0], keys[1]);
        assert_eq!(other.opening_key(OpeningKey(keys[0].clone()).id()).unwrap().unwrap().0, keys[0]);

        let holds = |key: &Secret| std::fs::read(&one.path).unwrap().windows(32).any(|bytes| bytes == *key.0);
        one.erase_before(Purpose::Mail, Day(11)).unwrap();
        assert_eq!([&keys[0], &keys[1], &for_tasks[0]].map(holds), [false, true, true]);
        assert_eq!(one.get(Purpose::Mail, Day(10)).unwrap(), None);
        one.ensure(Purpose::Mail, 13..=13).unwrap();
        assert_eq!(std::fs::metadata(&one.path).unwrap().len(), 5 * SLOT as u64);
    }
}
