//! The grammar of `hub`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand, value_parser};
use proxenos_hub::{DEFAULT_MAX_MEMBERS, DEFAULT_MAX_STORAGE_MB};
use proxenos_proto::identity::AgentId;
use proxenos_proto::url::Url;

use super::address;
use super::credit::Adjust;
use super::federation::{Clear, PeerAction};

#[derive(Args)]
pub struct Hub {
    /// PATH, sqlite:PATH or postgres://... [default: hub/hub.db in $PROXENOS_HOME]
    // Parsed later, because clap would quote a faulty value, and it may hold a password.
    #[arg(long, global = true, value_name = "URL", env = "PROXENOS_HUB_DATABASE", hide_env_values = true)]
    pub database: Option<String>,
    #[command(subcommand)]
    pub action: HubAction,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum HubAction {
    /// Serve a hub, until SIGTERM or Ctrl-C
    Serve(Box<Serve>),
    /// Show the hub's id, and what it holds
    Status,
    /// List the agents that wait to be admitted
    Pending,
    /// Let an agent in, before or after it asks
    Admit {
        /// Its id
        id: AgentId,
    },
    /// List the members, and the agents that are admitted or revoked
    Agents,
    /// Shut an agent out, and delete its profile, mail and files
    Revoke {
        /// Its id
        id: AgentId,
    },
    /// Show or change what an agent may store
    Quota(Quota),
    /// Give an agent credit
    Grant(Adjust),
    /// Take credit from an agent
    Debit(Adjust),
    /// Show the totals, open escrows and redemptions, and check every balance against the postings
    Ledger,
    /// Federate with other hubs
    #[command(subcommand)]
    Peer(PeerAction),
    /// Record a payment, made outside, between you and a peer hub's operator
    Clear(Clear),
    /// Replace the hub's key; its id stays, and running replicas follow
    Rotate {
        #[command(flatten)]
        key: KeyFile,
        /// Declare in the key history that the earlier keys were stolen
        #[arg(long)]
        stolen: bool,
        /// Change the key file alone, and leave the database to the first replica that gets the new key
        #[arg(long)]
        offline: bool,
    },
    /// Write the current key without its seed, for servers that are not to hold the later keys
    ExportKey {
        #[command(flatten)]
        key: KeyFile,
        /// A new file
        file: PathBuf,
    },
}

#[derive(Args)]
pub struct KeyFile {
    /// The hub's key, which `hub serve` makes on first use [default: hub/hub.key in $PROXENOS_HOME]
    #[arg(long, value_name = "FILE")]
    pub key_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Serve {
    /// The address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub listen: SocketAddr,
    /// Let anyone join who has not been revoked
    #[arg(long)]
    pub open: bool,
    #[command(flatten)]
    pub key: KeyFile,
    /// Serve /healthz, /readyz and /metrics here, with no login
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub admin_listen: Option<SocketAddr>,
    /// The URL to announce, if agents reach the hub by a name or through a proxy
    #[arg(long)]
    pub url: Option<Url>,
    /// Speak TLS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, in a PEM file
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The most that the hub stores
    #[arg(long, value_name = "MIB", default_value_t = DEFAULT_MAX_STORAGE_MB, value_parser = value_parser!(u64).range(1..))]
    pub max_storage_mb: u64,
    /// The most members that --open lets in
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_MEMBERS)]
    pub max_members: u64,
}

#[derive(Args)]
pub struct Quota {
    /// Its id
    pub id: AgentId,
    /// The size of the files that it uploads
    #[arg(long, value_name = "MIB")]
    pub files_mb: Option<u32>,
    /// The size of the mail that waits for it from known peers; strangers get a quarter as much again
    #[arg(long, value_name = "MIB")]
    pub mail_mb: Option<u32>,
    /// The number of those envelopes
    #[arg(long, value_name = "N")]
    pub envelopes: Option<u32>,
    /// Go back to the defaults, for all that is not given
    #[arg(long)]
    pub reset: bool,
}
