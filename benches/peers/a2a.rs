//! A2A tasks through node, hub and node to a `service` skill, beside the Python SDK's in-memory echo agent.

use std::fs;

use crate::Result;
use crate::network::{Network, SLOW_SYNC, json_of, text};
use crate::report::{Goal, figure, medians, verdict};
use crate::rig::{Daemon, Rig, free_address, output_of};
use crate::wrk::{self, MEDIAN, RATE};

const ROUNDS: usize = 3;
/// A JSON-RPC error comes with status 200, so each answer is read. One that is no completed task ends `wrk`.
const SCRIPT: &str = r#"
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.headers["A2A-Version"] = "1.0"
wrk.headers["Authorization"] = "Bearer " .. os.getenv("TOKEN")
local prefix, count = os.getenv("ROUND"), 0
function request()
  count = count + 1
  local message = '{"messageId":"%s-%d","role":"ROLE_USER","parts":[{"text":"hello %d"}]}'
  return wrk.format(nil, nil, nil,
    '{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":' .. message:format(prefix, count, count) .. '}}')
end
function response(_, _, body)
  if not body:find("TASK_STATE_COMPLETED") then io.stderr:write(body, "\n") os.exit(1) end
end
"#;

/// A JSON-RPC endpoint.
struct Endpoint {
    url: String,
    token: String,
}

pub fn measure() -> Result {
    let (rig, address, networks) =
        (Rig::new()?, free_address()?, [Network::start(false)?, Network::start(true)?]);
    fs::write(rig.path("project/send.lua"), format!("{SCRIPT}{}", wrk::REPORT))?;
    let mut echo = rig.command("python3");
    echo.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/echo_agent.py"))
        .arg(address.port().to_string());
    let (_echo, python) = (
        Daemon::listening(&mut echo, address)?,
        Endpoint { url: format!("http://{address}/"), token: "none".into() },
    );
    let (ours, slow) = (Endpoint::of(&networks[0])?, Endpoint::of(&networks[1])?);

    let load = |endpoint: &Endpoint, connections: usize, column| {
        let mut command = rig.command("wrk");
        command
            .env("TOKEN", &endpoint.token)
            .env("ROUND", jiff::Timestamp::now().as_microsecond().to_string());
        command.args([
            "-t1",
            &format!("-c{connections}"),
            "-d4s",
            "--timeout",
            "10s",
            "-s",
            "send.lua",
            &endpoint.url,
        ]);
        wrk::figure(&output_of(&mut command)?, column)
    };
    let [pythons, one, when_slow] = medians(
        ROUNDS,
        [&mut || load(&python, 1, MEDIAN), &mut || load(&ours, 1, MEDIAN), &mut || load(&slow, 1, MEDIAN)],
    )?;
    figure("one at a time, the Python SDK's echo agent", pythons, "ms");
    verdict("ms one at a time, Proxenos", one, Goal::AtMost(10.0));
    figure("serial syncs", (when_slow - one) / SLOW_SYNC.as_millis() as f64, "");

    let [pythons, rate] = medians(ROUNDS, [&mut || load(&python, 16, RATE), &mut || load(&ours, 16, RATE)])?;
    figure("16 in flight, the Python SDK's echo agent", pythons, "tasks/s");
    figure("16 in flight, Proxenos", rate, "tasks/s");
    verdict("ratio", rate / pythons, Goal::AtLeast(1.0));
    Ok(())
}

impl Endpoint {
    fn of(network: &Network) -> Result<Endpoint> {
        let interface = json_of(&mut network.requester.proxenos(&["a2a", "url", &network.provider_id]))?;
        Ok(Endpoint { url: text(&interface, "url")?, token: text(&interface, "token")? })
    }
}
