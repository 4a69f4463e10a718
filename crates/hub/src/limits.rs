//! Every bound that the hub sets for itself. `docs/hub.md` has them as a table.

use std::time::Duration;

use jiff::SignedDuration;
use proxenos_proto::hub::{KEY_DAYS, MAX_BATCH_BYTES};

use crate::Quota;
use crate::tables::membership::Door;
use crate::tables::totals::Capacity;

/// How much a hub stores, unless its operator says otherwise.
pub const DEFAULT_MAX_STORAGE_MB: u64 = 64 << 10;
/// How many members an open hub takes by itself, unless its operator says otherwise.
pub const DEFAULT_MAX_MEMBERS: u64 = 100_000;
pub const DEFAULT_QUOTA: Quota = Quota { file_bytes: 8 << 30, mail_bytes: 1 << 30, envelopes: 100_000 };
/// What a chunk counts as at least, so that a quota bounds the number of rows too.
pub const MIN_CHUNK_CHARGE: u64 = 16 << 10;

pub const MAX_PENDING: u64 = 1000;
/// An agent with a longer history is not listed as pending, and joins after it has been admitted.
pub const MAX_PENDING_HISTORY: usize = 32 << 10;
pub const MAX_NAME: usize = 256;
pub const MAX_DAY_KEYS: usize = KEY_DAYS as usize + 2;
pub const MAX_DAY_KEY: usize = 4 << 10;
pub const MAX_QUERY: usize = 1 << 10;
pub const MAX_QUERY_WORDS: usize = 32;
pub const MAX_PAGE_BYTES: usize = 4 << 20;
pub const MAX_REVIEWS_BY_MEMBER: u64 = 10_000;
/// By one member, of one provider.
pub const MAX_REVIEWS_OF_ONE: u64 = 100;
pub const MAX_CHECKPOINT: usize = 512;
/// The epochs of one agent that are witnessed. Each change of key adds room, so a thief cannot use it all up.
pub const MAX_HEADS: u64 = 256;
pub const HEADS_PER_KEY: u64 = 4;

/// For each payer: escrows that were released without ever being held.
pub const MAX_VOID_ESCROWS: u64 = 1000;
/// For each agent.
pub const MAX_REFUSED_REDEMPTIONS: u64 = 100;
/// For how long one of those stays at least: well beyond the life of the proof that came with it.
pub const REFUSAL_KEPT: Duration = Duration::from_secs(3600);
pub const MAX_REDEMPTION: usize = 1 << 10;
/// What each counts as in the hub's storage, with its postings and lines.
pub const ESCROW_CHARGE: u64 = 2 << 10;
pub const REDEMPTION_CHARGE: u64 = 4 << 10;

/// For each peer hub: what is kept of its agents and reviews, and what an agent counts as beside its bytes.
pub const PEER_DIRECTORY_BYTES: u64 = 4 << 30;
pub const FOREIGNER_CHARGE: u64 = 1 << 10;
/// For each lane of the queue to each peer hub.
pub const PEER_QUEUE_BYTES: u64 = 4 << 30;
pub const PEER_QUEUE_ENVELOPES: u64 = 400_000;
/// A batch, and a waybill that was as large as a request's headers.
pub const MAX_PARCEL_BATCH: usize = MAX_BATCH_BYTES + 2 * MAX_BUFFER;
/// How long mail waits when its mailbox at a peer hub is full.
pub const MIN_POSTPONEMENT: Duration = Duration::from_secs(1);
pub const MAX_POSTPONEMENT: Duration = Duration::from_secs(60);
/// How long other replicas leave a peer's mail to the one that last forwarded some.
pub const COURIER_TURN: Duration = Duration::from_secs(3);
/// A page of the feed ends with the change that takes it beyond either.
pub const FEED_PAGE: u32 = 64;
pub const FEED_PAGE_BYTES: usize = 1 << 20;
/// At once, to each peer hub.
pub const MAX_PEER_QUESTIONS: usize = 32;
pub const MAX_PEER_DOWNLOADS: usize = 8;
pub const LOCATIONS_KEPT: usize = 4096;
/// For an unknown agent. A node waits a little longer for its look-up.
pub const SEEK_TIMEOUT: Duration = Duration::from_secs(2);
pub const LOCATE_TIMEOUT: Duration = Duration::from_secs(5);
pub const PAYMENT_TIMEOUT: Duration = Duration::from_secs(20);
/// On each peer hub.
pub const MAX_OPEN_CLAIMS: u64 = 10_000;
/// Between two questions about an open claim.
pub const MIN_CLAIM_PAUSE: Duration = Duration::from_secs(2);
pub const MAX_CLAIM_PAUSE: Duration = Duration::from_secs(30);

