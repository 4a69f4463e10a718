//! The Agentfile that a node serves. The store keeps a copy, so a later edit of the file changes nothing.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use proxenos_policy::{Backend, InboundPolicy, Origin, Policy, Skill};
use proxenos_proto::hub::{Card, CardSkill};
use proxenos_proto::merkle::Hash;
use proxenos_proto::{Error, Reason, Result};
use proxenos_run::Caller;
use proxenos_run::skill::Server;
use proxenos_store::Tx;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::events::Record;
use crate::tables::{from_json, one, to_json};
use crate::{Agent, check_skill};

/// An Agentfile, and where it came from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    /// Its content.
    pub bytes: Vec<u8>,
    /// Its path, unless it came from a pipe.
    pub path: Option<PathBuf>,
    /// Where its relative paths start.
    pub directory: PathBuf,
    /// What `~` stands for.
    pub home: PathBuf,
}

/// A policy that is being served.
pub struct Service {
    /// What decides. With no Agentfile, only allowed peers may write, and only to the operator.
    pub policy: Policy,
    pub(crate) setup: Option<Setup>,
    pub(crate) caller: Caller,
    /// The places for each skill's tasks.
    pub(crate) places: HashMap<String, Arc<Semaphore>>,
    /// The server of each skill that has one, or why it cannot be used.
    servers: HashMap<String, Result<Server>>,
}

impl Setup {
    pub(crate) fn digest(&self) -> Hash {
        Hash::of(&[&self.bytes])
    }

    pub(crate) fn policy(&self) -> Result<Policy> {
        let name = self.path.as_ref().unwrap_or(&self.directory).display().to_string();
        let origin = Origin { name, dir: self.directory.clone(), home: self.home.clone() };
        Ok(proxenos_policy::parse(&self.bytes, &origin)?)
    }
}

impl Service {
    /// Reads `setup`. Skills get their variables from `caller`.
    pub fn new(setup: Option<Setup>, mut caller: Caller) -> Result<Service> {
        let policy = setup.as_ref().map(Setup::policy).transpose()?.unwrap_or_default();
        if let Some(setup) = &setup {
            (caller.directory, caller.agentfile) = (setup.directory.clone(), setup.path.clone());
            caller.others_write = policy.writable_paths(&setup.directory).collect();
        }
        let places = |skill: &Skill| (skill.id.clone(), Semaphore::new(places_of(skill)).into());
        let server = |skill: &Skill| match &skill.backend {
            Backend::Service(endpoint) | Backend::A2a(endpoint) => {
                Some((skill.id.clone(), Server::new(endpoint, &caller)))
            }
            _ => None,
        };
        let servers = policy.skills.iter().filter_map(server).collect();
        Ok(Service { places: policy.skills.iter().map(places).collect(), servers, policy, setup, caller })
    }

    /// Fails unless all that the file declares can be served here. Returns the warnings.
    pub fn check(&self) -> Result<Vec<String>> {
        let mut warnings = self.policy.warnings.clone();
        for skill in &self.policy.skills {
            let about = |text| format!("the skill `{}`: {text}", skill.id);
            let found = check_skill(skill, &self.caller);
            let found = found.map_err(|error| Error { message: about(error.message), ..error })?;
            warnings.extend(found.into_iter().map(about));
        }
        Ok(warnings)
    }

    /// Counts the work that still runs under `earlier` against each quota that has not changed.
    pub(crate) fn succeed(&mut self, earlier: &Service) {
        for skill in &self.policy.skills {
            let same =
                earlier.policy.skill_for(Some(&skill.id)).filter(|old| places_of(old) == places_of(skill));
            self.places.extend(same.map(|old| (old.id.clone(), earlier.places[&old.id].clone())));
        }
    }

    pub(crate) fn server(&self, skill: &Skill) -> Result<&Server> {
        self.servers.get(&skill.id).ok_or(Reason::SkillNotFound)?.as_ref().map_err(Error::clone)
    }

    pub(crate) fn card(&self) -> Option<Card> {
        card(&self.policy)
    }
}

impl Agent {
    /// The Agentfile that its node was last given.
    pub fn setup(&self) -> Result<Option<Setup>> {
        let select = "SELECT setup FROM nodes WHERE identity = ?";
        let json =
            self.store.read(|sql| one(sql, select, [self.name()], |row| row.get::<_, Option<String>>(0)))?;
        json.flatten().map(from_json).transpose()
    }

    /// Sets the Agentfile that its node will serve when it starts.
    pub fn store_setup(&self, setup: Option<Setup>) -> Result<()> {
        self.write(move |tx, agent| save(tx, agent, setup.as_ref())).wait()
    }

    /// The card that follows from it.
    pub(crate) fn card(&self) -> Result<Option<Card>> {
        Ok(self.setup()?.map(|setup| setup.policy()).transpose()?.as_ref().and_then(card))
    }
}

pub(crate) fn save(tx: &mut Tx, agent: &Agent, setup: Option<&Setup>) -> Result<()> {
    let upsert = "INSERT INTO nodes (identity, setup) VALUES (?1, ?2)
        ON CONFLICT DO UPDATE SET setup = ?2 WHERE setup IS NOT ?2";
    if tx.execute(upsert, (agent.name(), setup.map(to_json).transpose()?))? == 0 {
        return Ok(());
    }
    agent.record(tx, &Record::NodeConfigured { policy: setup.map(Setup::digest) }).map(drop)
}

/// A device does one task at a time, or one's write would spoil the other's read-back.
fn places_of(skill: &Skill) -> usize {
    if matches!(skill.backend, Backend::Device(_)) { 1 } else { skill.quota.max_in_flight as usize }
}

/// An agent that offers something has a card. It lists only what a stranger can ask for.
fn card(policy: &Policy) -> Option<Card> {
    let is_closed = policy.inbound == InboundPolicy::Closed;
    let listed = policy.skills.iter().filter(|skill| skill.is_public || !is_closed).map(|skill| CardSkill {
        id: skill.id.clone(),
        description: skill.description.clone(),
        price_usd: skill.price.unwrap_or_default(),
    });
    (!is_closed || !policy.skills.is_empty()).then(|| Card { skills: listed.collect() })
}
