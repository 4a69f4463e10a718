//! Checks of skills, and of whom an agent may hire.

use std::sync::Arc;
use std::time::Duration;

use proxenos_proto::money::Usd;
use proxenos_proto::name::Name;
use proxenos_proto::text::Invalid;

use super::{Check, values};
use crate::file::peers as file;
use crate::file::scalar::Integer;
use crate::file::shape::At;
use crate::problem::Place;
use crate::skill::{MAX_FILE_MB, NO_RESPONSE_AFTER};
use crate::{Address, Backend, Delegation, Endpoint, Policy, Quota, Skill};

const MAX_SKILLS: usize = 256;
const MAX_DESCRIPTION_BYTES: usize = 1024;
const MAX_IN_FLIGHT: u64 = 65_535;
const MEMORY_MB: u64 = 512;
const TIME_LIMIT: Duration = Duration::from_secs(600);

impl Check<'_> {
    pub(super) fn delegation(&mut self, file: file::Delegation) -> Delegation {
        for peer in file.to.iter().filter(|peer| peer.value != "*") {
            if peer.starts_with("did:") {
                self.did(peer);
            } else if let Err(Invalid(why)) = peer.parse::<Name>() {
                self.fail(peer.place, why, "Write a peer's local name, its id, or \"*\" for anyone.");
            }
        }
        let silence = file.no_response_after.map_or(NO_RESPONSE_AFTER, |period| period.0);
        Delegation {
            to: values(file.to),
            auto_pay_up_to: file.auto_pay_up_to_usd.unwrap_or(Usd::ZERO),
            no_response_after: (!silence.is_zero()).then_some(silence),
        }
    }

    /// `agent` is the rest of the file.
    pub(super) fn skills(&mut self, skills: Vec<file::Skill>, agent: &Policy) -> Vec<Skill> {
        if let Some(skill) = skills.get(MAX_SKILLS) {
            let message = format!("there are more than {MAX_SKILLS} skills");
            self.fail(skill.id.place, message, "Offer the rest under another identity.");
        }
        self.unique("skill", skills.iter().map(|skill| (skill.id.place, &skill.id.0)));
        let defaults = skills.iter().filter_map(|skill| skill.default.as_ref()).filter(|flag| flag.value);
        for flag in defaults.skip(1) {
            self.fail(flag.place, "another skill is already the default", "Keep one `default: true`.");
        }
        let mut skills: Vec<_> = skills.into_iter().filter_map(|skill| self.skill(skill)).collect();

        // A file that only offers skills has no agent to write in its directory.
        let is_written = |path: &_| !agent.sandbox.command.is_empty() || *path != self.origin.dir;
        let by_skills = skills.iter().filter_map(Skill::policy).flat_map(|own| &own.sandbox.filesystem.write);
        let by_agent = agent.writable_paths(&self.origin.dir).filter(is_written);
        let (written, gated): (Vec<_>, _) =
            (by_agent.chain(by_skills.cloned()).collect(), agent.gated_targets());
        for skill in &mut skills {
            if let Backend::Run(policy) = &mut skill.backend {
                let policy = Arc::make_mut(policy);
                (policy.gated_for_parent, policy.written_by_others) = (gated.clone(), written.clone());
                let secrets = policy.credentials.iter().map(|credential| &credential.secret_ref);
                let shared = secrets.filter(|name| agent.gate_secrets().any(|secret| secret == *name));
                let shared = shared.map(|name| format!("it is given {name}, which is a gate's secret"));
                let warnings = shared.chain(policy.network_warnings());
                self.warnings.extend(warnings.map(|warning| format!("the skill `{}`: {warning}", skill.id)));
            }
        }
        skills
    }

    fn skill(&mut self, mut skill: file::Skill) -> Option<Skill> {
        if let Some(text) = skill.description.as_ref().filter(|text| text.len() > MAX_DESCRIPTION_BYTES) {
            let message = format!("the description is longer than {MAX_DESCRIPTION_BYTES} bytes");
            self.fail(text.place, message, "Shorten it.");
        }
        let (quota, backend) = (self.quota(&skill.quota), self.backend(&mut skill)?);
        Some(Skill {
            id: skill.id.value.0,
            description: skill.description.map(|text| text.value).unwrap_or_default(),
            is_default: skill.default.is_some_and(|flag| flag.value),
            is_public: skill.public.unwrap_or(false),
            is_idempotent: skill.idempotent.unwrap_or(false),
            price: skill.price_usd.filter(|price| *price != Usd::ZERO),
            quota,
            backend,
        })
    }

    fn quota(&mut self, quota: &file::Quota) -> Quota {
        let default = Quota::default();
        let max_file_mb: Option<u64> = self.positive(quota.max_file_mb.as_ref(), MAX_FILE_MB);
        Quota {
            per_caller_per_minute: self.positive(quota.per_caller_per_minute.as_ref(), u32::MAX.into()),
            max_in_flight: self
                .positive(quota.max_in_flight.as_ref(), MAX_IN_FLIGHT)
                .unwrap_or(default.max_in_flight),
            max_file_bytes: max_file_mb.map_or(default.max_file_bytes, |mb| mb << 20),
        }
    }

    /// A number from 1 to `max`. Whoever writes a quota of zero does not mean the default.
    fn positive<T: TryFrom<i64>>(&mut self, number: Option<&At<Integer>>, max: u64) -> Option<T> {
        number.and_then(|number| self.in_range(number, max))
    }

    /// Takes the backend's keys out of `skill`, and reports those of other backends.
    fn backend(&mut self, skill: &mut file::Skill) -> Option<Backend> {
        let keys = (skill.run.take(), skill.service.take(), skill.a2a.take(), skill.model.take());
        let (key, backend) = match (keys, skill.device.take()) {
            ((Some(command), None, None, None), None) => {
                ("run", Backend::Run(self.program(command, skill).into()))
            }
            ((None, Some(address), None, None), None) => {
                ("service", Backend::Service(self.endpoint(address, skill)))
            }
            ((None, None, Some(address), None), None) => ("a2a", Backend::A2a(self.endpoint(address, skill))),
            ((None, None, None, Some(model)), None) => {
                ("model", Backend::Model { model, prompt: skill.prompt.take().map(|prompt| prompt.value) })
            }
            ((None, None, None, None), Some(_)) => ("device", Backend::Device),
            _ => {
                let message = format!("the skill `{}` needs exactly one backend", skill.id.0);
                self.fail(
                    skill.id.place,
                    message,
                    "Give one of `run`, `service`, `a2a`, `model` and `device`.",
                );
                return None;
            }
        };
        let (program, server) = ("`run`", "`service` or `a2a`");
        let left = [
            ("sandbox", place(&skill.sandbox), program),
            ("credentials", place(&skill.credentials), program),
            ("models", place(&skill.models), program),
            ("spending", place(&skill.spending), program),
            ("limits", place(&skill.limits), program),
            ("allow_tcp", place(&skill.allow_tcp), server),
            ("secret_ref", place(&skill.secret_ref), server),
            ("expected_user", place(&skill.expected_user), server),
            ("socket_group", place(&skill.socket_group), server),
            ("prompt", place(&skill.prompt), "`model`"),
        ];
        for (stray, place, owner) in left {
            if let Some(place) = place {
                let message = format!("the skill `{}` has `{key}`, so it takes no `{stray}`", skill.id.0);
                self.fail(place, message, format!("Remove it: it goes with {owner}."));
            }
        }
        Some(backend)
    }

    fn program(&mut self, command: At<Vec<String>>, skill: &mut file::Skill) -> Policy {
        if command.is_empty() {
            self.fail(command.place, "`run` names no program", "Write it like [python3, skill.py].");
        }
        let has_rules = skill.sandbox.as_ref().is_some_and(|sandbox| sandbox.network.rules.0);
        let mut sandbox = self.child_sandbox("the skill already has `run`", command, skill.sandbox.take());
        sandbox.memory_mb.get_or_insert(MEMORY_MB);
        let seconds = skill.limits.take().and_then(|limits| limits.value.max_duration_seconds);
        Policy {
            sandbox,
            credentials: skill
                .credentials
                .take()
                .map(|list| self.credentials(list.value))
                .unwrap_or_default(),
            models: skill.models.take().map(|list| self.models(list.value)).unwrap_or_default(),
            spending: skill.spending.take().map(|caps| self.spending(caps.value)).unwrap_or_default(),
            time_limit: self.seconds(seconds).or(Some(TIME_LIMIT)),
            is_skill: true,
            shape_only: has_rules.then_some("sandbox.network.rules").into_iter().collect(),
            ..Policy::default()
        }
    }

    fn endpoint(&mut self, address: At<Address>, skill: &mut file::Skill) -> Endpoint {
        let allows_tcp = skill.allow_tcp.take().is_some_and(|flag| flag.value);
        if matches!(*address, Address::Tcp(_)) {
            if !allows_tcp {
                let hint = "Use a unix:// socket, or add `allow_tcp: true`.";
                self.fail(address.place, "any user of the host could be listening on a TCP port", hint);
            }
            if let Some(place) = place(&skill.expected_user).or(place(&skill.socket_group)) {
                self.fail(place, "only a Unix socket has a user and a group", "Remove it, or use unix://.");
            }
        }
        Endpoint {
            address: address.value,
            secret_ref: skill.secret_ref.take().map(|name| name.to_string()),
            expected_user: skill.expected_user.take().map(|user| user.value),
            socket_group: skill.socket_group.take().map(|group| group.value),
        }
    }
}

fn place<T>(key: &Option<At<T>>) -> Option<Place> {
    key.as_ref().map(|key| key.place)
}
