//! Inspected hosts: real clients, with a token that they never hold and rules that they cannot dodge.

use serde_json::json;

use crate::harness::https::Https;
use crate::harness::network::Hub;
use crate::harness::{Server, World, assert_has, assert_lacks, have, scenario};

const PLACEHOLDER: &str = "proxenos-TOKEN-placeholder";
const CURL: &str = r#"curl -sS -H "Authorization: Bearer $TOKEN""#;
const VERSIONS: [&str; 2] = ["--http1.1", "--http2"];

/// Plays `test` once, as the current user.
fn with_server(programs: &[&str], test: impl Fn(&World, &Https)) {
    if have(&Https::TOOLS) && have(programs) {
        let world = World::new();
        test(&world, &Https::start(&world));
    }
}

fn masked() -> String {
    format!("Bearer {}", "*".repeat(Https::TOKEN.len()))
}

fn refusals(world: &World) -> Vec<String> {
    world.recorded("request_blocked", &["method", "path", "reason"])
}

#[test]
fn git_clones_and_pushes_with_a_token_that_the_sandbox_never_held() {
    scenario(&["node", "openssl", "git"], |world| {
        let server = Https::start(world);
        world.write("../home/.gitconfig", "[user]\nname = Ada\nemail = ada@example.test\n");
        world.host("git init -qb main ../first; cd ../first; git commit -qm first --allow-empty").ok();
        world.host("git clone -q --bare ../first ../https/git/a.git").ok();
        world.policy("sandbox: { network: { rules: [{ host: api.test, paths: ['/git/a.git/**'] }] } }");
        // More than git sends in one piece.
        let script =
            "git clone -q https://x:$TOKEN@api.test/git/a.git; cd a; head -c 1500000 /dev/urandom > big
            git add big; git commit -qm second; git push -q; cat .git/config /.trust/*.pem
            cat /proc/*/environ || true";
        let seen = server.inside("policy.yaml", script).ok();
        assert_has(&seen, &format!("https://x:{PLACEHOLDER}@api.test"));
        assert_lacks(&seen, Https::TOKEN);
        assert_lacks(&seen, "PRIVATE KEY");
        assert_eq!(world.host("git -C ../https/git/a.git log --format=%s").ok(), "second\nfirst");

        let requests = world.recorded("request_allowed", &["method", "path", "credentials"]);
        assert_eq!(requests[0], "GET /git/a.git/info/refs");
        assert_eq!(requests.last().unwrap(), r#"POST /git/a.git/git-receive-pack ["TOKEN"]"#);
        let journal = world.proxenos("audit export").ok();
        [Https::TOKEN, "service="].iter().for_each(|part| assert_lacks(&journal, part));
        world.verify();
    });
}

#[test]
fn clients_trust_the_runs_authority_and_still_the_public_ones() {
    with_server(&["python3", "java"], |world, server| {
        world.write(
            "get.py",
            "import os, sys, urllib.request as web\n\
             request = web.Request(sys.argv[1], headers={'Authorization': 'Bearer ' + os.environ['TOKEN']})\n\
             print(web.urlopen(request).read().decode(), end='')",
        );
        world.write(
            "get.mjs",
            "const headers = { authorization: `Bearer ${process.env.TOKEN}` };\n\
             process.stdout.write(await (await fetch(process.argv[2], { headers })).text())",
        );
        let script = format!(
            "{CURL} --http1.0 https://api.test/; for url in https://api.test/ https://open.test/; do
                {CURL} $url; python3 get.py $url; node get.mjs $url; env -i $(command -v curl) -sS $url
             done"
        );
        let answers = server.inside(&server.at("open.test"), &script).ok();
        assert_eq!(answers, ["genuine\n".repeat(4), "false\n".repeat(5)].concat().trim());
        assert_eq!(world.recorded("request_allowed", &["host"]), ["api.test"; 5]);

        world.write(
            "Get.java",
            r#"import java.net.http.*;
            class Get { public static void main(String[] urls) throws Exception { for (String url : urls) {
                var request = HttpRequest.newBuilder(java.net.URI.create(url))
                    .header("Authorization", "Bearer " + System.getenv("TOKEN")).build();
                System.out.print(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
            } System.exit(0); } }"#,
        );
        let java = "java -XX:TieredStopAtLevel=1 Get.java https://api.test/ https://open.test/";
        assert_eq!(server.inside(&server.at("open.test"), java).ok(), "genuine\nfalse");
    });
}

#[test]
fn the_certificates_pass_strict_checks_and_name_only_their_hosts() {
    with_server(&[], |_, server| {
        let script = "openssl s_client -connect api.test:443 </dev/null 2>/dev/null | openssl x509 -out leaf.pem
            openssl verify -x509_strict -purpose sslserver -verify_hostname api.test -CAfile /.trust/authority.pem leaf.pem
            openssl x509 -noout -ext nameConstraints -in /.trust/authority.pem | xargs";
        let seen = server.inside("", script).ok();
        assert_has(
            &seen,
            "leaf.pem: OK\nX509v3 Name Constraints: critical Permitted: DNS:api.test Excluded: IP:0.0.0.0/0",
        );
    });
}

#[test]
fn a_server_that_cannot_prove_its_name_is_sent_nothing() {
    with_server(&[], |world, server| {
        let wrong_name = format!("{} --credential TOKEN@wrong.test", server.at("wrong.test"));
        let answer =
            server.inside(&wrong_name, &format!("{CURL} -w %{{http_code}} https://wrong.test/")).ok();
        ["certificate", "[upstream_unreachable]\n502"].iter().for_each(|part| assert_has(&answer, part));
        let unknown_issuer = server.inside("", &format!("{CURL} -k https://api.test/"));
        assert_has(&unknown_issuer.env("SSL_CERT_FILE", "../https/cert.pem").ok(), "certificate");
        assert_eq!(world.recorded("network_failed", &["host"]), ["api.test"]);
        assert!(server.requests().is_empty());
    });
}

#[test]
fn the_value_goes_only_to_its_hosts_and_only_in_its_own_header() {
    with_server(&[], |world, server| {
        world.policy(
            "credentials: [{ name: KEY, secret_ref: TOKEN, hosts: [other.test], header: X-Api-Key }]\n\
             sandbox: { network: { rules: [{ host: open.test }] } }",
        );
        let script = format!(
            "for host in api other open; do for version in {}; do
                {CURL} $version -H \"X-Api-Key: $KEY\" -H \"Cookie: $TOKEN\" -H 'X-Forwarded-Host: b.test' \
                    https://$host.test/$TOKEN?$TOKEN
             done; done
             {CURL} -d $TOKEN https://api.test/mirror; {CURL} --location-trusted https://api.test/away",
            VERSIONS.join(" ")
        );
        let answers =
            server.inside(&format!("policy.yaml {}", server.at("other.test open.test")), &script).ok();
        assert_has(&answers, &format!("{PLACEHOLDER}false"));
        let holders = server.requests().into_iter().map(|request| {
            let headers = request["headers"].as_object().unwrap();
            assert!(!headers.contains_key("x-forwarded-host"));
            let holders = headers.iter().filter(|(_, value)| value.to_string().contains(Https::TOKEN));
            let names: Vec<_> = holders.map(|(name, _)| name.as_str()).collect();
            assert_lacks(request["url"].as_str().unwrap(), Https::TOKEN);
            format!("{} {}", request["version"].as_str().unwrap(), names.join(" "))
        });
        let (own, key) = (["1.1 authorization", "2.0 authorization"], ["1.1 x-api-key", "2.0 x-api-key"]);
        let expected = [&own[..], &key, &["1.1 ", "2.0 "], &[own[1], own[1], "2.0 "]].concat();
        assert_eq!(Vec::from_iter(holders), expected);
    });
}

#[test]
fn no_other_name_rides_on_an_inspected_connection() {
    with_server(&[], |world, server| {
        let script = format!(
            "for version in {}; do {CURL} $version -H 'Host: other.test' https://api.test/; done
             {CURL} --http1.1 --request-target https://other.test/ https://api.test/
             ! {CURL} --connect-to other.test:443:api.test:443 https://other.test/",
            VERSIONS.join(" ")
        );
        server.inside(&server.at("other.test"), &script).ok();
        let mismatch = "api.test 443 host_mismatch";
        assert_eq!(world.blocked(), [mismatch, mismatch, mismatch, "api.test 443 sni_mismatch"]);
        assert!(server.requests().is_empty());
    });
}

#[test]
fn in_clear_text_the_value_goes_no_further_than_loopback() {
    with_server(&[], |world, server| {
        // Refused before any look-up, so the name need not exist.
        assert_has(&server.inside("", &format!("{CURL} http://api.test/")).ok(), "[credential_in_clear]");
        assert_eq!((refusals(world), world.allowed()), (vec!["GET / credential_in_clear".into()], vec![]));
        assert!(world.recorded("name_lookup", &[]).is_empty());

        let (secure, plain) = (&server.port, &server.plain_port);
        let flags = format!("--credential TOKEN@localhost:{plain} --credential TOKEN@localhost:{secure}");
        let urls = format!("http://localhost:{plain} https://localhost:{secure} https://127.0.0.1:{secure}");
        assert_eq!(server.inside(&flags, &format!("{CURL} {urls}")).ok(), "genuine\ngenuine\ngenuine");
    });
}

#[test]
fn an_echo_of_the_value_is_taken_out() {
    with_server(&[], |world, server| {
        for version in VERSIONS {
            let script = format!(
                "for path in echo split gzip deflate; do {CURL} {version} -w '%header{{x-echo}}\n' https://api.test/$path; done
                 curl -sS {version} -u x:$TOKEN -w '\n' https://api.test/echo; {CURL} {version} https://api.test/brotli"
            );
            let answers = server.inside("", &script).ok();
            let lines: Vec<_> = answers.lines().collect();
            assert_eq!(lines[..4], [masked().repeat(2), masked(), masked(), masked()]);
            assert_eq!(lines[4], format!("Basic eDp{}", "*".repeat(33)));
            assert_has(lines[5], "[response_unreadable]");
            assert_eq!(refusals(world), ["GET /brotli response_unreadable"]);

            let head = server.inside("", &format!("{CURL} {version} -I https://api.test/gzip")).ok();
            assert_has(&head, " 200");
            ["content-length", "content-encoding"].iter().for_each(|name| assert_lacks(&head, name));
        }
    });
}

#[test]
fn streams_flow_both_ways_and_a_cut_is_an_error() {
    with_server(&[], |world, server| {
        // Each message is sent only once the last has come back whole.
        world.write(
            "talk.mjs",
            r#"import { once } from "node:events"; import http2 from "node:http2";
            const session = http2.connect("https://api.test"), authorization = `Bearer ${process.env.TOKEN}`;
            const call = session.request({ ":method": "POST", ":path": "/mirror", "content-type": "application/grpc" });
            for (const word of ["one", "two"]) {
                call.write(`\0\0\0\0\x03${word}`);
                for (let seen = ""; !seen.endsWith(word); ) seen += await once(call, "data");
            }
            call.end();
            const [trailers] = await once(session.request({ ":path": "/trailer", authorization }).resume(), "trailers");
            console.log(trailers["x-echo"]);
            session.close();"#,
        );
        let script = "node talk.mjs; head -c 3000000 /dev/urandom > big
            for version in --http1.1 --http2; do
                curl -sS $version -T - https://api.test/mirror < big | cmp - big
                curl -s $version -o /dev/null https://api.test/cut || echo cut
            done
            curl -sS https://api.test/last https://api.test/last";
        assert_eq!(server.inside("", script).ok(), format!("{}\ncut\ncut\nlast\nlast", masked()));
    });
}

/// Runs `script` in Node. `get` starts a request over HTTP/2, and `head` waits for its response to begin.
fn over_http2(world: &World, server: &Https, script: &str) -> String {
    let prelude = r#"import { once } from "node:events"; import http2 from "node:http2";
        const connect = () => http2.connect("https://api.test");
        const get = (session, path) => session.request({ ":path": path });
        const head = async (stream) => (await once(stream, "response"))[0];
        const body = async (stream) => Buffer.concat(await stream.toArray());"#;
    world.write("client.mjs", format!("{prelude}\n{script}\nprocess.exit();"));
    server.inside("", "node client.mjs").ok()
}

#[test]
fn an_event_arrives_while_its_compressed_stream_stays_open() {
    with_server(&[], |_, server| {
        let script = format!(
            "mkfifo events; for version in {}; do
                {CURL} $version -N --compressed https://api.test/events > events & head -n 1 events; kill $!; wait
             done",
            VERSIONS.join(" ")
        );
        assert_eq!(server.inside("", &script).ok(), format!("data: {0}\ndata: {0}", masked()));
    });
}

#[test]
fn responses_that_wait_to_be_read_stall_no_other() {
    with_server(&[], |world, server| {
        let script = r#"const session = connect(), streams = [];
            while (streams.length < 5) streams.unshift(get(session, "/big"));
            for (const stream of streams) console.log((await body(stream)).length >> 20);"#;
        assert_eq!(over_http2(world, server, script), "4\n4\n4\n4\n4");
    });
}

#[test]
fn only_so_many_streams_are_open_and_the_rest_wait() {
    with_server(&[], |world, server| {
        let script = r#"const sessions = [connect(), connect(), connect()], begun = [];
            await Promise.all(Array.from({ length: 300 }, async (_, number) => {
                const stream = get(sessions[number % 3], "/events");
                await head(stream);
                if (begun.push(stream) == 256) {
                    const extra = get(sessions[0], "/check"), held = await fetch("https://api.test/listeners");
                    console.log(await held.text());
                    begun.forEach((stream) => stream.close(http2.constants.NGHTTP2_CANCEL));
                    console.log((await head(extra))[":status"]);
                }
            }));"#;
        assert_eq!(over_http2(world, server, script), "256\n200");
    });
}

#[test]
fn a_client_gets_over_a_dropped_request_and_a_short_outage() {
    with_server(&[], |world, server| {
        for version in VERSIONS {
            let twice = format!("curl -sS {version} https://api.test/stale https://api.test/stale");
            assert_eq!(server.inside("", &twice).ok(), "fresh\nfresh");
        }
        let script = r#"await head(get(connect(), "/outage"));
            const session = connect();
            for (const _ of [1, 2]) console.log((await head(get(session, "/check")))[":status"]);"#;
        assert_eq!(over_http2(world, server, script), "502\n200");
        assert_eq!(world.recorded("network_failed", &["host"]), ["api.test"]);

        // On a new connection, no client would try again.
        assert_has(
            &server.inside("", "curl -sS --http1.1 https://api.test/mute").ok(),
            "[upstream_unreachable]",
        );
        assert_eq!(world.recorded("network_failed", &["host"]), ["api.test"]);
    });
}

#[test]
fn a_placeholder_in_the_wrong_header_is_pointed_out_once() {
    with_server(&[], |_, server| {
        let script = "curl -sS -H X-Api-Key:$TOKEN https://api.test/ https://api.test/";
        let warnings = server.inside("", script).exits(0).stderr;
        assert_eq!(warnings.matches("placeholder of TOKEN in `x-api-key`").count(), 1, "{warnings}");
        let also = server.inside("", &format!("{CURL} -H X-Api-Key:$TOKEN https://api.test/"));
        assert_lacks(&also.exits(0).stderr, "placeholder");
    });
}

#[test]
fn a_record_shows_an_override_and_a_cut() {
    with_server(&[], |world, server| {
        let long = "a".repeat(255);
        let script = format!(
            "curl -sS -H X-HTTP-Method-Override:delete -d '' https://api.test/{long}/b
             curl -sS 'https://api.test/?_method=a&_method=b&_method=c&_method=d&_method=e'"
        );
        server.inside("", &script).ok();
        let recorded = world.recorded("request_allowed", &["method", "overrides", "path"]);
        assert_eq!(recorded, [format!(r#"POST ["DELETE"] /{long}…"#)]);
        assert_eq!(refusals(world), ["GET / request_malformed"]);
    });
}

#[test]
fn a_form_is_held_only_where_its_method_matters() {
    with_server(&[], |world, server| {
        world.policy(
            "sandbox: { network: { rules: [{ host: api.test, methods: [POST] }, { host: api.test, paths: [/mirror] }] } }",
        );
        let script =
            "head -c 1100000 /dev/zero > big; curl -sS --data-binary @big https://api.test/mirror | cmp - big
            curl -s --data-binary @big https://api.test/check || true";
        server.inside("policy.yaml", script).ok();
        assert_eq!(refusals(world), ["POST /check request_too_large"]);
    });
}

#[test]
fn a_websocket_opens_with_the_value_and_never_shows_it() {
    with_server(&[], |world, server| {
        world.write(
            "socket.mjs",
            r#"import https from "node:https";
            const headers = {
                authorization: `Bearer ${process.env.TOKEN}`, connection: "Upgrade", upgrade: "websocket",
                "sec-websocket-key": "a2V5", "sec-websocket-extensions": "permessage-deflate",
            };
            https.get("https://api.test/", { headers }).on("upgrade", async (_, socket) => {
                socket.write(Buffer.from([0x81, 0x80, 0, 0, 0, 0]));
                let frames = Buffer.concat(await socket.toArray());
                for (; frames.length; frames = frames.subarray(2 + frames[1])) {
                    process.stdout.write(frames.subarray(2, 2 + frames[1]));
                }
            });"#,
        );
        assert_eq!(server.inside("", "node socket.mjs").ok(), masked());
        let headers = &server.requests()[0]["headers"];
        assert_eq!(headers["authorization"], format!("Bearer {}", Https::TOKEN));
        assert_eq!(headers.get("sec-websocket-extensions"), None);
    });
}

#[test]
fn rules_are_not_dodged_by_spelling_or_by_overrides() {
    with_server(&[], |world, server| {
        world.policy(
            "sandbox: { network: { rules: [{ host: api.test, methods: [GET, POST], paths: ['/open/**', /mirror] }] } }",
        );
        let attempts = [
            ("/admin", "GET /admin request_not_allowed"),
            ("/open/../admin", "GET /open/../admin path_ambiguous"),
            ("/open/%2e%2e%2fadmin", "GET /open/%2e%2e%2fadmin path_ambiguous"),
            ("/open -X DELETE", "DELETE /open request_not_allowed"),
            ("/open -H X-HTTP-Method-Override:DELETE", "GET /open request_not_allowed"),
            ("/open -H x_http_method:put", "GET /open request_not_allowed"),
            ("/open?_method=DELETE", "GET /open request_not_allowed"),
            ("/open -d a=b -d %5fmethod=DELETE", "POST /open request_not_allowed"),
            ("/open -d a=b -H Content-Encoding:gzip", "POST /open request_malformed"),
        ];
        for version in VERSIONS {
            let curl = format!("curl -sS {version} --path-as-is");
            let tries = attempts
                .map(|(rest, _)| format!("{curl} -o /dev/null -w %{{http_code}} https://api.test{rest}"));
            let script = format!(
                "{}; {curl} -d a=b -H X-Original-URL:/admin https://api.test/mirror",
                tries.join("; ")
            );
            let outcome = server.inside("policy.yaml", &script).exits(0);
            assert_eq!(outcome.stdout, "403".repeat(attempts.len()) + "a=b");
            assert_has(&outcome.stderr, "GET api.test/open as DELETE");
            assert_eq!(refusals(world), attempts.map(|(_, record)| record));
        }
        let arrived = server.requests();
        assert!(arrived.len() == 2 && arrived.iter().all(|it| it["headers"].get("x-original-url").is_none()));

        let plain = Server::hello();
        let flags = format!("policy.yaml {}", plain.at("api.test:80"));
        assert_has(
            &world.inside(&flags, "curl -sS api.test/open api.test/admin").ok(),
            "hello\nproxenos: No rule",
        );
    });
}

#[test]
fn npm_and_pip_install_through_rules() {
    with_server(&["npm", "pip3", "tar"], |world, server| {
        let dist = json!({ "tarball": "https://api.test/files/@acme/a.tgz" });
        let package = json!({ "name": "@acme/greeter", "version": "1.0.0", "dist": dist });
        let listing = json!({ "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": package } });
        world.write("../https/files/@acme/greeter", listing.to_string());
        world.write("../https/files/package/package.json", package.to_string());
        world.host("cd ../https/files; tar czf @acme/a.tgz package; make_wheel.sh").ok();
        world.policy(
            "sandbox: { network: { rules: [{ host: api.test, methods: [GET], paths: [/files/@acme/*, /files/simple/**] }] } }",
        );
        let script = "npm install --prefix . -s --no-audit --no-update-notifier --registry https://api.test/files/ @acme/greeter
            pip3 install -q --disable-pip-version-check --target site -i https://x:$TOKEN@api.test/files/simple greeter";
        server.inside("policy.yaml", script).ok();
        assert!(world.exists("node_modules/@acme/greeter/package.json") && world.exists("site/greeter.py"));
        assert_eq!(world.recorded("request_allowed", &["path"])[0], "/files/@acme%2fgreeter");
        assert!(refusals(world).is_empty());
    });
}

#[test]
fn an_image_keeps_its_own_authorities() {
    with_server(&["python3", "busybox"], |world, server| {
        world.busybox_layer();
        world.glibc_layer("curl");
        let link = "mkdir -p etc/ssl/certs pki; cp ../../https/ca.pem pki/all; ln -s /pki/all etc/ssl/certs/ca-certificates.crt";
        world.host(link).dir("../layers/busybox").ok();
        world.image("curl", json!({ "Env": ["JAVA_TOOL_OPTIONS=-Xmx1g"] }), &["busybox", "glibc"]);
        let script = format!(
            "{CURL} https://api.test/; env -i /usr/bin/curl -sS https://api.test/ https://open.test/
             grep -c BEGIN $SSL_CERT_FILE; echo $JAVA_TOOL_OPTIONS"
        );
        let seen =
            server.inside(&format!("--image oci:../images/curl {}", server.at("open.test")), &script).ok();
        assert_eq!(seen, "genuine\nfalse\nfalse\n2\n-Xmx1g -Djavax.net.ssl.trustStore=/.trust/bundle.jks");
    });
}

#[test]
fn a_skill_and_a_stdio_server_keep_their_own_credentials_outside() {
    with_server(&[], |world, server| {
        let own = format!(
            "credentials: [{{ name: TOKEN, hosts: [api.test] }}], sandbox: {{ network: {{ allowed_hosts: [api.test], \
             connect_to: {{ 'api.test:443': '127.0.0.1:{}' }}, rules: [{{ host: api.test, paths: [/check] }}] }} }}",
            server.port
        );
        let said = format!(
            "said=\"$TOKEN $({CURL} https://api.test/check) $({CURL} -f https://api.test/no || echo no)\""
        );
        let expected = format!("{PLACEHOLDER} genuine no");

        let answer = r#"read -r call; id=${call#*\"id\":}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%[,\}]*},\"result\":{\"said\":\"$said\"}}"; cat"#;
        world.write("server.sh", format!("{said}\n{answer}"));
        world.policy(&format!("mcp: {{ servers: [{{ id: own, command: [sh, server.sh], {own} }}] }}"));
        let call = r#"curl -sS $PROXENOS_MCP_OWN_URL -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' \
            -d '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18"}}'"#;
        assert_has(&server.equip(world.inside("policy.yaml", call)).ok(), &expected);

        world.write("skill.sh", format!("{said}; printf %s \"$said\""));
        world.policy(&format!("skills: [{{ id: own, public: true, run: [sh, skill.sh], {own} }}]"));
        let hub = Hub::open(world);
        let (alice, bob) = (hub.member("alice"), hub.member("bob"));
        server.equip(bob.proxenos("up policy.yaml --detach")).ok();
        assert_eq!(alice.send(&bob, "go").json()["result"], expected);
    });
}

#[test]
fn a_learned_agentfile_keeps_the_token_outside_and_the_rules() {
    with_server(&[], |world, server| {
        world.policy(
            "credentials: [{ name: TOKEN, hosts: [api.test], header: X-Key }]\n\
             sandbox: { network: { rules: [{ host: api.test, methods: [GET], paths: ['/open/**'] }] } }",
        );
        let script = "curl -s -H X-Key:$TOKEN https://api.test/open https://api.test/admin";
        let first = server.inside("policy.yaml", script).ok();
        world.proxenos("init --from-run last").ok();
        assert_has(&world.read("agent.yaml"), "#   GET api.test/admin  (request_not_allowed)\n");
        assert_eq!(server.equip(world.inside("agent.yaml", script)).ok(), first);
        assert_eq!(world.recorded("request_allowed", &["path", "credentials"]), [r#"/open ["TOKEN"]"#]);
        assert_eq!(refusals(world), ["GET /admin request_not_allowed"]);
    });
}

#[test]
fn a_secret_cannot_be_both_kept_outside_and_passed_in() {
    let world = World::new();
    world.policy("credentials: [{ name: KEY, secret_ref: TOKEN, hosts: [a.test] }]");
    world.inside("policy.yaml --env TOKEN", "true").env("TOKEN", Https::TOKEN).fails(125, "gate_bypass");
    world.inside("policy.yaml", "true").env("TOKEN", "two\nlines").fails(125, "credential_missing");
    let report = world.proxenos("validate policy.yaml").env("TOKEN", "short").exits(0);
    assert_has(&report.stdout, "KEY (from TOKEN; a placeholder; a.test gets the value in `authorization`)");
    assert_has(&report.stderr, "too short");
    assert_eq!(world.inside("", "ls -d /.trust || echo ${SSL_CERT_FILE:-none}").ok(), "none");
}
