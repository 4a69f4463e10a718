//! What two agents say to each other. `docs/protocol.md` has the formats.
//!
//! A task is two numbered logs of [`Entry`]s, one for each side. Entries travel in signed [`Letter`]s,
//! and a letter travels in a sealed [`Envelope`], which is all that a hub sees.

mod entry;
mod envelope;
mod facts;
mod file;
mod letter;
mod message;
mod pass;
mod precedence;
mod receipt;
mod seal;
#[cfg(test)]
mod tests;

use jiff::SignedDuration;

pub use self::entry::{Body, Entry, Kind, MAX_ENTRY, MAX_FILES};
pub use self::envelope::{Envelope, Header, MAX_ENVELOPE};
pub use self::facts::{Code, Effect, Role, State};
pub use self::file::{CHUNK, FileRef, MAX_CHUNKS, MAX_FILE, MAX_SEALED_CHUNK};
pub use self::letter::{Letter, Opened, ReplyTo};
pub use self::message::{Artifact, Message, Part};
pub use self::pass::{Grant, Pass};
pub use self::precedence::Precedence;
pub use self::receipt::{Checked, Export, KeyStatus, Place, Receipt, Sandboxed, Transcript};
pub use self::seal::{Day, DayKey, ExpandedKey, OpeningKey, SealingKey};

/// The longest that a letter, or a request that nobody has answered, stays good.
pub const LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);
/// How far two honest clocks may differ.
pub const SKEW: SignedDuration = SignedDuration::from_mins(5);

/// The size that `length` bytes are padded to (Padmé). It leaks O(log log n) bits, and costs at most 12%.
pub const fn padded(length: usize) -> usize {
    if length < 2 {
        return length;
    }
    let exponent = length.ilog2();
    length.next_multiple_of(1 << (exponent - exponent.ilog2() - 1))
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
