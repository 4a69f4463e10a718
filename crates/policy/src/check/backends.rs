//! Checks of what does a skill's work.

use std::time::Duration;

use super::Check;
use crate::file::peers as file;
use crate::file::shape::At;
use crate::problem::Place;
use crate::{Address, Backend, Chat, Endpoint, Model, Policy, Spending};

const MEMORY_MB: u64 = 512;
const TIME_LIMIT: Duration = Duration::from_secs(600);
const DEVICE_TIME_LIMIT: Duration = Duration::from_secs(10);
const OUTPUT_TOKENS: u32 = 4096;
const MAX_OUTPUT_TOKENS: u64 = 128_000;

impl Check<'_> {
    /// Takes the backend's keys out of `skill`, and reports those of other backends.
    pub(super) fn backend(&mut self, skill: &mut file::Skill, agent: &Policy) -> Option<Backend> {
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
                ("model", Backend::Model(self.chat(model, skill, agent)))
            }
            ((None, None, None, None), Some(device)) => {
                let time_limit = self.declared_time_limit(skill).unwrap_or(DEVICE_TIME_LIMIT);
                ("device", Backend::Device(self.device(device, time_limit)?))
            }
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
        let (program, spender, server) = ("`run`", "`run` or `model`", "`service` or `a2a`");
        let left = [
            ("sandbox", place(&skill.sandbox), program),
            ("credentials", place(&skill.credentials), program),
            ("models", place(&skill.models), spender),
            ("spending", place(&skill.spending), spender),
            ("allow_tcp", place(&skill.allow_tcp), server),
            ("secret_ref", place(&skill.secret_ref), "`service` or `a2a`, or inside `device`"),
            ("expected_user", place(&skill.expected_user), server),
            ("socket_group", place(&skill.socket_group), server),
            ("prompt", place(&skill.prompt), "`model`"),
            ("max_output_tokens", place(&skill.max_output_tokens), "`model`"),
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
        let mut sandbox = self.child_sandbox("the skill already has `run`", command, skill.sandbox.take());
        sandbox.memory_mb.get_or_insert(MEMORY_MB);
        Policy {
            sandbox,
            credentials: skill
                .credentials
                .take()
                .map(|list| self.credentials(list.value))
                .unwrap_or_default(),
            models: skill.models.take().map(|list| self.models(list.value)).unwrap_or_default(),
            spending: skill.spending.take().map(|caps| self.spending(caps.value)).unwrap_or_default(),
            time_limit: Some(self.time_limit(skill)),
            is_skill: true,
            ..Policy::default()
        }
    }

    fn endpoint(&mut self, address: At<Address>, skill: &mut file::Skill) -> Endpoint {
        let allows_tcp = skill.allow_tcp.take().is_some_and(|flag| flag.value);
        if let Address::Tcp(url) = &*address {
            if !allows_tcp {
                let hint = "Use a unix:// socket, or add `allow_tcp: true`.";
                self.fail(address.place, "any user of the host could be listening on a TCP port", hint);
            }
            if let Some(place) = place(&skill.socket_group) {
                self.fail(place, "only a Unix socket has a group", "Remove it, or use unix://.");
            }
            if let Some(place) = place(&skill.expected_user).filter(|_| !url.target.host.is_loopback()) {
                self.fail(place, "a listener's user is known only on loopback", "Remove it.");
            }
        }
        Endpoint {
            address: address.value,
            secret_ref: skill.secret_ref.take().map(|name| name.to_string()),
            expected_user: skill.expected_user.take().map(|user| user.value),
            socket_group: skill.socket_group.take().map(|group| group.value),
            time_limit: self.time_limit(skill),
        }
    }

    /// It spends the agent's money, so the agent's caps hold beside its own.
    fn chat(&mut self, model: At<String>, skill: &mut file::Skill, agent: &Policy) -> Chat {
        let apis = skill.models.take().map_or_else(|| agent.models.clone(), |list| self.models(list.value));
        let own = skill.spending.take().map(|caps| self.spending(caps.value)).unwrap_or_default();
        let mut policy = Policy {
            models: self.api_of(&model, apis).into_iter().collect(),
            spending: lower(own, agent.spending),
            time_limit: Some(self.time_limit(skill)),
            is_skill: true,
            ..Policy::default()
        };
        policy.sandbox.network.connect_to = agent.sandbox.network.connect_to.clone();
        if skill.public == Some(true) && policy.spending.per_day.or(policy.spending.per_month).is_none() {
            let risk = "anyone can have it call the model, with no cap for the day or the month";
            self.warnings.push(format!("the skill `{}`: {risk}", skill.id.0));
        }
        let limit = self.positive(skill.max_output_tokens.take().as_ref(), MAX_OUTPUT_TOKENS);
        Chat {
            model: model.value,
            prompt: skill.prompt.take().map(|prompt| prompt.value),
            max_output_tokens: limit.unwrap_or(OUTPUT_TOKENS),
            policy: policy.into(),
        }
    }

    /// The API that names `model`, else the one that allows every model.
    fn api_of(&mut self, model: &At<String>, mut apis: Vec<Model>) -> Option<Model> {
        apis.retain(|api| api.allow.is_empty() || api.allow.iter().any(|pattern| pattern.matches(model)));
        let names_it = |api: &Model| !api.allow.is_empty() || api.prices.contains_key(&model.value);
        if apis.iter().any(names_it) {
            apis.retain(names_it);
        }
        let (how_many, hint) = match apis.len() {
            1 => return apis.pop(),
            0 => ("no", "Add one to the file's `models`, or to the skill's."),
            _ => ("more than one", "List it in `allow` of just one, or give the skill its own `models`."),
        };
        self.fail(model.place, format!("{how_many} entry of `models` allows `{}`", model.value), hint);
        None
    }

    fn time_limit(&mut self, skill: &mut file::Skill) -> Duration {
        self.declared_time_limit(skill).unwrap_or(TIME_LIMIT)
    }

    fn declared_time_limit(&mut self, skill: &mut file::Skill) -> Option<Duration> {
        let seconds = skill.limits.take().and_then(|limits| limits.value.max_duration_seconds);
        self.seconds(seconds)
    }
}

fn lower(one: Spending, other: Spending) -> Spending {
    Spending {
        per_run: one.per_run.into_iter().chain(other.per_run).min(),
        per_day: one.per_day.into_iter().chain(other.per_day).min(),
        per_month: one.per_month.into_iter().chain(other.per_month).min(),
        warn_at_pct_of_daily: one.warn_at_pct_of_daily.or(other.warn_at_pct_of_daily),
    }
}

pub(super) fn place<T>(key: &Option<At<T>>) -> Option<Place> {
    key.as_ref().map(|key| key.place)
}
