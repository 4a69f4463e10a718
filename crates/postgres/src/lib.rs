//! The way to a PostgreSQL database: its URL, TLS as libpq has it, and errors that are safe to show.

mod address;
mod tls;

use std::error::Error as _;
use std::fmt;

pub use address::Address;
use tokio_postgres::Socket;

/// Carries a client's statements for as long as it is polled.
pub type Driver = tokio_postgres::Connection<Socket, tls::Stream>;

/// What went wrong, in words that hold neither a password nor a row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault(String);

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Fault {
        Fault(match (error.as_db_error(), error.source()) {
            // Its details can quote a row.
            (Some(refusal), _) => refusal.message().into(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fault {}