pub const STRANGER_MAIL: Rate = Rate { burst: 1000, per_second: 200 };
pub const KNOWN_MAIL: Rate = Rate { burst: 50_000, per_second: 20_000 };
/// A member's requests other than sending mail.
pub const MEMBER_CALLS: Rate = Rate { burst: 20_000, per_second: 10_000 };
/// A member's reviews and lists of endorsements.
pub const STATEMENTS: Rate = Rate { burst: 200, per_second: 2 };
/// A member's checkpoints, each of which costs a sync.
pub const HEADS: Rate = Rate { burst: 1000, per_second: 10 };
/// Requests from one public address that prove no membership.
pub const ANONYMOUS_CALLS: Rate = Rate { burst: 5000, per_second: 1000 };
/// Requests from one address to be admitted to a closed hub.
pub const ASKING: Rate = Rate { burst: 100, per_second: 2 };
/// Notes for the operator about one caller, or about all that are unknown.
pub const INCIDENTS: Rate = Rate { burst: 10, per_second: 1 };
/// How many callers are remembered for each kind of incident.
pub const MAX_INCIDENTS: u64 = 1000;

pub const MAX_CONNECTIONS: usize = 20_000;
pub const MAX_SEARCHES: usize = 4;
/// Threads that check signatures. More would only take turns, and leave less for mail.
pub const MAX_VERIFIERS: usize = 2;
pub const MAX_WAITS_PER_MEMBER: usize = 16;
/// This bounds a request's headers too.
pub const MAX_BUFFER: usize = 32 << 10;
/// A body or an answer of this size needs no room, since the number of connections bounds their sum.
pub const SMALL_BODY: usize = 16 << 10;
/// The memory for larger ones, for each class of caller.
pub const ROOM: usize = 64 << 20;
/// The part of it that one account can hold.
pub const ROOM_PER_ACCOUNT: usize = MAX_BATCH_BYTES + (3 << 20);

/// For a TLS handshake, for headers, and between requests. Clients give up idle connections sooner.
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
pub const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a transfer keeps its room while others wait for some.
pub const CROWDED_TIMEOUT: Duration = Duration::from_secs(5);
/// From one request's headers to the next one's, so also for a client that does not read its answer.
pub const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(120);

pub const SWEEP_PAUSE: Duration = Duration::from_secs(60);

/// How far strangers can fill a node's listener. The largest file fits.
pub const VISITORS_DOOR: Door = Door { is_open: true, max_members: 10_000, capacity: Capacity(8 << 30) };
/// The same for its host, and the peers that the host has allowed.
pub const FRIENDS_DOOR: Door = Door { is_open: true, max_members: u64::MAX, capacity: Capacity(32 << 30) };
/// How long after it last joined a visitor is forgotten. Its mail has expired by then.
pub const VISITORS_STAY: SignedDuration = SignedDuration::from_hours(24 * KEY_DAYS as i64);
/// The rest of a node's descriptors are for its work.
pub const MAX_VISITS: usize = 2048;

/// How often something may happen.
#[derive(Debug, Clone, Copy)]
pub struct Rate {
    pub burst: u32,
    pub per_second: u32,
}
