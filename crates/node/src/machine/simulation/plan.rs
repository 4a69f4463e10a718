//! What a seed decides before its schedule begins. Each kind of fault is left out of many schedules,
//! since faults that are always there hide one another.

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use proxenos_policy::InboundPolicy;
use proxenos_proto::wire::MAX_FILE;

use crate::machine::Standing;
use crate::machine::fixtures::{FILE_ROOM, START};

#[derive(Debug)]
pub struct Plan {
    pub skill: Option<&'static str>,
    pub inbound: InboundPolicy,
    pub standing: Standing,
    pub patience: Option<SignedDuration>,
    /// The bytes of files that the requester takes.
    pub file_room: u64,
    /// How many entries fit in a letter.
    pub letter_room: usize,
    /// Whether nobody answers or approves, and skills hang for longer than a task lives.
    pub is_deserted: bool,
    pub has_price: bool,
    pub has_funds: bool,
    /// Whether the hub answers nothing about an escrow until that has expired.
    pub has_hub_outage: bool,
    /// When faults stop.
    pub heals: Timestamp,
    /// This and the rest are chances, in percent.
    pub loss: u8,
    pub repeat: u8,
    pub delay: u8,
    pub crash: u8,
    pub files: u8,
}

impl Plan {
    pub fn new(rng: &mut Rng) -> Plan {
        use {InboundPolicy::*, Standing::*};
        let is_deserted = rng.u8(..80) == 0;
        // Probing a deserted task every few seconds for a week would only make the test slow.
        let minutes = if is_deserted { pick(rng, [0, 360]) } else { pick(rng, [0, 1, 1, 15, 15]) };
        let skill = pick(rng, [None, Some("public"), Some("private"), Some("idempotent")]);
        Plan {
            skill,
            has_price: skill.is_some() && rng.u8(..3) == 0,
            has_funds: rng.u8(..10) > 0,
            has_hub_outage: rng.u8(..10) == 0,
            inbound: pick(rng, [Closed, Approve, Approve, Open]),
            standing: pick(rng, [Stranger, Stranger, Allowed]),
            patience: (minutes > 0).then(|| SignedDuration::from_mins(minutes)),
            file_room: pick(rng, [MAX_FILE, MAX_FILE, FILE_ROOM / 2]),
            letter_room: pick(rng, [1, 2, usize::MAX]),
            is_deserted,
            heals: START + SignedDuration::from_secs(pick(rng, [1, 20, 300, 3600])),
            loss: pick(rng, [0, 10, 50]),
            repeat: pick(rng, [0, 30]),
            delay: pick(rng, [0, 10, 50]),
            crash: pick(rng, [0, 3, 12]),
            files: pick(rng, [0, 40]),
        }
    }
}

pub fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

/// A time of up to `most`, as likely to be of one order of magnitude as of any other.
pub fn span(rng: &mut Rng, most: SignedDuration) -> SignedDuration {
    let most = i64::try_from(most.as_millis()).unwrap();
    let scale = most >> rng.u32(..=most.ilog2());
    SignedDuration::from_millis(rng.i64(scale / 2..=scale))
}
