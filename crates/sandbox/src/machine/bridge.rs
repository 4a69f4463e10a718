//! The host's end of a machine's link: the init of a native sandbox, with the guest in the program's place.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use proxenos_proto::{Reason, Result, locked};
use rustix::fs::Mode;

use super::files;
use super::link::{Link, Notes, Reader, Side, Stream};
use super::notes::{FLUSH_TIME, FromGuest, FromHost, Modes, Plan, Size, Wire};
use super::pump::{self, Pending};
use crate::channel::{Channel, Handover, Order, Report};
use crate::init::{Step, Streams, network};
use crate::{Account, GATE_ADDRESS, Spec};

const LOOKUP_TIME: Duration = Duration::from_secs(10);
/// Why a guest may say that it cannot start the program.
const FAILURES: [Reason; 3] = [Reason::ProgramNotFound, Reason::PathRefused, Reason::SandboxFailed];
/// What it may say that it has passed.
const LIMITS: [Reason; 3] = [Reason::MemoryLimit, Reason::ProcessLimit, Reason::FilesTooLarge];

/// A sandbox that is built and confined, and has no program.
pub(crate) struct Bridge {
    pub spec: Spec,
    pub streams: Streams,
    pub handover: Handover,
    /// The init's end of the channel on which the supervisor asks for sockets.
    pub socket_requests: Channel,
}

/// What acts on the guest's notes.
struct Errands {
    /// Stands in for the raw sockets that watch a kernel's refusals.
    refusals: UnixDatagram,
    leaving: Pending,
}

/// The program's output on its way to the user.
struct Outputs {
    pending: Pending,
    failure: Arc<OnceLock<io::Error>>,
}

impl Bridge {
    /// Serves the guest and the supervisor, until the program or either of them ends.
    pub fn run(self, channel: &Arc<Channel>) -> Result<()> {
        let Bridge { spec, streams, mut handover, socket_requests } = self;
        let (_, mut wire) = channel.receive::<()>().step("wait for the machine")?;
        let (link, mut notes) = wire
            .pop()
            .ok_or(io::ErrorKind::NotConnected.into())
            .and_then(|wire| Link::over(wire, Side::Host))
            .step("take the machine's link")?;
        let terminal =
            streams.terminal.as_ref().map(OwnedFd::try_clone).transpose().step("share the terminal")?;
        let input = Arc::new(Mutex::new(None));
        pump::spawn({
            let (channel, link, input) = (channel.clone(), link.clone(), input.clone());
            move || {
                let _ = pass_orders(&channel, &link, terminal, &input);
                // The supervisor is gone, and with this process goes the link.
                std::process::exit(0)
            }
        });
        pump::spawn(move || while network::hand_out_socket(&socket_requests).is_ok() {});

        notes.next::<FromGuest>().step("hear from the guest")?;
        publish(&spec.published, &link).step("listen on a published port")?;
        let outputs = Outputs { pending: Pending::new(), failure: Arc::default() };
        *locked(&input) = Some(describe(spec, streams, &link, &outputs).step("brief the guest")?);

        let (refusals, watcher) = UnixDatagram::pair().step("open a socket for refusals")?;
        [&refusals, &watcher].iter().try_for_each(|end| end.set_nonblocking(true)).step("unblock it")?;
        handover.sockets.tcp_refusals = watcher.into();
        let errands = Errands { refusals, leaving: Pending::new() };
        let end = errands.serve(&mut notes, channel, handover).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => "it has ended".into(),
            _ => error.to_string(),
        });
        let end = end.step("follow the virtual machine")?;

        let written = outputs.finish();
        errands.leaving.wait(FLUSH_TIME);
        written.step("write the program's output")?;
        channel.send(&end, &[]).step("report the end")
    }
}

/// Starts moving the program's input. Nothing is taken from the user before the program runs.
type StartInput = Box<dyn FnOnce() + Send>;

/// Opens the lasting streams, and sends the plan.
fn describe(spec: Spec, streams: Streams, link: &Link, outputs: &Outputs) -> io::Result<StartInput> {
    let open = |wire| link.open(&FromHost::Wire(wire));
    tell_time(link)?;
    pump::packets(files::serve()?, open(Wire::Files)?);

    let identity = |stream: &OwnedFd| rustix::fs::fstat(stream).map(|found| (found.st_dev, found.st_ino));
    let mut stdio = [Wire::Input, Wire::Output, Wire::Errors];
    // Two wires to one place would lose the order of their lines.
    if identity(&streams.stdio[1])? == identity(&streams.stdio[2])? {
        stdio[2] = Wire::Output;
    }
    for (wire, stream) in stdio.iter_mut().zip(&streams.stdio) {
        if rustix::termios::isatty(stream) {
            *wire = Wire::Terminal;
        }
    }
    let mut inputs = Vec::new();
    for (index, (wire, end)) in stdio.into_iter().zip(streams.stdio).enumerate() {
        if stdio[..index].contains(&wire) {
            continue;
        }
        let (Stream { reader, writer }, end) = (open(wire)?, Arc::new(end));
        if index == 0 {
            inputs.push((end.clone(), writer));
        }
        if wire != Wire::Input {
            outputs.add(end, reader);
        }
    }

    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    // The guest's kernel applies it, and it must not be applied twice.
    let umask = rustix::process::umask(Mode::empty()).bits();
    link.send(&FromHost::Plan(Box::new(Plan { spec, account: Account { uid, gid }, stdio, umask })))?;
    Ok(Box::new(|| inputs.into_iter().for_each(|(end, writer)| pump::spawn(|| pump::send(end, writer)))))
}

