//! Model calls through the gate, with holds and journal on, beside LiteLLM's proxy and a plain nginx.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::report::{Goal, figure, medians, verdict};
use crate::rig::{Daemon, Rig, free_address, output_of};
use crate::wrk::{self, MEDIAN, RATE, REPORT};
use crate::{Result, provider};

const ROUNDS: usize = 3;
const REQUEST: &str =
    r#"{"model":"small","max_tokens":64,"messages":[{"role":"user","content":"Say hello."}]"#;
/// What one hold adds to the write-ahead log.
const COMMIT_BYTES: usize = 12 << 10;

pub fn measure() -> Result {
    let (rig, provider) = (Rig::new()?, provider::serve()?);
    let script = format!(
        "wrk.method = 'POST'\nwrk.headers['Content-Type'] = 'application/json'\nwrk.headers['Authorization'] = 'Bearer sk-benchmark'\nwrk.body = '{REQUEST}}}'\n{REPORT}\n"
    );
    fs::write(rig.path("project/call.lua"), script)?;
    let policy = format!(
        "apiVersion: proxenos/v1\nspending: {{ max_per_run_usd: 100, max_per_day_usd: 1000, max_per_month_usd: 1000 }}\n\
         models: [{{ provider: openai, url: 'http://{provider}/v1', prices: {{ small: {{ input: 1, output: 2 }} }} }}]\n"
    );
    fs::write(rig.path("project/policy.yaml"), policy)?;
    let ((_nginx, nginx), (_litellm, litellm)) =
        (start_nginx(&rig, provider)?, start_litellm(&rig, provider)?);

    let load = |connections: usize, column: usize, through: Option<SocketAddr>| {
        let script = format!(
            "wrk -t1 -c{connections} -d5s --timeout 10s -s call.lua $OPENAI_BASE_URL/chat/completions"
        );
        wrk::figure(&output_of(&mut shell(&rig, through, &script))?, column)
    };
    let [direct, nginxs, litellms, ours] = medians(
        ROUNDS,
        [
            &mut || load(32, RATE, Some(provider)),
            &mut || load(32, RATE, Some(nginx)),
            &mut || load(32, RATE, Some(litellm)),
            &mut || load(32, RATE, None),
        ],
    )?;
    figure("32 connections, direct", direct, "calls/s");
    figure("32 connections, nginx as a plain proxy", nginxs, "calls/s");
    figure("32 connections, LiteLLM with two workers", litellms, "calls/s");
    figure("32 connections, Proxenos", ours, "calls/s");
    verdict("ratio to LiteLLM", ours / litellms, Goal::AtLeast(10.0));

    let [direct, ours, sync] = medians(
        ROUNDS,
        [&mut || load(1, MEDIAN, Some(provider)), &mut || load(1, MEDIAN, None), &mut || disk_sync(&rig)],
    )?;
    figure("one connection, direct", direct, "ms");
    figure("one connection, Proxenos", ours, "ms");
    figure("one disk sync", sync, "ms");
    verdict("ms added beyond the sync", ours - direct - sync, Goal::AtMost(0.7));
    stream(&rig)
}

/// Runs `script` against the server `through`, or else in a sandbox against the gate.
fn shell(rig: &Rig, through: Option<SocketAddr>, script: &str) -> Command {
    let mut command =
        through.map_or_else(|| rig.proxenos(&["run", "policy.yaml", "--", "sh"]), |_| rig.command("sh"));
    command.envs(through.map(|address| ("OPENAI_BASE_URL", format!("http://{address}/v1"))));
    command.env("OPENAI_API_KEY", "sk-benchmark").args(["-c", script]);
    command
}

fn stream(rig: &Rig) -> Result {
    let call = |ending: &str| {
        format!("curl -sS --json '{REQUEST}{ending}' $OPENAI_BASE_URL/chat/completions | wc -c; read go")
    };
    let script = format!("{}; {}", call("}"), call(r#","stream":true}"#));
    let mut run = Daemon(shell(rig, None, &script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    let mut sizes = BufReader::new(run.0.stdout.take().ok_or("no output")?).lines();
    sizes.next().ok_or("no first call")??;
    let before = run.peak_mib()?;
    std::io::Write::write_all(run.0.stdin.as_mut().ok_or("no input")?, b"\n")?;
    if sizes.next().ok_or("no stream")??.trim().parse::<usize>()? >> 20 < provider::STREAM_MIB {
        return Err("the stream was cut".into());
    }
    figure("peak resident MiB after one small call", before, "");
    verdict("MiB that a 1 GiB stream adds to that", run.peak_mib()? - before, Goal::AtMost(8.0));
    Ok(())
}

/// The median time to make one commit's worth of overwritten pages durable, where the store is.
fn disk_sync(rig: &Rig) -> Result<f64> {
    let log = File::create(rig.path("sync"))?;
    log.write_all_at(&vec![1; 256 * COMMIT_BYTES], 0)?;
    log.sync_all()?;
    let mut offsets = (0..256).map(|commit| (commit * COMMIT_BYTES) as u64);
    let mut once = || {
        log.write_all_at(&[2; COMMIT_BYTES], offsets.next().unwrap_or(0))?;
        let began = Instant::now();
        log.sync_data()?;
        Ok(began.elapsed().div_duration_f64(Duration::from_millis(1)))
    };
    Ok(medians(256, [&mut once])?[0])
}

fn start_nginx(rig: &Rig, provider: SocketAddr) -> Result<(Daemon, SocketAddr)> {
    let (address, directory) = (free_address()?, rig.path(""));
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path temp;"))
        .concat();
    let settings = format!(
        "daemon off; pid nginx.pid; events {{}} http {{ access_log off; keepalive_requests 10000000; {temporary}
         upstream api {{ server {provider}; keepalive 64; }}
         server {{ listen {address}; location / {{ proxy_pass http://api; proxy_http_version 1.1; proxy_set_header Connection ''; }} }} }}"
    );
    fs::write(rig.path("nginx.conf"), settings)?;
    Ok((
        Daemon::listening(
            rig.command("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory),
            address,
        )?,
        address,
    ))
}

/// With no database, so it checks no budget and stores nothing.
fn start_litellm(rig: &Rig, provider: SocketAddr) -> Result<(Daemon, SocketAddr)> {
    let address = free_address()?;
    let model = format!("{{ model: openai/small, api_base: 'http://{provider}/v1', api_key: sk-benchmark }}");
    fs::write(
        rig.path("litellm.yaml"),
        format!("model_list: [{{ model_name: small, litellm_params: {model} }}]\n"),
    )?;
    let mut litellm = rig.command("litellm");
    litellm
        .args([
            "--host",
            "127.0.0.1",
            "--port",
            &address.port().to_string(),
            "--num_workers",
            "2",
            "--config",
        ])
        .arg(rig.path("litellm.yaml"));
    litellm.envs([
        ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
        ("LITELLM_LOG", "ERROR"),
        ("LITELLM_MASTER_KEY", "sk-benchmark"),
    ]);
    let daemon = Daemon::listening(litellm.stdout(Stdio::null()).stderr(Stdio::null()), address)?;
    // Its port is open before its workers are ready.
    output_of(rig.command("curl").args([
        "-fsS",
        "--max-time",
        "120",
        &format!("http://{address}/health/liveliness"),
    ]))?;
    Ok((daemon, address))
}
