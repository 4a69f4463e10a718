//! The command line's grammar.

pub mod backup;
pub mod changes;
pub mod config;
pub mod credit;
pub mod federation;
pub mod hub;
pub mod keys;
#[cfg(test)]
mod manual;
pub mod reputation;
pub mod tasks;
pub mod telemetry;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use proxenos_policy::{
    CredentialFor, HostRule, Isolation, Preset, Provider, Publish, Redirect, Reference, SandboxKind,
    VariableName,
};
use proxenos_proto::host::Host;
use proxenos_proto::identity::{AgentId, Did};
use proxenos_proto::key::DidKey;
use proxenos_proto::money::Usd;
use proxenos_proto::name::Name;
use proxenos_proto::url::Url;

/// Run AI agents you don't fully trust, let them hire and serve others, and prove afterwards what happened.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  proxenos demo\n  proxenos run --allow api.example.com -- python3 agent.py\n  proxenos audit verify"
)]
pub struct Cli {
    /// The identity to act as [default: $PROXENOS_AS, the Agentfile's, the only one, or `default`]
    #[arg(long = "as", global = true, value_name = "NAME", display_order = 100)]
    pub identity: Option<Name>,
    /// Print results and errors as JSON
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run a program in a sandbox
    Run(Box<Run>),
    /// Write a short agent.yaml to start from, or one for what a run used
    Init(Init),
    /// Check an Agentfile, and say what will be enforced on this machine
    Validate(Validate),
    /// Print the Agentfile's JSON Schema
    Schema,
    /// List runs, the newest first
    Ps {
        /// List every run, not only the active ones and the last 50
        #[arg(short, long)]
        all: bool,
    },
    /// Stop a run, and wait until it has ended
    Stop {
        /// The start of its id, or `last`
        run: String,
    },
    #[command(flatten)]
    Changes(changes::Changes),
    /// Show what was spent this month, by run, model, tool and hired agent
    Spend,
    /// List the calls, hosts, tasks and payments that wait for a person, with their arguments
    Approvals {
        /// Only this one: its id, or the start of it
        id: Option<String>,
    },
    /// Let a waiting call, connection, task or payment go ahead
    Approve(Approve),
    /// Refuse a waiting call, task or payment, or a host for the rest of its run
    Deny {
        /// Its id, or the start of it
        id: String,
    },
    /// List or forget the hosts that `run --ask` always allows
    Hosts {
        #[command(subcommand)]
        action: Option<Hosts>,
    },
    /// Make an approver's key, or sign a decision with it
    #[command(subcommand)]
    Approver(Approver),
    /// Read, export or verify the journal
    Audit(Audit),
    /// Show or drive the export of the journal to an OpenTelemetry collector
    #[command(after_help = "To name the collector:\n  proxenos config set otlp http://127.0.0.1:4318")]
    Telemetry {
        #[command(subcommand)]
        action: Option<telemetry::Telemetry>,
    },
    /// Manage the identities that sign journals
    #[command(subcommand)]
    Identity(Identity),
    /// Show or change the settings
    #[command(subcommand)]
    Config(config::Config),
    /// Write the whole home to a file, under a passphrase, while its nodes and runs go on
    Backup(backup::Write),
    /// Bring a home back from a backup, in a new epoch
    Restore(backup::Restore),
    #[command(flatten)]
    Network(tasks::Network),
    /// Add `proxenos mcp` to a coding agent's settings
    Wire {
        /// claude, codex, cursor, gemini or opencode
        agent: proxenos_wiring::Agent,
    },
    /// Take `proxenos mcp` out of a coding agent's settings
    Unwire {
        /// claude, codex, cursor, gemini or opencode
        agent: proxenos_wiring::Agent,
    },
    /// Serve pages of runs, spending, approvals, tasks and the journal to a browser on this machine
    Console {
        /// An IP address of loopback, and a port. Port 0 picks a free one
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = address)]
        listen: SocketAddr,
    },
    /// Say what is wrong with this installation, and how to mend it
    Doctor {
        /// Only print the AppArmor profile that Ubuntu 24.04 needs
        #[arg(long)]
        apparmor_profile: bool,
    },
    /// Manage the cache of images
    #[command(subcommand)]
    Image(Image),
    /// Set up microVMs
    #[command(subcommand)]
    Vm(Vm),
    /// Serve or operate a hub, through which agents reach each other
    Hub(hub::Hub),
    /// Print a script with which a shell completes commands and flags
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
    /// Print the man page, or write one for each command
    Man {
        /// The directory for all the pages, such as ~/.local/share/man/man1
        directory: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Run {
    /// The Agentfile [default: ./agent.yaml, if there is one]
    pub file: Option<PathBuf>,
    /// Ignore ./agent.yaml
    #[arg(long, conflicts_with = "file")]
    pub no_file: bool,
    /// Print no warnings and no summary of refusals
    #[arg(short, long)]
    pub quiet: bool,
    /// Set up a coding agent, and run it unless a command is given: claude, codex or opencode
    #[arg(long, value_name = "AGENT")]
    pub preset: Option<Preset>,
    /// Run in an image: a name, oci:PATH or docker-archive:PATH
    #[arg(long)]
    pub image: Option<Reference>,
    /// native, docker or microvm [default: native, or microvm for `isolation: kernel`]
    #[arg(long)]
    pub backend: Option<SandboxKind>,
    /// Run a microVM without KVM: slow, and no security boundary
    #[arg(long)]
    pub emulate: bool,
    /// Run with this isolation though the Agentfile needs more; that is recorded
    #[arg(long, value_name = "LEVEL")]
    pub accept_isolation: Option<Isolation>,

    /// Allow a host, on ports 80 and 443 unless one is given; *.HOST covers subdomains
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Network")]
    pub allow: Vec<HostRule>,
    /// Allow a host even if its name leads to a private address
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Network")]
    pub allow_internal: Vec<HostRule>,
    /// Ask before refusing any other host, on ports 80 and 443
    #[arg(long, help_heading = "Network")]
    pub ask: bool,
    /// Dial an allowed host at another address
    #[arg(long, value_name = "HOST:PORT:ADDR:PORT", help_heading = "Network")]
    pub connect_to: Vec<Redirect>,
    /// Make a server inside reachable on the host's loopback
    #[arg(long, value_name = "[HOST_PORT:]PORT", help_heading = "Network")]
    pub publish: Vec<Publish>,
    /// Let the program sign with the keys of your ssh-agent; each signature is recorded
    #[arg(long, help_heading = "Network")]
    pub ssh_agent: bool,

    /// Share a path, read-only
    #[arg(long, value_name = "PATH", help_heading = "Files and variables")]
    pub read: Vec<PathBuf>,
    /// Share a path, writable
    #[arg(long, value_name = "PATH", help_heading = "Files and variables")]
    pub write: Vec<PathBuf>,
    /// Hide a path, even inside a shared one
    #[arg(long, value_name = "PATH", help_heading = "Files and variables")]
    pub deny: Vec<PathBuf>,
    /// Hold what the program writes, until you `apply` or `discard` it
    #[arg(long, help_heading = "Files and variables")]
    pub review: bool,
    /// Use a private home that persists between runs
    #[arg(long, value_name = "NAME", help_heading = "Files and variables")]
    pub home: Option<Name>,
    /// Pass one of your variables in
    #[arg(long, value_name = "NAME", value_parser = variable_name, help_heading = "Files and variables")]
    pub env: Vec<Result<VariableName, String>>,
    /// Allow HOST, and send it one of your variables as Authorization, while the program sees a placeholder
    #[arg(long, value_name = "NAME@HOST", value_parser = credential, help_heading = "Files and variables")]
    pub credential: Vec<Result<CredentialFor, String>>,

    /// Let the program call this API, while its key stays outside: openai, anthropic or gemini
    #[arg(long, value_name = "PROVIDER", help_heading = "Models and money")]
    pub model: Vec<Provider>,
    /// The most that the run may spend on models and tools
    #[arg(long, value_name = "USD", help_heading = "Models and money")]
    pub budget: Option<Usd>,

    /// End the run after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Limits")]
    pub timeout: Option<Duration>,
    /// End the run if it uses more memory than this
    #[arg(long, value_name = "MIB", help_heading = "Limits")]
    pub memory: Option<u64>,

    /// The program and its arguments [default: the Agentfile's]
    #[arg(last = true)]
    pub command: Vec<String>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Image {
    /// List the images in the cache
    List,
    /// Fetch an image, or fetch it anew if its name now leads to another
    Pull {
        /// A name, oci:PATH or docker-archive:PATH
        image: Reference,
    },
    /// Remove every image that no run is using
    Prune,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Vm {
    /// Copy a kernel for guests, and the modules that they need, into the home
    Prepare {
        /// A bzImage or an ELF vmlinux [default: the running kernel, or else the newest in /boot]
        #[arg(long, value_name = "FILE")]
        kernel: Option<PathBuf>,
        /// Its modules [default: lib/modules/VERSION beside the kernel's directory, or the system's]
        #[arg(long, value_name = "DIR")]
        modules: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Init {
    /// Allow what this run used: the start of its id, or `last`
    #[arg(long, value_name = "RUN")]
    pub from_run: Option<String>,
    /// The command to put in that file, since the journal holds no arguments
    #[arg(last = true, requires = "from_run")]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct Validate {
    /// The Agentfile
    #[arg(default_value = crate::agentfile::DEFAULT)]
    pub file: PathBuf,
    /// Confirm its content, so that `run` may use it without being given its name
    #[arg(long)]
    pub trust: bool,
}

#[derive(Args)]
pub struct Approve {
    /// Its id, or the start of it
    pub id: String,
    /// Sign with this approver's key: a name from `approver keygen`, or a path
    #[arg(long, value_name = "NAME|PATH", conflicts_with = "decision")]
    pub key: Option<String>,
    /// Hand in what `approver sign` printed; `-` is standard input
    #[arg(long, value_name = "FILE")]
    pub decision: Option<PathBuf>,
    /// Allow a host for the rest of its run
    #[arg(long, conflicts_with_all = ["key", "decision", "always"])]
    pub for_run: bool,
    /// Allow a host in later runs with --ask from the same directory too
    #[arg(long, conflicts_with_all = ["key", "decision"])]
    pub always: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Hosts {
    /// List them, each with the directory that it holds for
    List,
    /// Have a host asked about again, in every directory
    Forget {
        /// Its name or address
        host: Host,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Approver {
    /// Make a key, and print its did:key for `human_gates.approver_pubkey`
    Keygen {
        /// What to call it on this machine
        #[arg(default_value = "default")]
        name: Name,
    },
    /// Show a request, and print a signed decision on it
    Sign(Sign),
}

#[derive(Args)]
pub struct Sign {
    /// A line of `approvals --json`, or a webhook's decision request; `-` is standard input
    #[arg(default_value = "-")]
    pub file: PathBuf,
    /// A name from `approver keygen`, or the path of a key
    #[arg(long, value_name = "NAME|PATH", default_value = "default")]
    pub key: String,
    /// Approve without asking
    #[arg(long, conflicts_with = "deny")]
    pub approve: bool,
    /// Deny without asking
    #[arg(long)]
    pub deny: bool,
}

#[derive(Args)]
pub struct Audit {
    /// Only this run's records: the start of its id, or `last`
    #[arg(long)]
    pub run: Option<String>,
    /// Keep printing records as they come; with --run, until that run ends
    #[arg(short, long)]
    pub follow: bool,
    /// The journal from before a restore, an import or a recovery; the first is 1 [default: the current one]
    #[arg(long, global = true, value_name = "N")]
    pub epoch: Option<u32>,
    #[command(subcommand)]
    pub action: Option<AuditAction>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum AuditAction {
    /// Print the journal and its signed checkpoint, for anyone to verify
    Export,
    /// Verify the journal, an export, or a Constle log
    Verify(Box<Verify>),
    /// Have the identity's hubs cosign the journal now; a running node does so by itself
    Witness,
}

#[derive(Args)]
pub struct Verify {
    /// An export or a Constle log; `-` is standard input [default: the identity's own journal]
    pub file: Option<PathBuf>,
    /// Who must have signed
    #[arg(long)]
    pub did: Option<Did>,
    /// An earlier export, or its last line, which the journal must extend
    #[arg(long, value_name = "FILE")]
    pub head: Option<PathBuf>,
    /// A hub to ask what it has witnessed; those of an identity of this home are asked anyway
    #[arg(long, value_name = "URL")]
    pub witness: Vec<Url>,
    /// The id of a hub whose cosignature in the export counts
    #[arg(long, value_name = "ID")]
    pub trust_witness: Vec<AgentId>,
    /// Ask no witness
    #[arg(long, conflicts_with = "witness")]
    pub offline: bool,
    /// The key that must have signed each signed approval
    #[arg(long, value_name = "DID")]
    pub approver_pubkey: Option<DidKey>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Identity {
    /// Make an identity
    Create {
        /// What to call it on this machine
        name: Name,
        /// Who answers for it
        #[arg(long)]
        owner: Option<String>,
    },
    /// Print an identity's id and key
    Show {
        /// Which one [default: as for --as]
        name: Option<Name>,
    },
    /// List the identities
    List,
    #[command(flatten)]
    Keys(keys::Keys),
    /// Move an identity out of this home, into a file under a passphrase
    Export(backup::Write),
    /// Take over an exported identity, or the keys of Constle's
    Import {
        /// What `identity export` wrote. With --as, the identity gets that name here
        #[arg(required_unless_present = "constle", conflicts_with = "constle")]
        file: Option<PathBuf>,
        #[command(flatten)]
        passphrase: crate::passphrase::Source,
        /// Constle's directory, or one identity's [default: ~/.constle]
        #[arg(long, value_name = "DIR", num_args = 0..=1)]
        constle: Option<PathBuf>,
    },
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let literal =
        text.strip_prefix("localhost:").map_or_else(|| text.into(), |port| format!("127.0.0.1:{port}"));
    literal.parse().map_err(|_| "give an IP address and a port, such as 127.0.0.1:8700 or [::]:8700")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("give a number of seconds")
}

/// The error is kept for later, because clap would quote the value, and `NAME=secret` is a likely one.
fn variable_name(text: &str) -> Result<Result<VariableName, String>, std::convert::Infallible> {
    Ok(text.parse().map_err(|invalid| format!("--env: {invalid}")))
}

/// The same, for `$NAME@HOST`.
fn credential(text: &str) -> Result<Result<CredentialFor, String>, std::convert::Infallible> {
    Ok(text.parse().map_err(|invalid| format!("--credential: {invalid}")))
}
