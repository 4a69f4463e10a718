//! The sections on other agents, as they are written.

use proxenos_proto::host::Target;
use proxenos_proto::key::DidKey;
use proxenos_proto::money::Usd;

use super::gates::{Model, Spending};
use super::scalar::{Id, Integer, Period};
use super::section::sections;
use super::shape::At;
use super::{Credential, Limits, Sandbox};
use crate::{Url, VariableName, keywords};

sections! {
    /// Constle's agent-to-agent calls.
    struct A2a {
        /// Where to accept calls: HOST:PORT or :PORT.
        listen: Option<At<String>>,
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
    struct Delegation {} dropping {
        /// Local names, ids, or "*".
        to: Vec<String>,
        /// The price of a task above which a person decides.
        auto_pay_up_to_usd: Option<Usd>,
        /// How long a peer may stay silent, such as 15m.
        no_response_after: Option<Period>,
    }

    /// Who may send an agent tasks.
    struct Inbound {} dropping {
        /// What becomes of a stranger's task.
        policy: Option<InboundPolicy>,
    }

    /// Something that others may ask of an agent.
    struct Skill {} dropping {
        /// Its name.
        id: Id,
        /// What it does.
        description: Option<String>,
        /// Whether it takes the tasks that name no skill.
        default: Option<bool>,
        /// Whether strangers may use it.
        public: Option<bool>,
        /// The price of a task.
        price_usd: Option<Usd>,
        /// Whether interrupted work may be run again.
        idempotent: Option<bool>,
        /// Limits on its callers.
        quota: Quota,
        /// A program to run for each task.
        run: Vec<String>,
        /// That program's sandbox.
        sandbox: Sandbox,
        /// Its variables.
        credentials: Vec<Credential>,
        /// Its model APIs.
        models: Vec<Model>,
        /// Its caps.
        spending: Spending,
        /// Its limits.
        limits: Limits,
        /// A local service to post the arguments to: unix:// or http://.
        service: Option<String>,
        /// A local A2A agent to hand the task to.
        a2a: Option<String>,
        /// Whether the service or agent may be reached over TCP.
        allow_tcp: Option<bool>,
        /// The host's variable that holds its bearer token.
        secret_ref: Option<VariableName>,
        /// The user that it must run as.
        expected_user: Option<String>,
        /// The group that may share its socket.
        socket_group: Option<String>,
        /// A model that answers the task.
        model: Option<String>,
        /// That model's instructions.
        prompt: Option<String>,
        /// A device that answers the task.
        device: Option<Device>,
    }

    /// Limits on a skill's callers.
    struct Quota {} dropping {
        /// Tasks from one caller in a minute.
        per_caller_per_minute: Option<Integer>,
        /// Tasks at once.
        max_in_flight: Option<Integer>,
    }

    /// A register of a Modbus device.
    struct Device {} dropping {
        /// The device's HOST:PORT.
        modbus: Target,
        /// The register's number.
        register: Integer,
    }
}

keywords! {
    pub(crate) enum InboundPolicy {
        Closed = "closed",
        Approve = "approve",
        Open = "open",
    }
}
