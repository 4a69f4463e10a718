//! The model gate: real SDKs, streams, errors and the key, against a provider of the test's own.

use std::path::Path;
use std::time::Duration;

use proxenos_proto::money::Usd;
use serde_json::{Value, json};

use crate::harness::{Cmd, Running, World, assert_has, assert_lacks, have, require, scenario};

pub const KEY: &str = "sk-real-7f3a9c1e5b2d8046";
pub const PROGRAMS: &[&str] = &["python3", "curl"];
/// Defines `chat JSON [CURL FLAGS]` for a script.
const CHAT: &str = r#"chat() { body=$1; shift; curl -sSN "$OPENAI_BASE_URL/chat/completions" --data-binary "$body" "$@"; echo; }"#;

/// `provider.py`, and a policy that leads all three dialects to it.
pub struct Provider<'a> {
    world: &'a World,
    process: Running,
    port: String,
}

impl<'a> Provider<'a> {
    /// `spending` is the inside of the policy's section of that name.
    pub fn start(world: &'a World, spending: &str) -> Provider<'a> {
        let mut process = world.command("provider.py").arg(KEY).start();
        let provider = Provider { world, port: process.expect(" ready"), process };
        provider.cap(spending);
        provider
    }

    pub fn cap(&self, spending: &str) {
        let url = format!("http://127.0.0.1:{}", self.port);
        self.world.policy(&format!(
            "spending: {{ {spending} }}
models:
  - provider: openai
    url: {url}/v1
    allow: [small, unpriced, gpt-5-mini, text-embedding-*]
    prices:
      small: {{ input: 1.00000001, output: 2.00000003, cache_read: 0.10 }}
  - {{ provider: anthropic, url: '{url}' }}
  - {{ provider: gemini, url: '{url}' }}"
        ));
    }

    /// A run of `script` under the policy, with more `flags`.
    pub fn run(&self, flags: &str, script: &str) -> Cmd {
        let run = self.world.inside(&format!("policy.yaml {flags}"), &format!("{CHAT}\n{script}"));
        ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"]
            .iter()
            .fold(run, |run, name| run.env(name, KEY))
    }

    /// Waits until it has taken `count` more calls.
    pub fn takes(&mut self, count: usize) {
        (0..count).for_each(|_| drop(self.process.expect("call")));
    }

    /// Lets the calls that say `#wait` go on.
    pub fn release(&mut self) {
        self.process.send("\n");
    }

    pub fn requests(&self) -> Vec<Value> {
        let log = if self.world.exists("../provider.log") {
            self.world.read("../provider.log")
        } else {
            String::new()
        };
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Its own bill, in units of 1e-8 USD.
    pub fn bill(&self) -> u64 {
        self.requests().iter().map(|request| request["cost"].as_u64().unwrap()).sum()
    }

    /// What Proxenos has booked. Nothing may still be held.
    #[track_caller]
    pub fn ledger(&self) -> u64 {
        let spend = self.world.proxenos("spend --json").json();
        assert_eq!(spend["held_usd"], "0.00");
        units(spend["month_usd"].as_str().unwrap())
    }

    #[track_caller]
    pub fn assert_ledger_equals_bill(&self) {
        assert!(self.bill() > 0);
        assert_eq!(self.ledger(), self.bill());
    }
}

pub fn units(dollars: &str) -> u64 {
    dollars.parse::<Usd>().unwrap().units()
}

fn prompt(text: &str, stream: bool) -> String {
    let request =
        json!({"model": "small", "max_tokens": 100, "stream": stream, "messages": [{"content": text}]});
    format!("'{request}'")
}

/// A run of `model_sdks.py`, if there is a virtual environment with the SDKs.
fn with_sdks(provider: &Provider, argument: &str) -> Option<Cmd> {
    let environment = std::env::var("PROXENOS_TEST_PYTHON_ENV").ok();
    require(environment.is_some(), "PROXENOS_TEST_PYTHON_ENV, with requirements-models.txt installed");
    let environment = environment?;
    let python = Path::new(&environment).join("bin/python").canonicalize().unwrap();
    let base = python.ancestors().nth(2).unwrap().display();
    let script = provider.world.root.join("bin/model_sdks.py");
    let script = format!("{environment}/bin/python {} {argument}", script.display());
    Some(provider.run(&format!("--read {environment} --read {base}"), &script))
}

#[test]
fn the_three_sdks_work_unchanged_and_the_ledger_equals_the_bill() {
    let world = World::new();
    let provider = Provider::start(&world, "max_per_run_usd: 5");
    let Some(run) = with_sdks(&provider, "works") else { return };
    run.ok();
    provider.assert_ledger_equals_bill();
    assert_eq!(provider.requests().len(), 17);
    assert_eq!(world.recorded("model_call_end", &["metered"]), ["true"; 17]);
    assert!(provider.requests().iter().any(|request| request["headers"]["anthropic-beta"] == "a-beta"));
    world.verify();
}

#[test]
fn each_sdk_reads_a_refusal_and_does_not_retry() {
    let world = World::new();
    let provider = Provider::start(&world, "max_per_run_usd: 0.000001");
    let Some(run) = with_sdks(&provider, "refused") else { return };
    assert_eq!(
        run.ok(),
        "openai 402 budget_exhausted\nanthropic 402 budget_exhausted\ngemini 402 budget_exhausted"
    );
    assert_eq!(world.recorded("spending_limit_reached", &["provider"]), ["openai", "anthropic", "gemini"]);
    assert_eq!(provider.requests().len(), 0);
}

#[test]
fn the_key_is_in_no_variable_file_process_response_or_log() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "max_per_run_usd: 1");
        let script = format!(
            "chat {} -i; chat {} -i; chat {} -i
            env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null || true
            grep -rsI sk-rea[l] . \"$HOME\" /tmp /run /etc || true",
            prompt("#401", false),
            prompt("#307", false),
            prompt("#echo", true),
        );
        let outcome = provider.run("", &script).exits(0);
        let mask = "*".repeat(KEY.len());
        for shown in [format!("not with {mask}"), format!("/moved?key={mask}"), format!("\n: {mask}\n")] {
            assert_has(&outcome.stdout, &shown);
        }
        assert_has(&outcome.stdout, "OPENAI_API_KEY=");
        assert_lacks(&(outcome.stdout + &outcome.stderr), KEY);
        assert_eq!(provider.requests().len(), 3, "the redirect is not followed");
        world.command("grep").arg("-r").arg(KEY).arg("../state").exits(1);
    });
}

