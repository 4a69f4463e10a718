//! What all requests share: the store, and what has been worked out from the whole of it.

use proxenos_action::Statement;
use proxenos_net::Dialer;
use proxenos_node::Agent;
use proxenos_proto::Result;
use proxenos_proto::name::Name;
use proxenos_store::Store;

use crate::background::Background;
use crate::proof::{self, Proofs};

pub struct Home {
    pub store: Store,
    /// The identity to show until another is chosen.
    pub usual: Option<Name>,
    pub statement: Background<Result<Statement>>,
    pub proofs: Background<Proofs>,
}

impl Home {
    pub fn new(store: Store, usual: Option<Name>) -> Home {
        let (for_statement, for_proofs) = (store.clone(), store.clone());
        Home {
            statement: Background::start(move || Statement::read(&for_statement)),
            proofs: Background::start(move || proof::verify_all(&for_proofs)),
            store,
            usual,
        }
    }

    /// Made anew each time, so that no key outlasts its erasure here. The console never has it dial.
    pub fn agent(&self, name: &Name) -> Result<Agent> {
        Ok(Agent::new(self.store.clone(), self.store.identity(name)?, Dialer::new(|_| None)))
    }
}
