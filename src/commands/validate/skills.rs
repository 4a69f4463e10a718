//! The part of the report on tasks: who may send them, and what serves them.

use proxenos_policy::{Backend, InboundPolicy, Policy, Quota, Skill};
use proxenos_proto::Error;

use super::{Report, caps, grants};
use crate::agentfile::Agentfile;
use crate::context::Context;

impl Report {
    pub(super) fn describe_tasks(&mut self, policy: &Policy) {
        let peers = policy.delegation.as_ref().map(|delegation| match delegation.to.as_deref() {
            None => "nobody from inside a run, and anyone from outside".into(),
            Some([]) => "nobody".into(),
            Some(peers) => peers.join(", "),
        });
        self.list("may hire", peers);
        if !policy.skills.is_empty() || policy.inbound != InboundPolicy::Closed {
            let strangers = match policy.inbound {
                InboundPolicy::Closed => "a stranger may use only public skills",
                InboundPolicy::Approve => "a stranger's task waits for approval, unless its skill is public",
                InboundPolicy::Open => "anyone may send any task",
            };
            self.list("inbound", [format!("{}: {strangers}", policy.inbound)]);
        }
        for skill in &policy.skills {
            self.list(&format!("skill {}", skill.id), terms(skill, policy.inbound));
            self.list(&format!("backend {}", skill.id), backend(&skill.backend));
        }
    }

    #[cfg(target_os = "linux")]
    pub(super) fn check_skills(&mut self, context: &Context, file: &Agentfile) {
        let caller = context.caller(file.directory.clone(), file.path.clone());
        if file.policy.skills.iter().any(|skill| matches!(skill.backend, Backend::Device(_)))
            && let Ok(Some(store)) = context.existing_store()
            && let Err(error) = proxenos_node::check_devices(store, &file.policy)
        {
            self.refuse_to_serve(error);
        }
        for skill in &file.policy.skills {
            let within = |text: &str| format!("the skill `{}`: {text}", skill.id);
            match proxenos_node::check_skill(skill, &caller) {
                Ok(warnings) => self.warnings.extend(warnings.iter().map(|warning| within(warning))),
                Err(error) => self.refuse_to_serve(Error { message: within(&error.message), ..error }),
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn check_skills(&mut self, _: &Context, file: &Agentfile) {
        if file.policy.skills.iter().any(|skill| skill.policy().is_some()) {
            self.refuse_to_serve(proxenos_proto::Reason::SandboxUnavailable.into());
        }
    }

    fn refuse_to_serve(&mut self, error: Error) {
        self.servable = false;
        self.warnings.push(format!("`up` will refuse: {error} [{}]. {}", error.reason, error.hint));
    }
}

/// Who may use a skill, and how much.
fn terms(skill: &Skill, inbound: InboundPolicy) -> Vec<String> {
    let callers = match (skill.is_public, inbound) {
        (true, _) | (_, InboundPolicy::Open) => "for anyone",
        (false, InboundPolicy::Approve) => "for allowed peers and approved tasks",
        (false, InboundPolicy::Closed) => "for allowed peers",
    };
    let Quota { per_caller_per_minute, max_in_flight, max_file_bytes } = skill.quota;
    let mut terms = vec![
        callers.into(),
        per_caller_per_minute
            .map_or("60 a minute for a stranger".into(), |rate| format!("{rate} a minute for a caller")),
        format!("{max_in_flight} at once"),
        format!("{} MiB of files each way", max_file_bytes >> 20),
    ];
    terms.extend(skill.price.map(|price| format!("${price} a task")));
    terms.extend(skill.is_default.then(|| "the default".into()));
    terms.extend(skill.is_idempotent.then(|| "run again if interrupted".into()));
    terms
}

/// What does a skill's work, and what that is given.
fn backend(backend: &Backend) -> Vec<String> {
    let policy = match backend {
        Backend::Run(policy) => policy,
        Backend::Service(endpoint) => return vec![format!("the service at {}", endpoint.address)],
        Backend::A2a(endpoint) => return vec![format!("the A2A agent at {}", endpoint.address)],
        Backend::Model(chat) => {
            let model = format!("the model {}, up to {} tokens", chat.model, chat.max_output_tokens);
            return [model].into_iter().chain(caps(chat.policy.spending)).collect();
        }
        Backend::Device(device) => {
            let (writes, seconds) =
                (format!("callers may write {}", device.writes), device.time_limit.as_secs());
            return vec![device.point.to_string(), writes, format!("one task at a time, {seconds} s")];
        }
    };
    let mut parts = vec![format!("a fresh sandbox {}", grants(&policy.sandbox, &policy.credentials))];
    parts.extend(policy.sandbox.memory_mb.map(|mb| format!("{mb} MiB")));
    parts.extend(policy.time_limit.map(|limit| format!("{} s", limit.as_secs())));
    parts.extend(policy.sandbox.home.iter().map(|name| format!("the home {name} for all its tasks")));
    for model in &policy.models {
        parts.push(format!("{} at {} with {}", model.provider, model.url.target, model.secret_ref));
    }
    parts.extend(caps(policy.spending));
    parts
}
