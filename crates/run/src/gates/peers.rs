//! The gate to a run's declared peers. A run that has none gets no address, variable or task for it.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use proxenos_action::Actions;
use proxenos_gate::front;
use proxenos_net::Dialer;
use proxenos_peer::PeerGate;
use proxenos_policy::Policy;
use proxenos_proto::{Because, Reason, Result};

use super::{Gates, upstream};

/// How many addresses the gate needs inside.
pub(super) fn fronts(policy: &Policy) -> usize {
    (!policy.a2a.peers.is_empty()).into()
}

/// The variable that leads to the gate, which takes the next of `addresses`.
pub(super) fn variable(
    policy: &Policy,
    addresses: &mut impl Iterator<Item = SocketAddr>,
) -> Option<(String, String)> {
    let address = addresses.take(fronts(policy)).next()?;
    Some(("CONSTLE_A2A_URL".into(), format!("http://{address}")))
}

impl Gates {
    /// Serves the agent on the next of `listeners`, and its peers on the host's `a2a.listen`.
    pub(super) fn open_peers(
        &mut self,
        actions: &Arc<Actions>,
        dialer: &Arc<Dialer>,
        listeners: &mut impl Iterator<Item = TcpListener>,
    ) -> Result<()> {
        let policy = actions.policy();
        let Some(listener) = listeners.take(fronts(policy)).next() else { return Ok(()) };
        let gate = PeerGate::open(actions.clone(), |url| upstream(url, &policy.sandbox.network, dialer))?;
        self.peers = Some(gate.clone());
        let front = front::serve(listener, move |request| gate.clone().handle(request));
        self.fronts.spawn(front.because(Reason::SandboxFailed, "cannot start the gate to the peers")?);
        Ok(())
    }
}
