//! Checks of skills, and of whom an agent may hire.

use std::sync::Arc;
use std::time::Duration;

use proxenos_proto::identity::AgentId;
use proxenos_proto::money::Usd;
use proxenos_proto::name::Name;
use proxenos_proto::text::Invalid;

use super::{Check, values};
use crate::device::Writes;
use crate::file::peers as file;
use crate::file::scalar::Integer;
use crate::file::shape::At;
use crate::skill::{MAX_FILE_MB, NO_RESPONSE_AFTER};
use crate::{Address, Backend, Delegation, InboundPolicy, Policy, Quota, Skill};

const MAX_SKILLS: usize = 256;
const MAX_DESCRIPTION_BYTES: usize = 1024;
const MAX_IN_FLIGHT: u64 = 65_535;
/// With the time for mail and a free place, this fits the longest escrow.
const MAX_PAID_TIME: Duration = Duration::from_secs(23 * 3600);

impl Check<'_> {
    pub(super) fn delegation(&mut self, file: file::Delegation) -> Delegation {
        for peer in file.to.0.iter().flatten().filter(|peer| peer.value != "*") {
            let is_id = peer.starts_with("did:");
            let fault = if is_id { peer.parse::<AgentId>().err() } else { peer.parse::<Name>().err() };
            if let Some(Invalid(why)) = fault {
                self.fail(peer.place, why, "Write a peer's local name, its id, or \"*\" for anyone.");
            }
        }
        let silence = file.no_response_after.map_or(NO_RESPONSE_AFTER, |period| period.0);
        Delegation {
            to: file.to.0.map(values),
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
        let mut skills: Vec<_> = skills.into_iter().filter_map(|skill| self.skill(skill, agent)).collect();

        // A file that only offers skills has no agent to write in its directory.
        let is_written = |path: &_| agent.sandbox.has_program() || *path != self.origin.dir;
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
            if let Backend::Service(endpoint) | Backend::A2a(endpoint) = &skill.backend
                && let Address::Unix { socket, .. } = &endpoint.address
                && written.iter().any(|path| socket.starts_with(path))
            {
                let risk = "its socket is where a sandbox can write, and so replace it";
                self.warnings.push(format!("the skill `{}`: {risk}", skill.id));
            }
            if let Backend::Device(device) = &skill.backend
                && device.writes == Writes::Anything
                && (skill.is_public || agent.inbound == InboundPolicy::Open)
            {
                self.warn(format!("the skill `{}`: anyone can write any value to its device", skill.id));
            }
        }
        skills
    }

    fn skill(&mut self, mut skill: file::Skill, agent: &Policy) -> Option<Skill> {
        if let Some(text) = skill.description.as_ref().filter(|text| text.len() > MAX_DESCRIPTION_BYTES) {
            let message = format!("the description is longer than {MAX_DESCRIPTION_BYTES} bytes");
            self.fail(text.place, message, "Shorten it.");
        }
        let (quota, backend) = (self.quota(&skill.quota), self.backend(&mut skill, agent)?);
        let (place, price) = (skill.id.place, skill.price_usd.filter(|price| *price != Usd::ZERO));
        let skill = Skill {
            id: skill.id.value.0,
            description: skill.description.map(|text| text.value).unwrap_or_default(),
            is_default: skill.default.is_some_and(|flag| flag.value),
            is_public: skill.public.unwrap_or(false),
            is_idempotent: skill.idempotent.unwrap_or(false),
            price,
            quota,
            backend,
        };
        if price.is_some() && skill.time_limit().is_some_and(|limit| limit > MAX_PAID_TIME) {
            let message = format!("the skill `{}` has a price, so it can take at most 23 hours", skill.id);
            self.fail(place, message, "Lower its `limits.max_duration_seconds`.");
        }
        Some(skill)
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
    pub(super) fn positive<T: TryFrom<i64>>(&mut self, number: Option<&At<Integer>>, max: u64) -> Option<T> {
        number.and_then(|number| self.in_range(number, max))
    }
}
