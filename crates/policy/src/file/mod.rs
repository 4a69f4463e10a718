//! The Agentfile as it is written. The comments on its keys are what editors show.

pub(crate) mod device;
pub(crate) mod gates;
pub(crate) mod peers;
pub(crate) mod scalar;
mod section;
pub(crate) mod shape;

use proxenos_proto::host::Target;
use proxenos_proto::name::Name;
use proxenos_proto::words;
use schemars::{Schema, SchemaGenerator, json_schema};

use self::gates::{HumanGates, Mcp, Model, Spending};
pub(crate) use self::peers::A2a;
use self::peers::{Delegation, Inbound, Skill};
use self::scalar::Integer;
use self::section::sections;
use self::shape::{At, Declared, Listed, Map, Reader, Shape};
use crate::problem::{Place, Problem};
use crate::yaml::{Node, Value};
use crate::{Dialect, Egress, Header, HostRule, Isolation, Method, PathPattern, Publish, VariableName};

/// Reads the dialect, and then the file in that dialect.
pub(crate) fn read(root: &Node) -> Result<(Dialect, At<Agentfile>), Vec<Problem>> {
    let mut reader = Reader { dialect: Dialect::Proxenos, problems: Vec::new(), path: Vec::new() };
    let file = dialect(root, &mut reader).and_then(|dialect| {
        reader.dialect = dialect;
        At::read(root, &mut reader)
    });
    file.filter(|_| reader.problems.is_empty()).map(|file| (reader.dialect, file)).ok_or(reader.problems)
}

fn dialect(root: &Node, reader: &mut Reader) -> Option<Dialect> {
    let hint = format!("Start the file with `apiVersion: {}`.", Dialect::Proxenos);
    match &root.value {
        Value::Null => reader.fail(Place::START, "the file is empty, so `apiVersion` is missing", hint),
        Value::Map(entries) => match entries.iter().find(|entry| &*entry.key == "apiVersion") {
            Some(entry) if !matches!(entry.node.value, Value::Null) => Dialect::read(&entry.node, reader),
            _ => reader.fail(root.place, "`apiVersion` is missing", hint),
        },
        _ => reader.mismatch(root, "`key: value`", &hint),
    }
}

