//! The grammar of `hub peer` and `hub clear`.

use clap::{Args, Subcommand};
use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::payment::Reference;
use proxenos_proto::url::Url;

use super::credit::Amount;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum PeerAction {
    /// Federate with a hub, whose operator must do the same; or change a peer's URL and limit
    Add {
        /// Where it is
        url: Url,
        /// Its id, from `proxenos hub status` there
        #[arg(long)]
        id: AgentId,
        /// The most that it may owe this hub, with its open escrows
        #[arg(long, value_name = "USD", default_value_t = Usd::ZERO)]
        credit_limit: Usd,
    },
    /// List the peers, what they owe, and the mail that waits for them
    List,
    /// Forget a peer's agents and the mail for them; its debt stays, and its open escrows run their course
    Remove {
        /// Its id
        id: AgentId,
    },
}

#[derive(Args)]
pub struct Clear {
    /// The peer's id
    pub id: AgentId,
    #[command(flatten)]
    pub amount: Amount,
    /// Its operator has paid you
    #[arg(long, required_unless_present = "paid", conflicts_with = "paid")]
    pub received: bool,
    /// You are about to pay its operator
    #[arg(long)]
    pub paid: bool,
    /// Your name for the payment: however often it is given under one key, it is recorded once
    #[arg(long)]
    pub key: Reference,
}
