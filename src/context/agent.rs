//! The choice of identity, for the commands that deal with other agents.

use proxenos_node::Agent;
use proxenos_proto::Result;
use proxenos_proto::name::Name;
use proxenos_store::Identity;

use super::Context;
use crate::{agentfile, output, runtime};

impl Context {
    /// The identity to deal with other agents as. It must exist, unless the home is new.
    pub fn agent(&self) -> Result<Agent> {
        self.choose_agent(self.store()?.identities()?.is_empty())
    }

    /// The same, but it is made if it is missing.
    pub fn agent_or_new(&self) -> Result<Agent> {
        self.choose_agent(true)
    }

    /// The name of that identity, in a home that may have none yet.
    pub fn chosen_name(&self) -> Result<Name> {
        if self.is_unused()? { Ok(Name::default()) } else { self.existing_identity().map(|info| info.name) }
    }

    fn choose_agent(&self, may_create: bool) -> Result<Agent> {
        let (store, usual) = (self.store()?, self.name_or_default(self.chosen.clone())?);
        let file = self.chosen.is_none().then(|| agentfile::find(self).ok()?).flatten();
        let named = file.as_ref().and_then(|file| file.policy.identity.name.clone());
        let name =
            named.filter(|name| may_create || store.identity_info(name).is_ok()).unwrap_or(usual.clone());
        // A program, or whoever wrote this repository, may have put the file there.
        if name != usual && file.is_some_and(|file| file.is_trusted(self) != Ok(true)) {
            output::note(format_args!("Acting as `{name}`, which ./{} names.", agentfile::DEFAULT));
        }
        self.agent_of(if may_create { store.identity_or_create(&name) } else { store.identity(&name) }?)
    }

    pub fn agent_of(&self, identity: Identity) -> Result<Agent> {
        Ok(Agent::new(self.store()?.clone(), identity, runtime::dialer()))
    }
}
