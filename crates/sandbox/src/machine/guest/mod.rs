//! The machine's first process. It supervises an ordinary init, and passes everything on to the host.

mod boot;
mod egress;

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

use egress::Egress;
use proxenos_proto::{Reason, Result, locked};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Mode;
use rustix::time::ClockId;

use super::link::{Link, Notes, Side, Stream};
use super::notes::{FLUSH_TIME, FromGuest, FromHost, Plan, Wire};
use super::pump::{self, Pending};
use crate::channel::{Channel, Handover, RawSockets, Report, SocketRequest};
use crate::init::Step;
use crate::limits::{Cgroup, Meter};
use crate::{Launched, Mount, Root, Source, Spec};

/// These must be the guest's own, whatever the host has there.
const OWN: [(&str, Source); 2] = [("/dev/shm", Source::Scratch), ("/sys/devices/system/cpu", Source::System)];
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// What the host's notes act on, once the init is ready.
struct Inside {
    init: Arc<Channel>,
    terminal: Option<Arc<OwnedFd>>,
    socket_requests: Mutex<Channel>,
}

pub(crate) fn run() -> ! {
    if let Err(error) = serve() {
        // The console is what the supervisor shows of a machine that did not come up.
        eprintln!("{error}");
    }
    let _ = rustix::system::reboot(rustix::system::RebootCommand::Restart);
    std::process::exit(1)
}

fn serve() -> Result<()> {
    let (link, mut notes) = Link::over(boot::boot()?, Side::Guest).step("take the link")?;
    link.send(&FromGuest::Booted).step("greet the host")?;
    let mut wires = HashMap::new();
    let plan = loop {
        match notes.next().step("hear from the host")? {
            (FromHost::Time(time), _) => set_clock(time).step("set the clock")?,
            (FromHost::Wire(wire), Some(stream)) => _ = wires.insert(wire, stream),
            (FromHost::Plan(plan), _) => break *plan,
            _ => return Err(Reason::SandboxFailed.error("the host sent a note out of turn")),
        }
    };
    let (inside, (alive, host_gone)) = (Arc::new(OnceLock::new()), mpsc::channel::<()>());
    pump::spawn({
        let inside = inside.clone();
        move || {
            let _ = obey(notes, &inside);
            drop(alive);
        }
    });
    let end = supervise(plan, wires, &link, &inside).unwrap_or_else(Report::from);
    link.send(&FromGuest::Report(end)).step("report the end")?;
    // The host ends the machine, once it has read all that was sent.
    let _ = host_gone.recv();
    Ok(())
}

/// Returns the init's last report, once all that the program wrote is on its way.
fn supervise(
    Plan { spec, account, stdio, umask }: Plan,
    mut wires: HashMap<Wire, Stream>,
    link: &Link,
    inside: &OnceLock<Inside>,
) -> Result<Report> {
    let (files, terminal) = (wires.remove(&Wire::Files), wires.remove(&Wire::Terminal));
    pump::packets(boot::mount_host().step("mount the host's files")?, files.ok_or(Reason::SandboxFailed)?);
    rustix::process::umask(Mode::from_raw_mode(umask));

    let outputs = Pending::new();
    let pipes = open_pipes(wires, &outputs).step("open the standard streams")?;
    let is_there = |at: &str| std::path::Path::new(boot::HOST).join(&at[1..]).is_dir();
    let mounts =
        OWN.into_iter().filter(|(at, _)| is_there(at)).map(|(at, source)| Mount { at: at.into(), source });
    let spec = Spec { root: Root::Tree(boot::HOST.into()), mounts: mounts.collect(), ..spec };
    let (limits, launched) = (spec.limits.clone(), Launched::appearing_as(account)?);
    let cgroup = Cgroup::create(&limits);
    launched.describe(spec, stdio.map(|wire| pipes.get(&wire).map(AsFd::as_fd)), Some(&cgroup))?;
    drop(pipes);

    let init = Arc::new(launched.into_channel());
    let (in_cgroup, descriptors) = match init.receive().step("hear from the init")? {
        (Report::Ready { in_cgroup }, descriptors) => (in_cgroup, descriptors),
        (failure, _) => return Ok(failure),
    };
    let Handover { proc, scratch, master, sockets, .. } =
        Handover::of(descriptors, terminal.is_some()).step("take the init's sockets")?;
    let RawSockets { requests, dns, dns_stream, tcp_refusals, udp_refusals, captured } = sockets;
    let meter = Meter::new(limits, in_cgroup.then_some(cgroup), proc, scratch);
    let egress =
        Egress::new(link, dns, [tcp_refusals, udp_refusals], [dns_stream].into_iter().chain(captured));
    let master = master.map(Arc::new);
    if let Some((master, Stream { reader, writer })) = master.clone().zip(terminal) {
        let keyboard = master.clone();
        pump::spawn(|| _ = pump::receive(keyboard, reader));
        outputs.spawn(|| pump::send(master, writer));
    }
    let socket_requests = Mutex::new(requests.into());
    inside.get_or_init(|| Inside { init: init.clone(), terminal: master, socket_requests });

    let end = follow(&init, &meter, &egress, link).step("follow the init")?;
    outputs.wait(Duration::MAX);
    egress.finish(FLUSH_TIME);
    Ok(end)
}