fn pass_orders(
    channel: &Channel,
    link: &Link,
    terminal: Option<OwnedFd>,
    input: &Mutex<Option<StartInput>>,
) -> io::Result<()> {
    loop {
        let (order, _) = channel.receive()?;
        if let (Order::Start { .. } | Order::Resize | Order::Foreground, Some(terminal)) = (&order, &terminal)
        {
            link.send(&FromHost::Size(Size::of(terminal)?))?;
        }
        if let Order::Start { .. } = order {
            if let Some(terminal) = &terminal {
                link.send(&FromHost::Modes(Modes::take(terminal)?))?;
            }
            locked(input).take().into_iter().for_each(|start| start());
        }
        if let Order::Broadcast(_) = order {
            tell_time(link)?;
        }
        link.send(&FromHost::Order(order))?;
    }
}

fn tell_time(link: &Link) -> io::Result<()> {
    link.send(&FromHost::Time(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()))
}

/// Listens where the program's servers would, and leads each visitor on to them.
fn publish(ports: &[u16], link: &Link) -> io::Result<()> {
    for &port in ports {
        let (listener, link) = (TcpListener::bind((Ipv4Addr::LOCALHOST, port))?, link.clone());
        pump::spawn(move || {
            for visitor in listener.incoming().flatten() {
                match link.open(&FromHost::Visit(port)) {
                    Ok(stream) => {
                        let (sending, receiving) = pump::connection(visitor, stream);
                        pump::spawn(sending);
                        pump::spawn(receiving);
                    }
                    Err(_) => pump::reset(&visitor),
                }
            }
        });
    }
    Ok(())
}

impl Outputs {
    fn add(&self, sink: Arc<OwnedFd>, reader: Reader) {
        let failure = self.failure.clone();
        self.pending.spawn(move || match pump::receive(sink, reader) {
            // The program learns of a reader that has left as it would anywhere. Of a full disk it cannot.
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => _ = failure.set(error),
            _ => {}
        });
    }

    fn finish(self) -> io::Result<()> {
        self.pending.wait(Duration::MAX);
        self.failure.get().map_or(Ok(()), |error| Err(io::Error::other(error.to_string())))
    }
}

impl Errands {
    /// Returns the guest's last report.
    fn serve(&self, notes: &mut Notes, channel: &Channel, handover: Handover) -> io::Result<Report> {
        let mut handover = Some(handover);
        loop {
            match notes.next()? {
                (FromGuest::Report(report), None) => match report {
                    Report::Ready { .. } => {
                        handover.take().ok_or(io::ErrorKind::InvalidData)?.send(channel, false)?;
                    }
                    Report::Exited(code) => return Ok(Report::Exited(code & 0xff)),
                    Report::Failed { reason, message, .. } if !FAILURES.contains(&reason) => {
                        return Err(io::Error::other(message));
                    }
                    Report::Interrupted | Report::Failed { .. } => return Ok(report),
                    Report::Exceeded(limit) if !LIMITS.contains(&limit) => {}
                    _ => channel.send(&report, &[])?,
                },
                (FromGuest::Connect(address), Some(stream)) => {
                    self.leaving.spawn(move || connect(address, stream))
                }
                (FromGuest::Lookup, Some(stream)) => self.leaving.spawn(|| _ = look_up(stream)),
                // Like the kernel, this drops what the supervisor has no time for.
                (FromGuest::Refusal(packet), None) => _ = self.refusals.send(&packet),
                _ => return Err(io::Error::other("it sent a note out of turn")),
            }
        }
    }
}

/// Whatever the address, it is one of this sandbox's own network, where only the gates listen.
fn connect(address: SocketAddr, stream: Stream) {
    if let Ok(gate) = TcpStream::connect(address) {
        let (sending, receiving) = pump::connection(gate, stream);
        pump::spawn(sending);
        receiving();
    }
}

fn look_up(Stream { mut reader, mut writer }: Stream) -> io::Result<()> {
    let (socket, mut answer) = (UdpSocket::bind((GATE_ADDRESS, 0))?, [0; 4096]);
    socket.set_read_timeout(Some(LOOKUP_TIME))?;
    socket.send_to(&reader.next()?.unwrap_or_default(), (GATE_ADDRESS, 53))?;
    let length = rustix::io::read(socket.as_fd(), &mut answer)?;
    writer.send(&answer[..length])
}
