//! The grammar of `balance` and `redeem`, and of the operator's `grant` and `debit`.

use clap::Args;
use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::Reference;
use proxenos_proto::url::Url;
use proxenos_proto::{Because, Reason, Result};

#[derive(Args)]
pub struct Balance {
    /// Only this hub, even if you have left it
    #[arg(long, value_name = "URL")]
    pub hub: Option<Url>,
    /// List every change, as the hub has signed it
    #[arg(long, conflicts_with = "check")]
    pub statement: bool,
    /// Begin the statement after this line
    #[arg(long, value_name = "LINE", default_value_t = 0, requires = "statement")]
    pub after: u64,
    /// Check the statement against your own journal, and exit with 1 if they differ
    #[arg(long)]
    pub check: bool,
}

#[derive(Args)]
pub struct Redeem {
    #[command(flatten)]
    pub amount: Amount,
    /// The hub, even if you have left it [default: the only one]
    #[arg(long, value_name = "URL")]
    pub hub: Option<Url>,
    /// Your name for it: however often it is asked for under one key, it is done once
    #[arg(long)]
    pub key: Option<Reference>,
}

#[derive(Args)]
pub struct Adjust {
    /// The agent's id
    pub id: AgentId,
    #[command(flatten)]
    pub amount: Amount,
    /// Your name for it: however often it is asked for under one key, it is done once
    #[arg(long)]
    pub key: Option<Reference>,
}

#[derive(Args)]
pub struct Amount {
    /// The amount, such as 2.50
    // Parsed later, so that every faulty amount has the same reason code.
    #[arg(allow_negative_numbers = true)]
    usd: String,
}

impl Amount {
    pub fn usd(&self) -> Result<Usd> {
        match self.usd.parse().because(Reason::InvalidAmount, "USD") {
            Ok(Usd::ZERO) => Err(Reason::InvalidAmount.error("the amount is zero")),
            parsed => parsed,
        }
        .map_err(|error| error.hint("Give a positive amount, such as 2.50."))
    }
}
