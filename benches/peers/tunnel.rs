//! Throughput and new connections through the egress gate, beside Squid and no proxy at all.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::Stdio;

use crate::load::{self, CONNECTIONS, ROLE};
use crate::report::{Goal, figure, medians, verdict};
use crate::rig::{Daemon, Rig, free_address, output_of};
use crate::{Result, journal};

const ROUNDS: usize = 11;
const NAME: &str = "bench.test:7000";

pub fn measure() -> Result {
    let rig = Rig::new()?;
    let server = load::serve()?.to_string();
    let (_squid, squid) = start_squid(&rig)?;
    let squid = squid.to_string();
    let client = std::env::current_exe()?.display().to_string();

    let outside =
        |arguments: &[&str]| Ok(output_of(rig.command(&client).arg(ROLE).args(arguments))?.trim().parse()?);
    let mut peak = 0f64;
    let mut inside = |work: &str| {
        let redirect = format!("{NAME}:{server}");
        let mut run =
            rig.proxenos(&["run", "--allow", NAME, "--connect-to", &redirect, "--read", &client, "--"]);
        // The client waits for the end of its input, so that the supervisor is still there to be measured.
        let mut run = Daemon(
            run.args([&client, ROLE, work, NAME]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?,
        );
        let mut figure = String::new();
        BufReader::new(run.0.stdout.take().ok_or("no output")?).read_line(&mut figure)?;
        peak = peak.max(run.peak_mib()?);
        run.0.wait()?;
        Ok(figure.trim().parse()?)
    };

    let work = "download";
    let [direct, squids, ours] = medians(
        ROUNDS,
        [&mut || outside(&[work, &server]), &mut || outside(&[work, &server, &squid]), &mut || inside(work)],
    )?;
    figure("1 GiB, direct", direct, "MiB/s");
    figure("1 GiB, through Squid", squids, "MiB/s");
    figure("1 GiB, through Proxenos", ours, "MiB/s");
    verdict("ratio to Squid", ours / squids, Goal::AtLeast(1.3));

    let (work, before) = ("connect", journal::verified_records(&rig)?);
    let [direct, squids, ours] = medians(
        ROUNDS,
        [&mut || outside(&[work, &server]), &mut || outside(&[work, &server, &squid]), &mut || inside(work)],
    )?;
    let recorded = journal::verified_records(&rig)? - before;
    if recorded != (ROUNDS * (CONNECTIONS + 2)) as u64 {
        return Err(format!("the journal has {recorded} new records, and not one for each connection").into());
    }
    figure("new connections, direct", direct, "a second");
    figure("new connections, through Squid with no log", squids, "a second");
    figure("new connections, through Proxenos, each recorded", ours, "a second");
    verdict("ratio to Squid", ours / squids, Goal::AtLeast(1.0));
    verdict("the supervisor's peak resident MiB under both loads", peak, Goal::AtMost(20.0));
    Ok(())
}

fn start_squid(rig: &Rig) -> Result<(Daemon, SocketAddr)> {
    let address = free_address()?;
    let settings = format!(
        "http_port {address}\nhttp_access allow localhost\ncache deny all\naccess_log none\ncache_log /dev/null\n\
         pid_filename none\npinger_enable off\nnetdb_filename none\ndns_nameservers 127.0.0.1\nvisible_hostname localhost\nshutdown_lifetime 0 seconds\n"
    );
    fs::write(rig.path("squid.conf"), settings)?;
    let mut squid = rig.command("squid");
    Ok((
        Daemon::listening(
            squid.arg("-N").arg("-f").arg(rig.path("squid.conf")).stderr(Stdio::null()),
            address,
        )?,
        address,
    ))
}
