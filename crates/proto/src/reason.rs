//! The one table of reason codes, and the error that carries one.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A refusal or failure: a stable code, what happened, and what to do next.
///
/// The texts may quote outside input. Whoever prints them escapes them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The code that scripts match on.
    pub reason: Reason,
    /// What happened, naming the cause.
    pub message: String,
    /// The next step.
    pub hint: Cow<'static, str>,
}

/// The result of anything that a user can be refused.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Replaces the table's general next step with one that fits this case.
    #[must_use]
    pub fn hint(mut self, hint: impl Into<Cow<'static, str>>) -> Self {
        self.hint = hint.into();
        self
    }
}

/// Turns a library's error into ours, saying what was being attempted.
pub trait Because<T> {
    /// Gives the error a reason, and the message "`attempt`: cause".
    fn because(self, reason: Reason, attempt: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Because<T> for Result<T, E> {
    fn because(self, reason: Reason, attempt: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| reason.error(format!("{attempt}: {cause}")))
    }
}

macro_rules! reasons {
    ($($variant:ident $code:literal $sentence:literal $next:literal)*) => {
        /// Why something was refused or failed. A code never changes its meaning.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Reason {
            $(#[doc = $sentence] #[serde(rename = $code)] $variant,)*
        }

        impl Reason {
            /// Every reason, in the manual's order.
            pub const ALL: &[Reason] = &[$(Reason::$variant),*];

            /// The stable code.
            pub const fn code(self) -> &'static str {
                match self { $(Reason::$variant => $code,)* }
            }

            /// What the code means, in one sentence.
            pub const fn sentence(self) -> &'static str {
                match self { $(Reason::$variant => $sentence,)* }
            }

            /// What the user can do about it.
            pub const fn next_step(self) -> &'static str {
                match self { $(Reason::$variant => $next,)* }
            }
        }
    };
}

