//! `a2a url` and `a2a revoke`.

use proxenos_api::a2a::{access, listening_port};
use proxenos_proto::Result;
use serde_json::json;

use super::launch;
use crate::cli::tasks::A2a;
use crate::context::Context;
use crate::output;

pub fn a2a(context: &Context, action: A2a) -> Result<()> {
    let agent = context.agent()?;
    match action {
        A2a::Url { peer, port } => {
            let peer = agent.resolve(&peer)?;
            let token = access::issue(&agent, peer)?;
            port.map(|port| access::set_port(&agent, port).wait()).transpose()?;
            launch::started(&agent)?;
            let url = format!("http://127.0.0.1:{}/a2a/{peer}", listening_port(&launch::place(&agent))?);
            if context.json {
                return output::json(&json!({ "peer": peer, "url": url, "token": token }));
            }
            output::facts([("url", url), ("token", token)])
        }
        A2a::Revoke { peer } => {
            let peer = agent.resolve(&peer)?;
            let had_token = access::revoke(&agent, peer)?;
            launch::refresh(&agent)?;
            if context.json {
                return output::json(&json!({ "peer": peer, "revoked": had_token }));
            }
            output::note(format_args!(
                "{} {peer}.",
                if had_token { "Revoked the token for" } else { "There was no token for" }
            ));
            Ok(())
        }
    }
}
