//! Paying for a task through escrow at a hub. `docs/protocol.md` has the formats.
//!
//! The payer signs one [`Authorization`]. Its own hub alone moves that from held to captured or released,
//! and says so in a [`Settlement`]. Both travel inside [`x402`]'s objects.

mod account;
mod escrow;
mod note;
#[cfg(test)]
mod tests;
pub mod x402;

use jiff::SignedDuration;

pub use self::account::{
    Attested, Balance, Line, Movement, PageAfter, Redeemed, Redemption, Reference, STATEMENT_PAGE, Statement,
};
pub use self::escrow::{Authorization, Escrow, Outcome, Settlement};
pub use self::note::{Note, Status};
pub use self::x402::{Payment, Quote};

/// The longest that money stays in escrow.
pub const MAX_ESCROW: SignedDuration = SignedDuration::from_hours(24);