/// Returns the program's end of each.
fn open_pipes(wires: HashMap<Wire, Stream>, outputs: &Pending) -> io::Result<HashMap<Wire, OwnedFd>> {
    let open = |(wire, Stream { reader, writer })| {
        let (source, sink) = io::pipe()?;
        if wire == Wire::Input {
            pump::spawn(|| _ = pump::receive(sink, reader));
            return Ok((wire, source.into()));
        }
        outputs.spawn(|| pump::send(source, writer));
        Ok((wire, sink.into()))
    };
    wires.into_iter().map(open).collect()
}

/// Passes on the init's reports, the program's traffic and any limit that it passes, until it ends.
fn follow(init: &Channel, meter: &Meter, egress: &Egress, link: &Link) -> io::Result<Report> {
    let report = |report| link.send(&FromGuest::Report(report));
    let check = || meter.exceeded().map_or(Ok(()), |limit| report(Report::Exceeded(limit)));
    let (interval, mut checked) = (Timespec::try_from(CHECK_INTERVAL).ok(), Instant::now());
    report(Report::Ready { in_cgroup: false })?;
    loop {
        let mut watched: Vec<_> =
            [PollFd::new(init, PollFlags::IN)].into_iter().chain(egress.watched()).collect();
        rustix::io::retry_on_intr(|| poll(&mut watched, interval.as_ref()))?;
        egress.serve(&watched[1..]);
        if !watched[0].revents().is_empty() {
            // An init that says nothing more was killed, perhaps for its memory.
            match init.receive().map_or(Report::KILLED, |(said, _)| said) {
                end @ (Report::Exited(_) | Report::Interrupted | Report::Failed { .. }) => {
                    return check().map(|()| end);
                }
                other => report(other)?,
            }
        }
        if checked.elapsed() >= CHECK_INTERVAL {
            check()?;
            checked = Instant::now();
        }
    }
}

fn obey(mut notes: Notes, inside: &Arc<OnceLock<Inside>>) -> io::Result<()> {
    loop {
        let (note, stream) = notes.next()?;
        let Some(Inside { init, terminal, .. }) = inside.get() else { continue };
        // These fail only once the program has ended.
        let _ = match (note, stream, terminal) {
            (FromHost::Order(order), ..) => init.send(&order, &[]),
            (FromHost::Time(time), ..) => set_clock(time),
            (FromHost::Modes(modes), _, Some(terminal)) => modes.give(terminal),
            (FromHost::Size(size), _, Some(terminal)) => size.give(terminal),
            (FromHost::Visit(port), Some(stream), _) => {
                let inside = inside.clone();
                pump::spawn(move || inside.wait().visit(port, stream));
                continue;
            }
            _ => continue,
        };
    }
}

fn set_clock(time: Duration) -> io::Result<()> {
    Ok(rustix::time::clock_settime(ClockId::Realtime, Timespec::try_from(time).map_err(io::Error::other)?)?)
}

impl Inside {
    fn visit(&self, port: u16, stream: Stream) {
        let addresses = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
        if let Some(server) = addresses.into_iter().find_map(|address| self.connect(address).ok()) {
            let (sending, receiving) = pump::connection(server, stream);
            pump::spawn(sending);
            receiving();
        }
    }

    fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let requests = locked(&self.socket_requests);
        requests.send(&SocketRequest { ipv6: address.is_ipv6() }, &[])?;
        let (SocketRequest { .. }, mut sockets) = requests.receive()?;
        drop(requests);
        let socket = TcpStream::from(sockets.pop().ok_or(io::ErrorKind::AddrNotAvailable)?);
        socket.set_nonblocking(false)?;
        rustix::net::connect(&socket, &address)?;
        Ok(socket)
    }
}
