// Serves HTTP/1.1 and HTTP/2 with ./cert.pem and ./key.pem, and plain HTTP. Prints the two ports, and
// appends each request to ./requests. Most paths echo the Authorization header, each in its own way.
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import zlib from "node:zlib";

const written = (response, bytes) => new Promise((done) => response.write(bytes, done));
const encoded = (coding, encode) => (_, response, echo) =>
  response.writeHead(200, { "content-encoding": coding, "content-length": encode(echo).length }).end(encode(echo));
const listeners = { now: 0, most: 0 };
const kept = new WeakSet();

const routes = {
  check: (_, response, echo) => response.end(echo === `Bearer ${process.env.TOKEN}` ? "genuine\n" : "false\n"),
  echo: (_, response, echo) => response.writeHead(200, { "x-echo": echo }).end(echo),
  gzip: encoded("gzip", zlib.gzipSync),
  deflate: encoded("deflate", zlib.deflateSync),
  brotli: encoded("br", zlib.brotliCompressSync),
  async split(_, response, echo) {
    for (const letter of echo) await written(response, letter);
    response.end();
  },
  trailer(_, response, echo) {
    response.write("-");
    response.addTrailers({ "x-echo": echo });
    response.end();
  },
  away: (_, response, echo) =>
    response.writeHead(302, { location: `https://other.test/check?${echo.split(" ")[1]}` }).end(),
  mirror(request, response) {
    response.writeHead(200, { "content-type": request.headers["content-type"] ?? "text/plain" });
    request.pipe(response);
  },
  async cut(request, response) {
    await written(response, "begun\n");
    request.stream ? request.stream.destroy(new Error("cut")) : request.socket.destroy();
  },
  last(request, response) {
    request.stream.session.close();
    response.end("last\n");
  },
  // Drops each request but the first of its connection.
  stale(request, response) {
    const connection = request.stream?.session ?? request.socket;
    if (!kept.has(connection)) return kept.add(connection), response.end("fresh\n");
    request.stream ? request.stream.close(http2.constants.NGHTTP2_REFUSED_STREAM) : connection.destroy();
  },
  mute: (request) => request.socket.destroy(),
  // Turns the next connection away.
  outage(_, response) {
    servers[0].once("connection", (socket) => socket.destroy());
    response.end();
  },
  big: (_, response) => response.end(Buffer.alloc(4 << 20, " ")),
  // Sends one compressed event, and stays open.
  events(_, response, echo) {
    listeners.most = Math.max(listeners.most, ++listeners.now);
    response.on("close", () => listeners.now--);
    response.writeHead(200, { "content-type": "text/event-stream", "content-encoding": "gzip" });
    response.write(zlib.gzipSync(`data: ${echo}\n\n`, { finishFlush: zlib.constants.Z_SYNC_FLUSH }));
  },
  listeners: (_, response) => response.end(`${listeners.most}`),
  files(request, response) {
    const path = `.${decodeURIComponent(request.url)}`.replace(/\/$/, "/index.html");
    response.setHeader("content-type", "text/html");
    fs.readFile(path, (error, content) => response.writeHead(error ? 404 : 200).end(content));
  },
  git(request, response, echo) {
    if (echo !== `Basic ${btoa(`x:${process.env.TOKEN}`)}`) {
      return response.writeHead(401, { "www-authenticate": 'Basic realm="git"' }).end();
    }
    const [path, query = ""] = request.url.split("?");
    const env = {
      PATH: process.env.PATH,
      GIT_PROJECT_ROOT: process.cwd(),
      GIT_HTTP_EXPORT_ALL: "1",
      REMOTE_USER: "x",
      REQUEST_METHOD: request.method,
      PATH_INFO: path,
      QUERY_STRING: query,
      CONTENT_TYPE: request.headers["content-type"] ?? "",
    };
    const backend = spawn("git", ["http-backend"], { env });
    request.pipe(backend.stdin).on("error", () => {});
    backend.stdout.toArray().then((chunks) => {
      const output = Buffer.concat(chunks);
      response.setHeader("content-type", /Content-Type: (.*)\r/.exec(output)[1]);
      response.end(output.subarray(output.indexOf("\r\n\r\n") + 4));
    });
  },
};

function record({ method, url, httpVersion: version, headers }) {
  fs.appendFileSync("requests", `${JSON.stringify({ method, url, version, headers })}\n`);
}

function serve(request, response) {
  record(request);
  const route = routes[request.url.split(/[/?]/)[1]] ?? routes.check;
  route(request, response, request.headers.authorization ?? "");
}

// Answers the first message with the header, in two fragments, and closes.
async function webSocket(request, socket) {
  record(request);
  const key = `${request.headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`;
  const accept = createHash("sha1").update(key).digest("base64");
  socket.on("error", () => {});
  socket.write(
    `HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`,
  );
  await once(socket, "data");
  const frame = (first, text) => Buffer.from([first, text.length, ...Buffer.from(text)]);
  const echo = request.headers.authorization;
  socket.end(Buffer.concat([frame(0x01, echo.slice(0, 16)), frame(0x80, echo.slice(16)), frame(0x88, "")]));
}

fs.writeFileSync("requests", "");
const identity = { cert: fs.readFileSync("cert.pem"), key: fs.readFileSync("key.pem") };
const settings = { ...identity, allowHTTP1: true, maxSessionMemory: 100 };
const servers = [http2.createSecureServer(settings, serve), http.createServer(serve)];
await Promise.all(servers.map((server) => once(server.on("upgrade", webSocket).listen(0, "127.0.0.1"), "listening")));
console.log(servers.map((server) => server.address().port).join(" "));