reasons! {
    Usage "usage"
        "The command line is not valid."
        "See `proxenos help`."
    FileUnreadable "file_unreadable"
        "A file could not be read."
        "Check its path and permissions."
    FileUnwritable "file_unwritable"
        "A file could not be written."
        "Check its path, its permissions and the free space."
    AlreadyExists "already_exists"
        "The name is taken, and nothing was overwritten."
        "Choose another name, or move the old one away."
    FormatTooNew "format_too_new"
        "The data was written by a newer Proxenos."
        "Upgrade Proxenos."
    SettingsInvalid "settings_invalid"
        "A coding agent's settings cannot be edited, and were left as they were."
        "Correct the file at the place shown, then try again."
    ConsoleOff "console_off"
        "The console is turned off."
        "Run `proxenos config set console on`."
    PageNotFound "page_not_found"
        "The console has no such page."
        "Go on from its overview."

    AgentfileInvalid "agentfile_invalid"
        "The Agentfile has an error."
        "Correct the line shown, then check with `proxenos validate`."
    AgentfileUnconfirmed "agentfile_unconfirmed"
        "An Agentfile was found, but its content has not been confirmed."
        "Read it and run `proxenos validate --trust`, or ignore it with `--no-file`."
    NotEnforceable "not_enforceable"
        "The policy declares something that this version cannot enforce."
        "Remove the field named."
    CommandMissing "command_missing"
        "No command was given."
        "Put one after `--`, or set `sandbox.command`."
    CredentialMissing "credential_missing"
        "A declared variable is unset or empty on the host."
        "Export it, or remove it from the policy."

    SandboxUnavailable "sandbox_unavailable"
        "This machine cannot make a sandbox."
        "Use Linux 5.14 or later, with unprivileged user namespaces allowed."
    SandboxFailed "sandbox_failed"
        "A step of setting up or watching the sandbox failed."
        "The message names the step and the system's error."
    ImageUnavailable "image_unavailable"
        "The image could not be fetched."
        "Check its name and your network, then try `proxenos image pull`."
    ImageInvalid "image_invalid"
        "The image is malformed, is for another machine, or tries to write outside itself."
        "Use another image."
    ImageTooLarge "image_too_large"
        "The image unpacks to more than its limit."
        "Use a smaller image, or one whose layers are not mostly zeros."
    DigestMismatch "digest_mismatch"
        "A part of the image is not what its digest says."
        "Fetch it again. If that fails too, its source is damaged or lying."
    IsolationTooWeak "isolation_too_weak"
        "The policy needs stronger isolation than the backend gives."
        "Lower `sandbox.isolation`, or drop the capabilities that raise it."
    PathRefused "path_refused"
        "A path cannot be shared with the sandbox."
        "Name an existing, narrower path with `--read` or `--write`."
    ProgramNotFound "program_not_found"
        "The program could not be started inside the sandbox."
        "Check its name. If it is outside the project and `PATH`, share it with `--read`."
    PortUnavailable "port_unavailable"
        "A port could not be published on the host."
        "Free the port, or publish another."

    TimeLimit "time_limit"
        "The run reached its time limit."
        "Raise `--timeout` or `limits.max_duration_seconds`."
    MemoryLimit "memory_limit"
        "The run reached its memory limit."
        "Raise `sandbox.memory_mb`."
    DiskLimit "disk_limit"
        "The run wrote more to its image, or staged more, than its limit."
        "Raise `sandbox.disk_mb`."
    ProcessLimit "process_limit"
        "The run reached its limit of processes and threads."
        "Raise `sandbox.max_processes`."
    ProtectionLost "protection_lost"
        "A denied or read-only path was created or replaced during the run."
        "Start the run again, and leave that path alone while it lasts."
    StageFailed "stage_failed"
        "What a run wrote could not be staged, or brought to the host."
        "Mend the cause and try again, or drop the changes with `proxenos discard RUN`."
    NothingStaged "nothing_staged"
        "The run has no changes that wait for review."
        "Only a run with `--review` has any, until they are applied or discarded."
    ChangesConflict "changes_conflict"
        "You have changed a path that the run changed too."
        "See `proxenos diff RUN`, then apply with `--keep-mine` or `--overwrite`."
    SshRequestRefused "ssh_request_refused"
        "The ssh-agent may only be asked to list its keys and to sign."
        "Add, remove and lock keys on the host."
    Stopped "stopped_by_user"
        "The operator stopped the run."
        "Nothing to do."
    Interrupted "interrupted"
        "The supervisor ended before it could record the run's end."
        "See what the run did with `proxenos audit --run RUN`."
    RunNotFound "run_not_found"
        "No single run matches."
        "List the runs with `proxenos ps`."
    RunNotActive "run_not_active"
        "The run has already ended."
        "List the runs with `proxenos ps`."

    EgressNone "egress_none"
        "The policy allows no network at all."
        "Change `sandbox.network.egress`."
    HostNotAllowed "host_not_allowed"
        "The host is not in the policy."
        "Add it with `--allow HOST`."
    PortNotAllowed "port_not_allowed"
        "The host is allowed, but not on this port."
        "Add it with `--allow HOST:PORT`."
    UdpNotAllowed "udp_not_allowed"
        "UDP does not leave the sandbox."
        "Use TCP, and the sandbox's own resolver."
    InternalAddress "internal_address"
        "The name leads to a private, loopback or link-local address."
        "If that is intended, add `--allow-internal HOST`."
    SniMismatch "sni_mismatch"
        "A connection to port 443 did not open with a TLS hello for the host that it dialled."
        "Dial the name that the TLS client asks for."
    HostMismatch "host_mismatch"
        "A request to port 80 or to an inspected host was not HTTP for the host that it dialled."
        "Dial the name that is in the `Host` header."
    InspectionRejected "inspection_rejected"
        "A program broke off TLS with the gate, most likely for not trusting the run's authority."
        "Have it trust the file in `SSL_CERT_FILE`. One that pins its certificates cannot be inspected."
    RequestNotAllowed "request_not_allowed"
        "No rule for the host allows this method and path."
        "Add one to `sandbox.network.rules`."
    PathAmbiguous "path_ambiguous"
        "The path has a dot segment or a broken escape, so no rule can tell where it leads."
        "Send the path in its plain form."
    CredentialInClear "credential_in_clear"
        "A credential's value would have left this machine unencrypted."
        "Use https:// for that host."
    ResponseUnreadable "response_unreadable"
        "A response came in an encoding that cannot be searched for a credential's value."
        "Have the server honour `Accept-Encoding`, or pass the credential in without `hosts`."
    GateBypass "gate_bypass"
        "This would get around a model or tool gate."
        "Do not allow that host; reach it through `--model` or `mcp.servers`."
    GateFull "gate_full"
        "The run has too many open connections, or has looked up too many names."
        "Close idle connections, or split the work over several runs."
    UpstreamUnreachable "upstream_unreachable"
        "An allowed host could not be resolved or reached."
        "Check the host from outside the sandbox."
    ProxyFailed "proxy_failed"
        "The host's proxy is misconfigured, unreachable, or refused the connection."
        "Check `HTTPS_PROXY` and `NO_PROXY`."

    RequestMalformed "request_malformed"
        "A request to a gate is not well formed, or could be read in two ways."
        "Correct the client; the message names the fault."
    RequestTooLarge "request_too_large"
        "A request to a gate is over its size limit."
        "Send less in one request."
    PathNotAllowed "path_not_allowed"
        "The gate does not pass this method or path."
        "Use one of the API calls that the manual lists."
    ModelNotAllowed "model_not_allowed"
        "The model is not in the policy."
        "Add it to `models[].allow`."
    ToolNotAllowed "tool_not_allowed"
        "The tool is not in the policy."
        "Add it to `mcp.servers[].tools`."
    CallCanceled "call_canceled"
        "The client canceled the call before it was sent."
        "Nothing to do."
    SessionEnded "session_ended"
        "The MCP session is unknown, or its server has ended."
        "Start a new session."
    ResponseInvalid "response_invalid"
        "A server's answer could not be checked, and was not passed on."
        "Check the server from outside the sandbox."

    MalformedEnvelope "malformed_envelope"
        "What came from a declared peer, or to `a2a.listen`, is not an envelope of the right kind and size."
        "Correct its sender."
    BadSignature "bad_signature"
        "An envelope is not what its sender signed."
        "It was forged or changed. Check what lies between the two peers."
    UnknownPeer "unknown_peer"
        "The other side of a call is not a declared peer."
        "Check the names and DIDs in `a2a.peers`."
    WrongRecipient "wrong_recipient"
        "An envelope is addressed to another agent."
        "Check the `did` and `endpoint` that its sender has for this one."
    StaleTimestamp "stale_timestamp"
        "A call is dated more than five minutes from this machine's clock."
        "Set the clocks of both peers."
    Replay "replay"
        "A call has come before, or a response answers another call."
        "Send each call in a new envelope."
    ReplayGuardUnavailable "replay_guard_unavailable"
        "The call cannot be remembered: the peer has made too many of late, or the replay database is away."
        "Call again in a few minutes."
    InboxFull "inbox_full"
        "The agent has yet to collect this peer's earlier calls."
        "Call again later."
    ReplyTimeout "reply_timeout"
        "The agent did not answer a call in time."
        "Have it collect and answer each call within 90 seconds."
    PeerDisconnected "peer_disconnected"
        "The peer hung up before the agent answered."
        "Check the caller's time limit."
    PeerUnreachable "peer_unreachable"
        "A declared peer could not be reached, or did not answer."
        "Check its `endpoint`, and that its run has started."
    PeerHttpError "peer_http_error"
        "A declared peer refused a call, or its answer could not be read."
        "Its operator finds the cause with `proxenos audit`."
    CallNotFound "call_not_found"
        "No call with this id waits for a reply."
        "Reply once, and within 90 seconds."

    PriceUnknown "price_unknown"
        "Under a cap, a call must have a known price."
        "Give the model a price in `models[].prices`."
    CostUnbounded "cost_unbounded"
        "Under a cap, a call must have a worst case that is known beforehand."
        "Bound or leave out what the message names."
    BudgetExhausted "budget_exhausted"
        "What is left under a cap does not pay for the call."
        "Raise the cap, or see where it went with `proxenos spend`."
    BudgetBusy "budget_busy"
        "Other calls held the rest of the budget for too long."
        "Make fewer calls at once, or give them lower output limits."
    PaymentRequired "payment_required"
        "The task has a price, which the policy does not pay unattended."
        "Pay with `proxenos pay`, or end it with `proxenos task cancel`."
    PaymentRefused "payment_refused"
        "The operator refused to pay."
        "Send the task again, and approve its price."
    PaymentUnavailable "payment_unavailable"
        "No hub of the payer can pay at a hub of the payee."
        "Join one of the provider's hubs, or one that federates with it."
    InsufficientFunds "insufficient_funds"
        "The account has less credit than the amount."
        "See `proxenos balance`, and ask the hub's operator for a grant."
    CreditLimitReached "credit_limit_reached"
        "The payer's hub owes the payee's hub as much as that allows."
        "Ask the hubs' operators to clear the debt, or to raise the limit."
    PaymentExpired "payment_expired"
        "The price was not paid in time, or its escrow ends before the work could."
        "Send the task again."
    PaymentReleased "payment_released"
        "The escrow has been released, and nothing was paid."
        "Send the task again."
    PaymentDuplicate "payment_duplicate"
        "The task already has another authorization."
        "Send a new task."
    InvalidAmount "invalid_amount"
        "The amount is zero, negative, too large, malformed, or not the one that was asked for."
        "Use a positive amount. In x402 it is a whole number of 1e-8 USD, as a string."
    InvalidScheme "invalid_scheme"
        "The payment is not x402 version 2, of the scheme `proxenos-escrow` and in USD."
        "See the hub's `/supported`."
    InvalidNetwork "invalid_network"
        "The payment is for another hub."
        "See the hub's `/supported`."
    InvalidPayload "invalid_payload"
        "The payment is malformed, or is for another task or party."
        "Sign an authorization for just what the quote asks."
    StatementWrong "statement_wrong"
        "A hub's signed statement does not agree with the identity's journal."
        "Show its operator `proxenos balance --statement --json`. After a restore, the journal may lack payments."
    LedgerUnbalanced "ledger_unbalanced"
        "The hub's balances do not follow from its postings, or do not sum to zero."
        "Stop the hub, and find out what changed its database."
    CostAboveHold "cost_above_hold"
        "A call cost more than its worst case, so the cap can no longer be trusted."
        "Correct the model's price, or the server's `max_per_call_usd`."
    MeteringFailed "metering_failed"
        "A priced tool answered without the usage that its meters read."
        "Correct `pricing.meters`."

    ApprovalDenied "approval_denied"
        "A person refused the call."
        "Do not repeat it unchanged."
    ApprovalTimeout "approval_timeout"
        "Nobody answered in time."
        "Watch `proxenos approvals`, or raise `approval_timeout_seconds`."
    ApprovalNotFound "approval_not_found"
        "No single waiting approval matches."
        "List them with `proxenos approvals`."
    SignatureRequired "signature_required"
        "Only a decision signed by the policy's approver can approve this."
        "Sign one with `proxenos approver sign`."

    HubUnreachable "hub_unreachable"
        "The hub could not be reached, or could not answer just now."
        "Check its URL and the network. Mail waits, and is sent when the hub is back."
    HubFaulty "hub_faulty"
        "The hub's answer does not follow the protocol."
        "Check that the URL is a hub's, and tell its operator."
    NoHub "no_hub"
        "This identity has not joined a hub that can be used for this."
        "Join one with `proxenos join URL`."
    AdmissionPending "admission_pending"
        "The hub is closed, and its operator has not admitted this identity."
        "Ask the operator to run `proxenos hub admit ID`, then join again."
    NotMember "not_member"
        "The identity is not a member of the hub."
        "Join again with `proxenos join URL`."
    Unauthenticated "unauthenticated"
        "The request does not prove who makes it."
        "Correct the client; the message names the fault."
    PassInvalid "pass_invalid"
        "The pass has expired, or the recipient did not issue it."
        "Send as a member instead."
    ClockSkew "clock_skew"
        "Two clocks differ by more than five minutes."
        "Set this machine's clock."
    RateLimited "rate_limited"
        "Too many requests came in a short time."
        "Wait, and try again."
    MailboxFull "mailbox_full"
        "The sender's share of the recipient's mailbox is used up."
        "Wait until the recipient has collected its mail."
    StorageFull "storage_full"
        "The quota for stored data is used up."
        "Wait until earlier files have been collected, or ask for a larger quota."
    HubKeyMismatch "hub_key_mismatch"
        "The key file is not that of the hub in the database."
        "Give every replica the same `--key-file`."

    PeerUnknown "peer_unknown"
        "No such agent is known here, or at the hub."
        "Look for it with `proxenos find`, or name it with `proxenos peers add`."
    PeerAway "peer_away"
        "The agent has been offline for so long that its published keys have run out."
        "Ask its operator to run `proxenos up`."
    PeerKeyInvalid "peer_key_invalid"
        "The hub served a key or a profile that is old, or that the agent did not sign."
        "Do not trust this hub; use another."
    PeerDenied "peer_denied"
        "The operator has denied this peer."
        "Change that with `proxenos peers allow` or `proxenos peers remove`."
    PeerNotAllowed "peer_not_allowed"
        "The policy does not let the agent hire this peer."
        "Add it to `delegation.to`."
    HistoryForked "history_forked"
        "A key history does not extend the one that is already known."
        "Two people have its seed. Ask its owner, by another way, and settle it with `proxenos peers pin`."
    KeyReplaced "key_replaced"
        "The key that signed has been replaced by a later one."
        "If it is yours, use the home that has the new key, or run `proxenos identity recover`."
    PeerRecovered "peer_recovered"
        "The peer has declared its key stolen, so a thief may have spoken for it in this task."
        "Check whether the task took effect before you send it again."
    IdentityRecovered "identity_recovered"
        "The identity was recovered while the task was open, and a thief may have the task's keys."
        "Check whether the task took effect before you send it again."
    EnvelopeAltered "envelope_altered"
        "An envelope was changed or misrouted on its way, and was dropped."
        "Nothing to do: its sender sends it again. If this goes on, use another hub."
    MessageMalformed "message_malformed"
        "A message is not well formed."
        "Correct its sender; the message names the fault."
    MessageTooLarge "message_too_large"
        "A message, or all that was said in a task, is over its size limit."
        "Send the content as a file."
    FilesTooLarge "files_too_large"
        "A task's files are too many or too large."
        "Send fewer or smaller files."
    FileUnavailable "file_unavailable"
        "A task's file is missing, or was altered."
        "Send the task again."

    NodeUnavailable "node_unavailable"
        "The identity's node could not be started or reached."
        "Run `proxenos up` to see why."
    TaskNotFound "task_not_found"
        "No single task matches."
        "List them with `proxenos task list`."
    ContentExpired "content_expired"
        "The task ended longer ago than the home keeps content, and has been erased."
        "Its records are still in `proxenos audit`. To keep tasks longer, set `retention`."
    TaskEnded "task_ended"
        "The task is over, and takes no more messages."
        "Start a new one."
    KeyReused "key_reused"
        "The idempotency key was already used for a different request."
        "Choose another key."
    NotAccepting "not_accepting"
        "The provider does not take this task from this caller."
        "Check `--skill` against `proxenos card PEER`, or ask its operator to run `proxenos peers allow ID`."
    SkillNotFound "skill_not_found"
        "The provider has no such skill."
        "See its skills with `proxenos card PEER`."
    ProviderBusy "provider_busy"
        "The provider has as many tasks as it takes."
        "Send it again later."
    QuotaExceeded "quota_exceeded"
        "The caller has used up its quota with the provider."
        "Send it again in a minute."
    ApprovalPending "approval_pending"
        "The task waits for the provider's operator to approve it."
        "Wait."
    OperatorRefused "operator_refused"
        "The provider's operator turned the task down."
        "Do not repeat it unchanged."
    SkillUnavailable "skill_unavailable"
        "The provider could not start the skill, so nothing was done."
        "Tell its operator, who sees the cause with `proxenos task show`."
    SkillFailed "skill_failed"
        "The skill ran, and reported a failure."
        "Check the input. The provider's operator sees the details with `proxenos task show`."
    SkillUnanswered "skill_unanswered"
        "The skill was given the task and gave no usable answer, so the work may have been done."
        "Check for its effect before you send it again. The provider's operator sees the details."
    InputUnsupported "input_unsupported"
        "The skill cannot take what came with the task, such as files, so nothing was done."
        "Send it text, or one set of JSON arguments."
    ValueRefused "value_refused"
        "The device skill does not take that value, so nothing was sent to the device."
        "Send `{}` to read, or `{\"value\": ...}` with a value that the skill takes."
    EffectUnconfirmed "effect_unconfirmed"
        "The device was sent the value, and reports another."
        "Read the device before you write again."
    DevicesOff "devices_off"
        "A skill has the backend `device`, and devices are turned off."
        "Run `proxenos config set devices on`, or remove the skill."
    TaskCanceled "task_canceled"
        "One side called the task off."
        "Nothing to do."
    TaskInterrupted "task_interrupted"
        "The provider stopped while the work was under way, so its effect is not known."
        "Check whether it took effect before you send it again."
    TaskExpired "task_expired"
        "Nothing happened for too long."
        "Send it again, if it is safe to repeat."
    NoResponse "no_response"
        "The provider took the task, and then fell silent."
        "A late answer is still kept: look again with `proxenos task show`."
    StillWaiting "still_waiting"
        "The time to wait ran out. The task goes on."
        "Go on waiting with `proxenos task wait`."
    ReceiptInvalid "receipt_invalid"
        "A receipt is missing, or does not match what was said."
        "Do not rely on the result."
    ReceiptUnproven "receipt_unproven"
        "A receipt's key has been replaced, and nothing shows that it was signed before that."
        "Export it again while the provider's node runs, or add the provider's `audit export` with --history."
    ReviewInvalid "review_invalid"
        "This review cannot be given."
        "Review another agent's task within 30 days of its verified receipt, in up to 500 characters."
    AlreadyReviewed "already_reviewed"
        "The task has a review that says something else, and a review never changes."
        "Review a later task of that agent: only your latest review counts in its mean."
    EndorsementsInvalid "endorsements_invalid"
        "A list of endorsements is faulty, out of date or missing."
        "Its publisher corrects or renews it with `proxenos endorse`."

    StoreUnavailable "store_unavailable"
        "The store could not be read or written, so nothing was done."
        "Check the permissions and free space of `PROXENOS_HOME`."
    IdentityNotFound "identity_not_found"
        "There is no such identity in this home."
        "See `proxenos identity list`, and choose one with `--as`."
    IdentityMismatch "identity_mismatch"
        "The identity is not the one that the Agentfile names."
        "Import its key with `proxenos identity import --constle`, or correct `identity`."
    SeedUnavailable "seed_unavailable"
        "The recovery seed that the identity has committed to is not at hand."
        "Give the file that `proxenos identity protect` wrote last."
    KeyUnusable "key_unusable"
        "A private key is missing, damaged, or readable by other users."
        "Restore the key file, with mode 0600."
    HistoryInvalid "history_invalid"
        "A key history does not verify."
        "Get a fresh copy from its owner."

    PassphraseUnusable "passphrase_unusable"
        "No passphrase was given, or a new one is too short or was typed in two ways."
        "Type it at a terminal, or use `--passphrase-file` or `PROXENOS_PASSPHRASE`."
    PassphraseWrong "passphrase_wrong"
        "The passphrase does not open the file, so nothing was changed."
        "Try again. The file cannot be opened without it."
    FileDamaged "file_damaged"
        "An encrypted file is not as it was written, so nothing was changed."
        "Use another copy."
    FileCut "file_cut"
        "An encrypted file ends early, so nothing was changed."
        "Copy it again, or use another copy."
    HomeInUse "home_in_use"
        "A node or a run is using what would be replaced or moved."
        "End it with `proxenos down` or `proxenos stop`."
    HomeNotEmpty "home_not_empty"
        "The home holds something already."
        "Add `--replace` to set it aside, or choose another `PROXENOS_HOME`."
    RestoreUnconfirmed "restore_unconfirmed"
        "The identity was restored and may have forgotten what it spent, so it spends nothing."
        "Compare `proxenos spend` with your bills, then run `proxenos restore --confirm`."
    TaskForgotten "task_forgotten"
        "One side went back to an earlier state, and cannot know what became of the task."
        "Check whether it took effect before you send it again."
    IdentityMoved "identity_moved"
        "The identity was exported, so this home no longer acts as it."
        "Use it where it was imported, or bring it back with `proxenos identity import`."

    CollectorUnreachable "collector_unreachable"
        "The collector did not answer, or cannot take records now. They wait in the journal."
        "Check that it runs, and `proxenos config get otlp`. Then run `proxenos telemetry send`."
    CollectorRefused "collector_refused"
        "The collector refused a batch of records. They wait in the journal, and so do all after them."
        "Correct `otlp`, `otlp_headers` or the collector, and run `proxenos telemetry send`. `telemetry skip` gives them up."
    RecordsRejected "records_rejected"
        "The collector took a batch and dropped records of it, which are not sent again."
        "Correct the collector. `proxenos telemetry send --again` sends the whole journal, and `telemetry skip` accepts the loss."

    RecordMalformed "record_malformed"
        "A line of the journal is not a record."
        "Do not rely on this copy; get another from its signer."
    RecordAltered "record_altered"
        "A record was changed after it was written."
        "Do not rely on this copy; get another from its signer."
    RecordMissing "record_missing"
        "A record was removed."
        "Do not rely on this copy; get another from its signer."
    RecordReordered "record_reordered"
        "A record is repeated or out of order."
        "Do not rely on this copy; get another from its signer."
    JournalCut "journal_cut"
        "The journal ends early."
        "Do not rely on this copy; get another from its signer."
    SignatureInvalid "signature_invalid"
        "A signature does not verify."
        "Do not rely on this copy; get another from its signer."
    SignerMismatch "signer_mismatch"
        "The signer is not the expected one."
        "Check the DID with its owner."
    HeadMismatch "head_mismatch"
        "The journal does not extend the checkpoint that was kept."
        "It was rolled back or forked. Keep both files as evidence."
    JournalRolledBack "journal_rolled_back"
        "A witness has cosigned records that the stored journal does not have."
        "Find out who put an older copy in its place. To go on from it: `proxenos restore --in-place`."
    JournalForked "journal_forked"
        "The journal is not the one that a witness has cosigned."
        "Its key has signed two pasts. Keep the journal as evidence."
    ExportOutdated "export_outdated"
        "The export is valid, and a witness has cosigned later records."
        "Ask for a new export. To check this one for what it has, add `--offline`."
    WitnessAhead "witness_ahead"
        "The witness holds another head than the one that the proof starts from."
        "Ask it for its head, and try again."
    IdentityCloned "identity_cloned"
        "Another home has signed for this identity: this one is a copy, or was rolled back."
        "If you made no other copy, the key is stolen: keep this home, and run `proxenos identity recover`. If you did, use that one, or go on here with `proxenos down` and `proxenos restore --in-place`."
    ApprovalUnproven "approval_unproven"
        "A recorded approval is not backed by its evidence."
        "Do not rely on this approval."
    JournalDamaged "journal_damaged"
        "The stored journal does not match its signed checkpoint, so nothing more is added to it."
        "Find the place with `proxenos audit verify`. To go on in a new epoch: `proxenos restore --in-place`."
}

