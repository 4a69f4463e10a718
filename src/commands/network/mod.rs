//! The commands that deal with other agents.

mod a2a;
mod credit;
mod demo;
mod directory;
mod endorse;
mod evidence;
mod keys;
mod launch;
mod mcp;
mod node;
mod pay;
mod peers;
mod prune;
mod receipt;
mod recovery_file;
mod review;
mod send;
mod task;

pub use keys::keys;
pub use launch::{refresh, running};
pub use mcp::node_of_run;
pub use node::mention_listener;
pub use task::held_request;

use crate::cli::tasks::Network;
use crate::context::Context;
use crate::output::Failure;

/// Returns the exit code.
pub fn execute(context: &Context, command: Network) -> Result<u8, Failure> {
    match command {
        Network::Demo => demo::demo(context)?,
        Network::Join { url } => directory::join(context, url)?,
        Network::Leave { url } => directory::leave(context, &url)?,
        Network::Up(arguments) => node::up(context, &arguments)?,
        Network::Down => node::down(context)?,
        Network::Status => node::status(context)?,
        Network::Node => node::serve_in_background(context)?,
        Network::Find(arguments) => directory::find(context, &arguments)?,
        Network::Card { peer } => directory::card(context, &peer)?,
        Network::Send(arguments) => return Ok(send::send(context, *arguments)?),
        Network::Task(action) => return Ok(task::task(context, action)?),
        Network::Pay(arguments) => return Ok(pay::pay(context, arguments)?),
        Network::Mcp => mcp::mcp(context)?,
        Network::Receipt(action) => receipt::receipt(context, action)?,
        Network::Balance(arguments) => credit::balance(context, &arguments)?,
        Network::Redeem(arguments) => credit::redeem(context, arguments)?,
        Network::Review(arguments) => review::review(context, arguments)?,
        Network::Endorse(action) => endorse::endorse(context, action)?,
        Network::A2a(action) => a2a::a2a(context, action)?,
        Network::Peers(action) => peers::peers(context, action)?,
    }
    Ok(0)
}