#[test]
fn the_body_passes_unchanged_and_the_agents_credentials_do_not() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "max_per_run_usd: 1");
        let body = r#"{ "generation_config": {"max_output_tokens": 9, "topP": 0.50}, "contents":[] }"#;
        let url = "$GOOGLE_GEMINI_BASE_URL/v1beta/models/gemini-2.5-flash-lite:streamGenerateContent?key=own";
        let flags = "--compressed -H 'Authorization: Bearer own' -H 'x-goog-api-key: own' -H 'Cookie: own'";
        let answer = provider.run("", &format!("curl -sS {flags} \"{url}\" -d '{body}'")).json();
        assert_eq!(answer.as_array().unwrap().len(), 2);
        let request = &provider.requests()[0];
        assert_eq!(request["body"], body);
        assert_eq!(request["headers"]["x-goog-api-key"], KEY);
        assert_eq!(request["headers"]["accept-encoding"], "identity");
        assert_lacks(&request.to_string(), "own");
        provider.assert_ledger_equals_bill();
    });
}

#[test]
fn a_bad_request_gets_a_clear_error_and_is_never_forwarded() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "max_per_run_usd: 1");
        world.write("large", format!(r#"{{"model":"small","user":"{}"}}"#, "a".repeat(32 << 20)));
        let cases = [
            (r#"chat '{"model":'"#, "400 request_malformed"),
            (r#"chat '{"model":"small","max_tokens":1,"max_tokens":9999}'"#, "400 request_malformed"),
            (r#"chat '{"model":"small"}' -H 'Content-Encoding: gzip'"#, "400 request_malformed"),
            (r#"chat '{"model":"small"}' -H 'Origin: http://page.test'"#, "400 request_malformed"),
            ("chat @large -H Expect:", "413 request_too_large"),
            ("chat @large -H 'Transfer-Encoding: chunked'", "413 request_too_large"),
            (r#"chat '{"model":"gpt-5-pro"}'"#, "403 model_not_allowed"),
            (r#"chat '{"model":"unpriced"}'"#, "400 price_unknown"),
            (r#"chat '{"model":"small","max_tokens":1,"n_predict":9999}'"#, "400 cost_unbounded"),
            ("curl -sS $OPENAI_BASE_URL/batches -d {}", "403 path_not_allowed"),
        ];
        let shown = "-o /dev/null -w '%{http_code} %header{x-proxenos-reason}'";
        let script = cases.map(|(command, _)| format!("{command} {shown}")).join("\n");
        let answers = provider.run("", &script).ok();
        assert_eq!(answers.lines().collect::<Vec<_>>(), cases.map(|(_, answer)| answer));
        assert_has(
            &world.recorded("model_call_blocked", &["model", "reason"]).join("\n"),
            "unpriced price_unknown",
        );
        assert_eq!((provider.requests().len(), provider.ledger()), (0, 0));
    });
}

#[test]
fn with_no_cap_nothing_needs_a_bound_and_what_has_a_price_is_booked() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "");
        let bodies = [r#"{"model":"small","n_predict":5}"#, r#"{"model":"unpriced"}"#];
        provider.run("", &bodies.map(|body| format!("chat '{body}'")).join("\n")).ok();
        let requests = provider.requests();
        assert_eq!([&requests[0]["body"], &requests[1]["body"]], bodies);
        assert_eq!(provider.ledger(), requests[0]["cost"]);
    });
}

#[test]
fn an_upstream_error_passes_as_it_is_and_is_free_unless_the_model_may_have_run() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "max_per_run_usd: 1");
        let shown = "-o /dev/null -w '%{http_code} %header{retry-after}'";
        let script =
            ["#429", "#500", "#503", "#504"].map(|fault| format!("chat {} {shown}", prompt(fault, true)));
        assert_eq!(provider.run("", &script.join("\n")).ok(), "429 7\n500 7\n503 7\n504 7");
        let hold = &world.recorded("model_call_start", &["hold_usd"])[3];
        assert_eq!(world.recorded("model_call_end", &["cost_usd"]), ["0.00", "0.00", "0.00", hold]);
    });
}

