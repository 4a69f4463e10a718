//! One module for each group of commands.

mod approvals;
mod approver;
mod audit;
mod hub;
mod identity;
mod init;
mod network;
#[cfg(target_os = "linux")]
mod run;
mod runs;
#[cfg(target_os = "linux")]
mod signals;
mod spend;
#[cfg(target_os = "linux")]
mod summary;
mod validate;
mod wire;

#[cfg(target_os = "linux")]
pub use self::validate::confirm::confirm;
use crate::cli::Command;
use crate::context::Context;
use crate::output::Failure;

impl Command {
    /// Returns the exit code.
    pub fn execute(self, context: &Context) -> Result<u8, Failure> {
        match self {
            #[cfg(target_os = "linux")]
            Command::Run(arguments) => return run::run(context, *arguments),
            #[cfg(not(target_os = "linux"))]
            Command::Run(_) => {
                return Err(proxenos_proto::Error::from(proxenos_proto::Reason::SandboxUnavailable).into());
            }
            Command::Network(command) => return network::execute(context, command),
            Command::Init => init::init(context)?,
            Command::Validate(arguments) => validate::validate(context, &arguments)?,
            Command::Schema => init::schema()?,
            Command::Ps { all } => runs::list(context, all)?,
            Command::Stop { run } => runs::stop(context, &run)?,
            Command::Spend => spend::spend(context)?,
            Command::Approvals { id } => approvals::list(context, id.as_deref())?,
            Command::Approve(arguments) => approvals::approve(context, &arguments)?,
            Command::Deny { id } => approvals::deny(context, &id)?,
            Command::Approver(action) => approver::approver(context, action)?,
            Command::Audit(arguments) => audit::audit(context, arguments)?,
            Command::Identity(action) => identity::identity(context, action)?,
            Command::Wire { agent } => wire::wire(context, agent)?,
            Command::Unwire { agent } => wire::unwire(context, agent)?,
            Command::Hub(arguments) => hub::hub(context, arguments)?,
        }
        Ok(0)
    }

    /// The exit code for a failure. `run` keeps the low codes for its program.
    pub fn failure_code(&self) -> u8 {
        if matches!(self, Command::Run(_)) { 125 } else { 1 }
    }
}
