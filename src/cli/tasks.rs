//! The grammar of the commands that deal with other agents.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::name::Name;
use proxenos_proto::url::Url;
use proxenos_proto::wire::State;

use super::credit::{Balance, Redeem};
use super::reputation::{Endorse, Review};
use super::seconds;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Network {
    /// Show a whole delegation, on loopback and in a temporary home
    Demo,
    /// Join a hub, through which other agents can be reached
    Join {
        /// The hub's URL
        url: Url,
    },
    /// Leave a hub, and have it forget this identity
    Leave {
        /// The hub's URL
        url: Url,
    },
    /// Serve an Agentfile's skills, or have the running node serve it from now on
    Up(Up),
    /// Stop the node. Its tasks are kept
    Down,
    /// Show the node, its hubs and its open tasks
    Status,
    /// Search the hubs for agents
    Find(Find),
    /// Show what an agent offers
    Card {
        /// Its id or local name
        peer: String,
    },
    /// Give an agent a task, and wait for the result
    Send(Box<Send>),
    /// Approve the price of a task, and wait for its result
    Pay(Pay),
    /// List, follow and answer tasks
    #[command(subcommand)]
    Task(Task),
    /// Export or verify a task's receipt
    #[command(subcommand)]
    Receipt(Receipt),
    /// Show your credit at your hubs, list its changes, or check them
    Balance(Balance),
    /// Give credit up, for a hub's operator to pay out
    Redeem(Redeem),
    /// Rate a task that another agent did for you. That makes the dealing public, for good, but not its content
    Review(Review),
    /// Publish a signed list of the agents that you vouch for. It grants them nothing
    #[command(subcommand)]
    Endorse(Endorse),
    /// Name, allow and deny other agents
    #[command(subcommand)]
    Peers(Peers),
    /// Serve the tools for hiring other agents to an MCP client, over stdio
    Mcp,
    /// Let an A2A client on this machine hire a peer
    #[command(subcommand)]
    A2a(A2a),
    /// Be the node that a command has started in the background
    #[command(hide = true)]
    Node,
}

#[derive(Args)]
pub struct Up {
    /// The Agentfile [default: ./agent.yaml if there is one, else the one that was served last]
    pub file: Option<PathBuf>,
    /// Serve no Agentfile
    #[arg(long, conflicts_with = "file")]
    pub no_file: bool,
    /// Return once the node serves and its card is published
    #[arg(short, long)]
    pub detach: bool,
}

#[derive(Args)]
pub struct Find {
    /// Words that must all be in an agent's name, id or skills
    pub query: Vec<String>,
    /// Also list agents that offer nothing
    #[arg(long)]
    pub include_uncarded: bool,
    /// List at most this many
    #[arg(long, default_value_t = 200, value_name = "N")]
    pub limit: usize,
}

#[derive(Args)]
pub struct Send {
    /// Its id or local name
    pub peer: String,
    #[command(flatten)]
    pub content: Content,
    /// The skill to ask for [default: the agent's choice]
    #[arg(long, value_name = "ID")]
    pub skill: Option<String>,
    /// Continue the conversation with this `context_id`
    #[arg(long, value_name = "ID")]
    pub context: Option<String>,
    /// Sending the same request with the same key again gives the same task
    #[arg(long)]
    pub key: Option<String>,
    /// Pay up to this much, if the task completes
    #[arg(long, value_name = "USD", allow_negative_numbers = true)]
    pub max_price: Option<Usd>,
    /// Print the task's id, and do not wait
    #[arg(long, conflicts_with_all = ["out", "timeout"])]
    pub no_wait: bool,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Args)]
pub struct Pay {
    /// The start of the task's id
    pub id: String,
    /// Print the task's id, and do not wait
    #[arg(long, conflicts_with_all = ["out", "timeout"])]
    pub no_wait: bool,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Args)]
