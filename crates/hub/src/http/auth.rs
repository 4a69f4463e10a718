//! Who makes a request. All of it is decided from the headers, before the body is read.

use std::time::Instant;

use hyper::header::AUTHORIZATION;
use jiff::Timestamp;
use proxenos_proto::hub::{Call, PASS_HEADER, Proof};
use proxenos_proto::identity::{AgentId, Did};
use proxenos_proto::key::DidKey;
use proxenos_proto::signed::Signed;
use proxenos_proto::wire::Pass;
use proxenos_proto::{Because, Reason, Result};
use serde::Deserialize;

use super::{Exchange, Service};
use crate::tables::agents::{self, Standing};
use crate::tables::mail::{Account, Lane};

/// A member that has signed a request.
pub struct Member {
    pub id: AgentId,
    pub key: DidKey,
    pub proof: Proof,
}

/// Someone who may send mail.
pub struct Sender {
    pub account: Account,
    pub lane: Lane,
    /// The one mailbox that its pass is for.
    pub only_to: Option<AgentId>,
    pub proof: Proof,
}

impl Service {
    pub(super) async fn member(&self, exchange: &Exchange) -> Result<Member> {
        let member = self.signing_member(exchange).await?;
        self.rates.members.take(member.id, Instant::now()).map(|()| member)
    }

    pub(super) async fn sender(&self, exchange: &Exchange) -> Result<Sender> {
        let sender = match exchange.head.headers.get(PASS_HEADER) {
            Some(pass) => self.holder(exchange, pass.as_bytes()).await?,
            None => {
                let Member { id, proof, .. } = self.signing_member(exchange).await?;
                Sender { account: *id.as_bytes(), lane: Lane::Stranger, only_to: None, proof }
            }
        };
        let limiter =
            if sender.lane == Lane::Known { &self.rates.known_mail } else { &self.rates.stranger_mail };
        limiter.take(sender.account, Instant::now()).map(|()| sender)
    }

    /// Checks that `key` made `proof` for this request.
    pub(super) fn check(&self, exchange: &Exchange, proof: &Proof, key: DidKey) -> Result<()> {
        let path = exchange.head.uri.path_and_query().map_or("", |path| path.as_str());
        proof.check(
            key,
            Call { hub: self.id, method: exchange.head.method.as_str(), path },
            Timestamp::now(),
        )?;
        if let Did::Agent(id) = proof.signer {
            exchange.caller.get_or_init(|| id);
        }
        Ok(())
    }

    async fn signing_member(&self, exchange: &Exchange) -> Result<Member> {
        let (id, proof) = claim(exchange)?;
        let key = self.key_of_member(id).await?.ok_or_else(|| agents::not_member(id))?;
        self.check(exchange, &proof, key).map(|()| Member { id, key, proof })
    }

    async fn holder(&self, exchange: &Exchange, pass: &[u8]) -> Result<Sender> {
        #[derive(Deserialize)]
        struct Claimed {
            issuer: AgentId,
        }
        let proof = proof(exchange)?;
        let signed: Signed<Pass> = serde_json::from_slice(pass).because(Reason::PassInvalid, "the pass")?;
        let Claimed { issuer } =
            serde_json::from_str(signed.text()).because(Reason::PassInvalid, "the pass")?;
        let key = match self.key_of_member(issuer).await? {
            Some(key) => key,
            None => {
                Box::pin(self.key_of_foreigner(issuer)).await?.ok_or_else(|| agents::peer_unknown(issuer))?
            }
        };
        let pass = signed.open(key).map_err(|error| Reason::PassInvalid.error(error.message))?;
        if proof.signer != Did::Key(pass.holder) {
            return Err(Reason::PassInvalid.error("the request is not signed by the pass's holder"));
        }
        if pass.expires <= Timestamp::now() {
            return Err(Reason::PassInvalid.error(format!("the pass expired at {}", pass.expires)));
        }
        self.check(exchange, &proof, pass.holder)?;
        let lane = if pass.known { Lane::Known } else { Lane::Stranger };
        Ok(Sender { account: *pass.holder.as_bytes(), lane, only_to: Some(issuer), proof })
    }

    async fn key_of_member(&self, id: AgentId) -> Result<Option<DidKey>> {
        let signer = self.database.read(move |tx| agents::signer(tx, id)).await?;
        Ok(signer.and_then(|(standing, key)| key.filter(|_| standing == Standing::Member)))
    }
}

/// The agent that the request says it is from, and its proof, which is yet to be checked.
pub fn claim(exchange: &Exchange) -> Result<(AgentId, Proof)> {
    let proof = proof(exchange)?;
    match proof.signer {
        Did::Agent(id) => Ok((id, proof)),
        Did::Key(_) => Err(Reason::Unauthenticated.error("without a pass, the signer must be an agent's id")),
    }
}

fn proof(exchange: &Exchange) -> Result<Proof> {
    let header = exchange.head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    header.ok_or_else(|| Reason::Unauthenticated.error("the request has no `Authorization` header"))?.parse()
}