sections! {
    /// What an agent may do.
    struct Agentfile {
        /// Required in a Constle file.
        kind: Option<Kind>,
        /// Who the agent is.
        identity: At<Identity>,
        /// What runs, and within which walls.
        sandbox: Sandbox,
        /// What the agent says it does. These grant nothing, and set the weakest isolation.
        capabilities: Vec<Capability>,
        /// The host's variables that the agent gets.
        credentials: Vec<Credential>,
        /// Limits on the run.
        limits: Limits,
        /// Model APIs.
        models in Proxenos: Vec<Model>,
        /// Tool servers.
        mcp: Mcp,
        /// Calls that wait for a person.
        human_gates: HumanGates,
        /// Caps in USD.
        spending: Spending,
        /// The peers that the agent calls, and is called by, as under Constle.
        a2a: At<A2a>,
        /// Whom the agent may hire.
        delegation in Proxenos: Option<Delegation>,
        /// Who may send it tasks.
        inbound in Proxenos: Inbound,
        /// What others may ask of it.
        skills in Proxenos: Vec<Skill>,
        /// The rules that the agent is meant to meet.
        compliance: Compliance,
    } dropping {
        /// The file's dialect.
        apiVersion: Dialect,
        /// Notes for people.
        metadata: Metadata,
    }

    /// Who an agent is.
    struct Identity {
        /// The identity's local name. Required in a Constle file.
        name: Option<Name>,
        /// The did:key or did:proxenos that the identity must have.
        did: Option<At<String>>,
        /// Who answers for the agent.
        owner: Option<String>,
    } dropping {
        /// The agent's own version. Descriptive.
        version: Option<String>,
    }

    /// One sandbox.
    struct Sandbox {
        /// The program and its arguments. No shell reads them.
        command: At<Vec<String>>,
        /// An image to run instead of the host's programs: a name, `oci:PATH` or `docker-archive:PATH`.
        image: Option<At<String>>,
        /// The name of a private home that persists between runs.
        home in Proxenos: Option<Name>,
        /// Lets the program list the keys of your ssh-agent, and sign with them. Each signature is recorded.
        ssh_agent in Proxenos: Option<bool>,
        /// The weakest isolation that will do.
        isolation: Option<At<Isolation>>,
        /// The memory limit in MiB. Default: none, or 512 in a Constle file.
        memory_mb: Option<At<Integer>>,
        /// The size of the scratch space in MiB. Default: 2048.
        disk_mb: Option<At<Integer>>,
        /// The limit on processes and threads. Default: 4096.
        max_processes in Proxenos: Option<At<Integer>>,
        /// The host's files that are shared.
        filesystem in Proxenos: Filesystem,
        /// Where it may connect.
        network: Network,
    }

    /// The host's files that a sandbox sees. Relative paths start at the Agentfile.
    struct Filesystem {
        /// Shared and writable. Without this key, the working directory.
        write: Listed<At<String>>,
        /// Shared and read-only.
        read: Vec<At<String>>,
        /// Hidden, even within a shared path. Exact paths, not patterns.
        deny: Vec<At<String>>,
    }

    /// Where a sandbox may connect.
    struct Network {
        /// How much may leave. Default: restricted.
        egress: Option<At<EgressWord>>,
        /// HOST, .HOST or *.HOST, on ports 80 and 443 unless :PORT follows.
        allowed_hosts: Vec<At<HostRule>>,
        /// Allowed hosts that may lead to a private or loopback address.
        allow_internal in Proxenos: Vec<At<HostRule>>,
        /// From an allowed HOST:PORT to the ADDR:PORT that is dialled instead.
        connect_to in Proxenos: Map<Target, Target>,
        /// Ports inside to offer on the host's loopback: PORT or HOST_PORT:PORT.
        publish in Proxenos: Vec<At<Publish>>,
        /// The only requests that these hosts may be sent. They turn on inspection, and allow no host.
        rules in Proxenos: Vec<RequestRule>,
    }

    /// The requests that one host may be sent.
    struct RequestRule {
        /// HOST, .HOST or *.HOST, on ports 80 and 443 unless :PORT follows.
        host: At<HostRule>,
        /// HTTP methods. GET covers HEAD. Default: any.
        methods: Listed<Method>,
        /// Paths, with `*` for text within a segment and `**` for any segments. Default: any.
        paths: Listed<PathPattern>,
    }

    /// A variable inside, filled from one on the host.
    struct Credential {
        /// The variable inside.
        name: At<VariableName>,
        /// The variable on the host. Default: the same name.
        secret_ref: Option<VariableName>,
        /// The only hosts that get the value. The program then sees a placeholder.
        hosts in Proxenos: Listed<HostRule>,
        /// The header in which those hosts get it. Default: Authorization.
        header in Proxenos: Option<At<Header>>,
    }

    /// Limits on a run.
    struct Limits {
        /// How long it may last. Default: no limit.
        max_duration_seconds: Option<At<Integer>>,
    }

    /// The rules that an agent is meant to meet.
    struct Compliance {
        /// Descriptive: the journal always records the same.
        audit_log_level: Option<String>,
        /// Not enforced, so `run` refuses; in a Constle file it warns.
        geo_restrictions: Declared<Regions>,
    } dropping {
        /// Descriptive.
        frameworks: Vec<String>,
    }

    /// Regions, in free text.
    struct Regions {} dropping {
        /// Where the agent may run.
        allowed_regions: Vec<String>,
        /// Where it may not.
        denied_regions: Vec<String>,
    }

    /// Notes for people.
    struct Metadata {} dropping {
        /// What the agent does.
        description: Option<String>,
        /// Who wrote it.
        author: Option<String>,
        /// Its licence.
        license: Option<String>,
        /// Any keys and values.
        labels: Map<String, String>,
    }
}

words! {
    pub(crate) enum Kind {
        AgentManifest = "AgentManifest",
    }
}

words! {
    pub(crate) enum Capability {
        ReadFile = "read_file",
        WriteFile = "write_file",
        WebSearch = "web_search",
        ExternalApi = "external_api",
        SendEmail = "send_email",
        SpawnSubagent = "spawn_subagent",
        ExternalTransfer = "external_transfer",
        DeleteRecords = "delete_records",
    }
}

/// An `egress` as written, since Constle accepts any text there.
pub(crate) struct EgressWord(pub String);

impl Shape for EgressWord {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        String::read(node, reader).map(EgressWord)
    }

    fn schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "enum": Egress::WORDS })
    }
}
