//! One module for each group of commands.

#[cfg(target_os = "linux")]
mod approvals;
mod approver;
mod audit;
#[cfg(target_os = "linux")]
mod backup;
#[cfg(target_os = "linux")]
mod changes;
#[cfg(target_os = "linux")]
mod config;
#[cfg(all(target_os = "linux", feature = "console"))]
mod console;
#[cfg(target_os = "linux")]
mod doctor;
mod federation;
mod hosts;
mod hub;
mod identity;
#[cfg(target_os = "linux")]
mod image;
mod init;
mod ledger;
#[cfg(target_os = "linux")]
mod network;
mod progress;
mod reference;
#[cfg(target_os = "linux")]
mod run;
mod runs;
#[cfg(target_os = "linux")]
mod signals;
mod spend;
#[cfg(target_os = "linux")]
mod summary;
mod telemetry;
mod validate;
#[cfg(target_os = "linux")]
mod vm;
#[cfg(target_os = "linux")]
mod wire;

#[cfg(target_os = "linux")]
pub use self::changes::settle_abandoned;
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
            #[cfg(target_os = "linux")]
            Command::Network(command) => return network::execute(context, command),
            #[cfg(target_os = "linux")]
            Command::Doctor { apparmor_profile } => return Ok(doctor::doctor(context, apparmor_profile)?),
            #[cfg(all(target_os = "linux", feature = "console"))]
            Command::Console { listen } => console::console(context, listen)?,
            #[cfg(not(feature = "console"))]
            Command::Console { .. } => {
                let error =
                    proxenos_proto::Reason::ConsoleOff.error("this binary was built without the console");
                return Err(error.hint("Build it with the Cargo feature `console`.").into());
            }
            Command::Init(arguments) => init::init(context, &arguments)?,
            Command::Validate(arguments) => validate::validate(context, &arguments)?,
            Command::Completions { shell } => reference::completions(shell)?,
            Command::Man { directory } => reference::man(directory.as_deref())?,
            Command::Schema => init::schema()?,
            Command::Ps { all } => runs::list(context, all)?,
            Command::Stop { run } => runs::stop(context, &run)?,
            #[cfg(target_os = "linux")]
            Command::Changes(command) => changes::execute(context, command)?,
            Command::Spend => spend::spend(context)?,
            #[cfg(target_os = "linux")]
            Command::Approvals { id } => approvals::list(context, id.as_deref())?,
            #[cfg(target_os = "linux")]
            Command::Approve(arguments) => approvals::approve(context, &arguments)?,
            #[cfg(target_os = "linux")]
            Command::Deny { id } => approvals::deny(context, &id)?,
            Command::Hosts { action } => hosts::hosts(context, action)?,
            Command::Approver(action) => approver::approver(context, action)?,
            Command::Audit(arguments) => audit::audit(context, arguments)?,
            Command::Telemetry { action } => telemetry::telemetry(context, action)?,
            Command::Identity(action) => identity::identity(context, action)?,
            #[cfg(target_os = "linux")]
            Command::Wire { agent } => wire::wire(context, agent)?,
            #[cfg(target_os = "linux")]
            Command::Unwire { agent } => wire::unwire(context, agent)?,
            #[cfg(target_os = "linux")]
            Command::Config(action) => config::config(context, action)?,
            #[cfg(target_os = "linux")]
            Command::Backup(arguments) => backup::backup(context, &arguments)?,
            #[cfg(target_os = "linux")]
            Command::Restore(arguments) => backup::restore(context, &arguments)?,
            #[cfg(target_os = "linux")]
            Command::Image(action) => image::image(context, action)?,
            #[cfg(target_os = "linux")]
            Command::Vm(action) => vm::vm(context, action)?,
            Command::Hub(arguments) => hub::hub(context, arguments)?,
            #[cfg(not(target_os = "linux"))]
            _ => return Err(proxenos_proto::Error::from(proxenos_proto::Reason::SandboxUnavailable).into()),
        }
        Ok(0)
    }

    /// The exit code for a failure. `run` keeps the low codes for its program.
    pub fn failure_code(&self) -> u8 {
        if matches!(self, Command::Run(_)) { 125 } else { 1 }
    }
}
