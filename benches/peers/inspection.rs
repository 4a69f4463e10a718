//! A download from an inspected host, beside the same TLS download made directly.

use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::process::Command;

use crate::Result;
use crate::report::{Goal, figure, medians, verdict};
use crate::rig::{Daemon, Rig, free_address, output_of};

const ROUNDS: usize = 7;
const MIB: usize = 256;
const NAME: &str = "bench.test";
/// With a credential, every byte of the response is searched for it.
const TOKEN: &str = "ghp_0123456789abcdefghijklmnopqrstuvwxyz";

pub fn measure() -> Result {
    let rig = Rig::new()?;
    let (_nginx, server) = start_nginx(&rig)?;
    let (redirect, authority) = (format!("{NAME}:443:{server}"), rig.path("ca.pem"));
    for (flag, version) in [("--http1.1", "1.1"), ("--http2", "2")] {
        let download = |mut shell: Command, flags: &str| {
            let script = format!(
                "curl -fsS {flag} {flags} -H \"Authorization: Bearer $TOKEN\" -o /dev/null \
                 -w '%{{http_version}} %{{size_download}} %{{time_total}}' https://{NAME}/file"
            );
            let report =
                output_of(shell.args(["-c", &script]).env("TOKEN", TOKEN).env("SSL_CERT_FILE", &authority))?;
            let seconds = report.strip_prefix(&format!("{version} {} ", MIB << 20));
            Ok(MIB as f64 / seconds.ok_or(format!("curl reports `{report}`"))?.parse::<f64>()?)
        };
        let credential = format!("TOKEN@{NAME}");
        let inside = ["run", "--credential", &credential, "--connect-to", &redirect, "--", "sh"];
        let [direct, ours] = medians(
            ROUNDS,
            [&mut || download(rig.command("sh"), &format!("--connect-to {redirect}")), &mut || {
                download(rig.proxenos(&inside), "")
            }],
        )?;
        figure(&format!("{MIB} MiB over HTTP/{version}, direct"), direct, "MiB/s");
        figure(&format!("{MIB} MiB over HTTP/{version}, inspected"), ours, "MiB/s");
        verdict("ratio to direct", ours / direct, Goal::AtLeast(0.334));
    }
    Ok(())
}

/// Serves random bytes, only to a request that has the real token.
fn start_nginx(rig: &Rig) -> Result<(Daemon, SocketAddr)> {
    let (address, directory) = (free_address()?, rig.path(""));
    let certify = format!(
        "make='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
         $make -keyout ca.key -out ca.pem -subj /CN=Benchmark
         $make -keyout key.pem -out cert.pem -subj /CN={NAME} -CA ca.pem -CAkey ca.key \
             -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{NAME}
         head -c 1M /dev/urandom > block"
    );
    output_of(rig.command("sh").args(["-ec", &certify]).current_dir(&directory))?;
    let (block, mut file) = (fs::read(rig.path("block"))?, File::create(rig.path("file"))?);
    (0..MIB).try_for_each(|_| file.write_all(&block))?;

    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path temp;"))
        .concat();
    let settings = format!(
        "daemon off; pid nginx.pid; events {{}} http {{ access_log off; {temporary}
         server {{ listen {address} ssl http2; ssl_certificate cert.pem; ssl_certificate_key key.pem; root .;
         ssl_protocols TLSv1.3; if ($http_authorization != 'Bearer {TOKEN}') {{ return 401; }} }} }}"
    );
    fs::write(rig.path("nginx.conf"), settings)?;
    let mut nginx = rig.command("nginx");
    Ok((
        Daemon::listening(nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory), address)?,
        address,
    ))
}
