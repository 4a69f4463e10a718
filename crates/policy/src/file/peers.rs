//! The sections on other agents, as they are written.

use proxenos_proto::key::DidKey;
use proxenos_proto::money::Usd;

use super::device::Device;
use super::gates::{Model, Spending};
use super::scalar::{Id, Integer, Period};
use super::section::sections;
use super::shape::{At, Listed};
use super::{Credential, Limits, Sandbox};
use crate::{Address, InboundPolicy, Listen, Url, VariableName};

sections! {
    /// Constle's agent-to-agent calls.
    struct A2a {
        /// Where to accept calls: HOST:PORT or :PORT.
        listen: Option<At<Listen>>,
        /// The agents on the other side.
        peers: Vec<Peer>,
    }

    /// A Constle agent.
    struct Peer {
        /// Its local name.
        name: At<Id>,
        /// Its did:key.
        did: At<DidKey>,
        /// Its URL.
        endpoint: At<Url>,
    }

    /// Whom an agent may hire.
    struct Delegation {
        /// Local names, ids, or "*". Default: nobody for a run, and anyone for callers outside a sandbox.
        to: Listed<At<String>>,
        /// The price of a task above which a person decides. Default: 0, so nothing is paid unattended.
        auto_pay_up_to_usd: Option<Usd>,
        /// How long a peer may stay silent, or 0 for ever. Default: 15m.
        no_response_after: Option<Period>,
    }

    /// Who may send an agent tasks.
    struct Inbound {
        /// What becomes of a stranger's task. Default: closed.
        policy: Option<InboundPolicy>,
    }

    /// Something that others may ask of an agent.
    struct Skill {
        /// Its name.
        id: At<Id>,
        /// What it does.
        description: Option<At<String>>,
        /// Whether it takes the tasks that name no skill.
        default: Option<At<bool>>,
        /// Whether strangers may use it.
        public: Option<bool>,
        /// The price of a task, which is paid only if it completes.
        price_usd: Option<Usd>,
        /// Whether interrupted work may be run again.
        idempotent: Option<bool>,
        /// Limits on its callers.
        quota: Quota,
        /// A program to run for each task.
        run: Option<At<Vec<String>>>,
        /// That program's sandbox. It shares no directory, and has 512 MiB, by default.
        sandbox: Option<At<Sandbox>>,
        /// Its variables.
        credentials: Option<At<Vec<Credential>>>,
        /// Its model APIs.
        models: Option<At<Vec<Model>>>,
        /// Its caps.
        spending: Option<At<Spending>>,
        /// Its limits. Default: 600 seconds, and 10 for a device.
        limits: Option<At<Limits>>,
        /// A local service to post the arguments to: unix:// or http://.
        service: Option<At<Address>>,
        /// A local A2A agent to hand the task to.
        a2a: Option<At<Address>>,
        /// Whether the service or agent may be reached over TCP.
        allow_tcp: Option<At<bool>>,
        /// The host's variable that holds its bearer token.
        secret_ref: Option<At<VariableName>>,
        /// The user that it must run as, by name or number.
        expected_user: Option<At<String>>,
        /// The group that may share its socket.
        socket_group: Option<At<String>>,
        /// A model that answers the task.
        model: Option<At<String>>,
        /// That model's instructions.
        prompt: Option<At<String>>,
        /// The most tokens in that model's answer. Default: 4096.
        max_output_tokens: Option<At<Integer>>,
        /// One value of a device, which the task reads or sets.
        device: Option<At<Device>>,
    }

    /// Limits on a skill's callers.
    struct Quota {
        /// Tasks from one caller in a minute. Default: 60 for a stranger, and no limit for an allowed peer.
        per_caller_per_minute: Option<At<Integer>>,
        /// Tasks at once. Default: 16.
        max_in_flight: Option<At<Integer>>,
        /// All files of one task, in each direction, in MiB. Default and most: 4096.
        max_file_mb: Option<At<Integer>>,
    }
}