impl Reason {
    /// The reason with this code. A newer Proxenos may know more.
    pub fn from_code(code: &str) -> Option<Reason> {
        Reason::ALL.iter().copied().find(|reason| reason.code() == code)
    }

    /// The next step for a task that ended for this reason. A peer chooses the reason, so no step that
    /// would change our own policy or keys is given.
    pub const fn requesters_next_step(self) -> &'static str {
        use Reason::*;
        match self {
            NotAccepting | SkillNotFound | ProviderBusy | QuotaExceeded | ApprovalPending
            | OperatorRefused | SkillUnavailable | SkillFailed | SkillUnanswered | TaskCanceled
            | TaskInterrupted | TaskForgotten | TaskExpired | NoResponse | MessageTooLarge
            | FilesTooLarge | FileUnavailable | PeerAway | PeerRecovered | IdentityRecovered
            | ValueRefused | EffectUnconfirmed => self.next_step(),
            PaymentRequired | PaymentRefused | PaymentUnavailable | InsufficientFunds
            | CreditLimitReached | PaymentExpired | PaymentReleased => self.next_step(),
            _ => "Ask the provider's operator.",
        }
    }

    /// An error with this reason and its general next step.
    pub fn error(self, message: impl Into<String>) -> Error {
        Error { reason: self, message: message.into(), hint: self.next_step().into() }
    }
}

impl From<Reason> for Error {
    fn from(reason: Reason) -> Self {
        reason.error(reason.sentence())
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn codes_are_distinct_snake_case_words() {
        let codes: HashSet<_> = Reason::ALL.iter().map(|reason| reason.code()).collect();
        assert_eq!(codes.len(), Reason::ALL.len());
        assert!(codes.iter().all(|code| code.bytes().all(|b| b.is_ascii_lowercase() || b == b'_')));
    }
}
