// a2a_client.mjs URL TOKEN BINDING VERSION: what `a2a_client.py` does, with the official JavaScript SDK.

import { createPublicKey } from "node:crypto";
import { createInterface } from "node:readline";
import * as a2a from "@a2a-js/sdk";
import * as sdk from "@a2a-js/sdk/client";

const BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";
const EXTENSION = "urn:test:one";
const CALLS = {
  GetTask: ["getTask", a2a.Task],
  ListTasks: ["listTasks", a2a.ListTasksResponse],
  CancelTask: ["cancelTask", a2a.Task],
  CreateTaskPushNotificationConfig: ["createTaskPushNotificationConfig", a2a.TaskPushNotificationConfig],
  GetTaskPushNotificationConfig: ["getTaskPushNotificationConfig", a2a.TaskPushNotificationConfig],
  ListTaskPushNotificationConfigs: ["listTaskPushNotificationConfig", a2a.ListTaskPushNotificationConfigsResponse],
  DeleteTaskPushNotificationConfig: ["deleteTaskPushNotificationConfig", { toJSON: () => ({}) }],
};

const [url, token, binding, version] = process.argv.slice(2);
const show = (value) => console.log(JSON.stringify(value));
console.debug = () => {};

function fetchImpl(resource, options = {}) {
  const headers = new Headers(options.headers);
  headers.set("Authorization", `Bearer ${token}`);
  headers.set("A2A-Extensions", EXTENSION);
  return fetch(resource, { ...options, headers });
}

function keyOf(didKey) {
  const digits = [...didKey.slice("did:key:z".length)];
  const number = digits.reduce((sum, digit) => sum * 58n + BigInt(BASE58.indexOf(digit)), 0n);
  const x = Buffer.from(number.toString(16).slice(4), "hex").toString("base64url");
  return createPublicKey({ format: "jwk", key: { kty: "OKP", crv: "Ed25519", x } });
}

const card = await new sdk.DefaultAgentCardResolver({ fetchImpl }).resolve(url);
const Transport = binding === "JSONRPC" ? sdk.JsonRpcTransportFactory : sdk.RestTransportFactory;
const transports = [new Transport({ fetchImpl, legacyCompat: { enabled: version === "0.3" } })];
const supportedInterfaces = card.supportedInterfaces.filter((each) => each.protocolVersion === version);
const client = await new sdk.ClientFactory({ transports }).createFromAgentCard({ ...card, supportedInterfaces });

async function perform(name, params) {
  if (name === "Verify") {
    // The verifier needs the JSON form: of a parsed card it drops the security schemes.
    const checked = params.card ?? a2a.AgentCard.toJSON(card);
    const verify = a2a.verifyAgentCardSignature(async () => keyOf(params.key));
    return verify(checked).then(() => checked, () => ({ error: "BadSignature" }));
  }
  if (name === "GetExtendedAgentCard") {
    return a2a.AgentCard.toJSON(await client.transport.getExtendedAgentCard({}));
  }
  if (name === "SendMessage") {
    const answer = await client.sendMessage(a2a.SendMessageRequest.fromJSON(params));
    return answer.status ? { task: a2a.Task.toJSON(answer) } : { message: a2a.Message.toJSON(answer) };
  }
  if (name in CALLS) {
    const [method, answer] = CALLS[name];
    const shape = a2a[`${name}Request`] ?? a2a.TaskPushNotificationConfig;
    return answer.toJSON(await client[method](shape.fromJSON(params)));
  }
  const events =
    name === "SubscribeToTask"
      ? client.resubscribeTask(a2a.SubscribeToTaskRequest.fromJSON(params))
      : client.sendMessageStream(a2a.SendMessageRequest.fromJSON(params));
  for await (const event of events) {
    show(a2a.StreamResponse.toJSON(event));
  }
  return null;
}

for await (const line of createInterface({ input: process.stdin })) {
  const [name] = line.split(" ", 1);
  const failed = (error) => ({ error: error.name, text: error.message });
  show(await perform(name, JSON.parse(line.slice(name.length))).catch(failed));
}