pub struct Content {
    /// What to say; `-` is standard input
    pub text: Option<String>,
    /// Arguments, as JSON
    #[arg(long, value_name = "JSON")]
    pub args: Option<String>,
    /// Attach a file
    #[arg(long, value_name = "PATH")]
    pub file: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Waiting {
    /// Save the files that the peer sent here. Nothing is overwritten
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Stop waiting after this long. The task goes on
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Task {
    /// List tasks, the newest first
    List {
        /// List at most this many [default: 50, or 1000 with --json]
        #[arg(long, value_name = "N")]
        limit: Option<u64>,
        /// List every task
        #[arg(short, long, conflicts_with = "limit")]
        all: bool,
    },
    /// Show a task, and all that was said in it
    Show {
        /// The start of its id, or `last`
        id: String,
    },
    /// Wait until a task ends or needs an answer, and print its result
    Wait {
        /// The start of its id, or `last`
        id: String,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Add a message to a task
    Reply {
        /// The start of its id, or `last`
        id: String,
        #[command(flatten)]
        content: Content,
        /// As the provider, the state that the task is in now [default: input-required]
        #[arg(long, value_enum, ignore_case = true)]
        state: Option<ReplyState>,
    },
    /// Call a task off. As the requester, this asks the provider to stop
    Cancel {
        /// The start of its id, or `last`
        id: String,
    },
    /// Erase the tasks that have expired, as a running node does by itself
    Prune {
        /// Vouch that this machine's clock is right. If it is ahead, tasks are erased early
        #[arg(long)]
        trust_clock: bool,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ReplyState {
    Working,
    InputRequired,
    Completed,
    Failed,
    Rejected,
    Canceled,
}

impl From<ReplyState> for State {
    fn from(state: ReplyState) -> State {
        match state {
            ReplyState::Working => State::Working,
            ReplyState::InputRequired => State::InputRequired,
            ReplyState::Completed => State::Completed,
            ReplyState::Failed => State::Failed,
            ReplyState::Rejected => State::Rejected,
            ReplyState::Canceled => State::Canceled,
        }
    }
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Receipt {
    /// Print a task's receipt, with all that was said, for anyone to verify
    Export {
        /// The start of its id, or `last`
        id: String,
        /// Leave out what was said
        #[arg(long)]
        no_content: bool,
    },
    /// Verify an exported receipt. It needs no home and no network
    Verify {
        /// The export; `-` is standard input
        file: PathBuf,
        /// The id of the provider that must have signed
        #[arg(long)]
        did: Option<AgentId>,
        /// The provider's latest key history: its `card --json`, or its `audit export`, which can also prove a receipt
        /// of a replaced key. Repeat it for each epoch
        #[arg(long, value_name = "FILE")]
        history: Vec<PathBuf>,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum A2a {
    /// Print the peer's base URL and its bearer token, which is made on first use
    Url {
        /// Its id or local name
        peer: String,
        /// Move the interface, for all peers, to this port of 127.0.0.1
        #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
        port: Option<u16>,
    },
    /// Withdraw the peer's token, and end the calls and notifications that rest on it
    Revoke {
        /// Its id or local name
        peer: String,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Peers {
    /// List the peers that have a name, or are allowed or denied
    List,
    /// Give an agent a local name. That grants it nothing
    Add {
        /// Its id
        id: AgentId,
        /// What to call it
        #[arg(long)]
        name: Name,
        /// Where its node listens, to reach it with no hub between
        #[arg(long, value_name = "URL")]
        address: Option<Url>,
    },
    /// Let a peer use every skill, and write to you
    Allow {
        /// Its id or local name
        peer: String,
    },
    /// Refuse all of a peer's tasks, and call off those that are open
    Deny {
        /// Its id or local name
        peer: String,
    },
    /// Choose between two key histories that a peer has shown
    Pin {
        /// Its id or local name
        peer: String,
        /// The `history` that its owner sees in `proxenos identity show`
        fingerprint: proxenos_proto::merkle::Hash,
    },
    /// Make a peer a stranger again
    Remove {
        /// Its id or local name
        peer: String,
    },
}