#[test]
fn a_server_that_cannot_be_reached_costs_nothing() {
    scenario(PROGRAMS, |world| {
        let mut provider = Provider::start(world, "max_per_run_usd: 1");
        std::mem::replace(&mut provider.process, world.command("true").start()).exits(0);
        assert_eq!(provider.run("", "model_calls.py whole 1 100").json(), json!({"upstream_unreachable": 1}));
        assert_eq!(provider.ledger(), 0);
    });
}

#[test]
fn a_stream_passes_as_it_comes() {
    scenario(PROGRAMS, |world| {
        let mut provider = Provider::start(world, "max_per_run_usd: 1");
        let mut run = provider.run("", &format!("chat {}", prompt("#wait", true))).start();
        run.expect("hello");
        provider.release();
        assert_has(&run.exits(0).stdout, "[DONE]");
        provider.assert_ledger_equals_bill();
    });
}

#[test]
fn a_stream_that_dies_is_an_error_and_costs_its_hold() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "max_per_run_usd: 1");
        // 18 is curl's code for a body that broke off.
        assert_has(&provider.run("", &format!("chat {}", prompt("#die", true))).exits(18).stdout, "hello");
        assert_eq!(provider.ledger(), units(&world.recorded("model_call_start", &["hold_usd"])[0]));
        assert!(provider.ledger() > provider.bill());
    });
}

#[test]
fn a_stream_with_no_framing_is_whole_only_with_its_last_event() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "max_per_run_usd: 1");
        assert_has(&provider.run("", &format!("chat {}", prompt("#unframed", true))).ok(), "[DONE]");
        provider.assert_ledger_equals_bill();
        provider.run("", &format!("chat {}", prompt("#vanish", true))).exits(18);
    });
}

#[test]
fn a_server_over_tls_must_have_a_trusted_certificate_for_its_name() {
    scenario(&[PROGRAMS, &["openssl"]].concat(), |world| {
        let certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
            -subj /CN=llm.test -addext subjectAltName=DNS:llm.test -addext basicConstraints=CA:FALSE";
        world.host(certify).ok();
        let provider = Provider::start(world, "");
        let call = |name: &str| {
            let prices = "{ small: { input: 1.00000001, output: 2.00000003, cache_read: 0.10 } }";
            world.policy(&format!(
                "models: [{{ provider: openai, url: 'https://{name}/v1', prices: {prices} }}]"
            ));
            // Python's server closes without a TLS goodbye.
            let flags = format!("--budget 1 --connect-to {name}:443:127.0.0.1:{}", provider.port);
            provider.run(&flags, &format!("chat {}", prompt("#unframed", true)))
        };
        assert_has(&call("llm.test").ok(), "upstream_unreachable");
        assert_has(&call("other.test").env("SSL_CERT_FILE", "cert.pem").ok(), "upstream_unreachable");
        assert!(provider.requests().is_empty());
        assert_has(&call("llm.test").env("SSL_CERT_FILE", "cert.pem").ok(), "[DONE]");
        provider.assert_ledger_equals_bill();
    });
}

#[test]
fn a_stream_survives_130_seconds_of_silence() {
    if !have(PROGRAMS) {
        return;
    }
    let world = World::new();
    let provider = Provider::start(&world, "max_per_run_usd: 1");
    let mut run = provider.run("", &format!("chat {}", prompt("#silent", true))).start();
    run.expect("hello");
    // The silence is what is tested, and it is longer than the harness waits for anything.
    std::thread::sleep(Duration::from_secs(125));
    assert_has(&run.exits(0).stdout, "[DONE]");
    provider.assert_ledger_equals_bill();
}

#[test]
fn memory_stays_flat_over_a_long_stream() {
    if !have(PROGRAMS) {
        return;
    }
    let world = World::new();
    let provider = Provider::start(&world, "max_per_run_usd: 1");
    let mut run =
        provider.run("", &format!("chat {} | wc -c; echo ready; read _", prompt("#flood", true))).start();
    assert!(run.expect("ready").trim().parse::<u64>().unwrap() > 256 << 20);
    let status = std::fs::read_to_string(format!("/proc/{}/status", run.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    assert!(peak.trim().parse::<u64>().unwrap() < 64 << 10, "{peak} kB");
    run.send("\n");
    run.exits(0);
    provider.assert_ledger_equals_bill();
}

#[test]
fn under_a_cap_a_providers_own_host_cannot_be_allowed() {
    scenario(PROGRAMS, |world| {
        let provider = Provider::start(world, "max_per_run_usd: 1");
        assert_has(
            &provider.run("--allow api.openai.com", "true").fails(125, "gate_bypass"),
            "api.openai.com",
        );
    });
}
