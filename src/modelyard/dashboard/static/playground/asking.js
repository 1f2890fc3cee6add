// Gets one reply, and then the record of its request.

import { events, get, post, send } from "../api.js";

const ENDINGS = { length: "cut", content_filter: "filtered" }; // by `finish_reason`
// A record is made just after its reply ends, and a worker hands it in a little later.
const RECORD_WAITS = [0, 200, 500, 1000, 2000];

export const newReply = (model) => ({
  id: `playground-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`,
  model,
  text: "",
  thinking: "",
});

/** Fills in `reply`. It calls `grew` as text arrives, and `changed` for anything else. Abort with an ending. */
export async function ask(reply, messages, signal, { grew, changed }) {
  const body = { model: reply.model, messages };
  post("route/preview", body)
    .then(
      (dryRun) => (reply.dryRun = dryRun),
      (error) => (reply.dryRunFailure = error.message),
    )
    .then(changed);
  try {
    reply.ending = await stream(reply, body, signal, { grew, changed });
  } catch (error) {
    reply.ending = signal.aborted ? signal.reason : "failed";
    reply.failure = error instanceof TypeError ? "The connection to the gateway was lost." : error.message;
  }
  changed();
  await findRecord(reply);
  changed();
}

async function stream(reply, body, signal, { grew, changed }) {
  const streamed = { ...body, stream: true, stream_options: { include_usage: true } };
  const headers = { "x-request-id": reply.id };
  const response = await send("POST", "v1/chat/completions", streamed, signal, false, headers);
  reply.answeredBy = decodeURIComponent(response.headers.get("x-vsr-selected-model") ?? "");
  changed();
  let ending;
  for await (const event of events(response)) {
    if (event.error) throw new Error(event.error.message);
    const { delta, finish_reason: reason } = event.choices?.[0] ?? {};
    const before = [reply.text, reply.thinking].map(Boolean).join();
    reply.text += (delta?.content ?? "") + (delta?.refusal ?? "");
    reply.thinking += delta?.reasoning_content ?? delta?.reasoning ?? "";
    if (delta?.refusal) ending = "filtered";
    if (reason) ending ??= ENDINGS[reason] ?? "whole";
    if (before === [reply.text, reply.thinking].map(Boolean).join()) grew();
    else changed();
  }
  return ending ?? "unfinished";
}

/** Leaves `reply.record` null if the gateway has none. */
export async function findRecord(reply) {
  for (const wait of RECORD_WAITS) {
    await new Promise((resolve) => setTimeout(resolve, wait));
    const record = await get(`requests/${reply.id}`).catch(() => null);
    if (record) return void (reply.record = record);
  }
  reply.record = null;
}
