// Drives one protocol's own client through a chat, and prints what it shows after each step.
import { HttpAgent } from "@ag-ui/client";
import { AbstractChat, DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses, validateUIMessages } from "ai";

const [protocol, url] = process.argv.slice(2);
const api = `${url}/api/chat`;
const NOTES = "Tm90ZXM=";
const history = async (id) => (await fetch(`${api}/${id}`)).json();

/** With `cutting`, the next response breaks off after its first piece of text. */
let cutting = false;
async function flaky(...given) {
  const response = await fetch(...given);
  if (!cutting) return response;
  cutting = false;
  const text = await response.text();
  const chunks = [text.slice(0, text.indexOf("\n\n", text.indexOf('"delta"')) + 2)];
  const pull = async (stream) => {
    if (chunks.length) return stream.enqueue(new TextEncoder().encode(chunks.pop()));
    await new Promise((resolve) => setTimeout(resolve, 50));
    stream.error(new TypeError("network error"));
  };
  return new Response(new ReadableStream({ pull }, { highWaterMark: 0 }), response);
}

async function vercel(id, messages = []) {
  const state = {
    status: "ready",
    messages: messages.length ? await validateUIMessages({ messages }) : [],
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    replaceMessage: (at, message) => (state.messages[at] = structuredClone(message)),
    snapshot: (value) => structuredClone(value),
  };
  const chat = new AbstractChat({ id, state, transport: new DefaultChatTransport({ api, fetch: flaky }) });
  const parts = () => state.messages.flatMap((message) => message.parts);
  const outcome = { "output-denied": "Denied.", "approval-requested": "open" };
  function line(part) {
    if (part.type === "text") return part.providerMetadata?.outlast.void ? [] : [part.text];
    if (!part.toolCallId) return [];
    return [`${part.type.slice(5)} ${JSON.stringify(part.input)} ${part.output ?? part.errorText ?? outcome[part.state]}`];
  }
  return {
    say: (text, file) => chat.sendMessage({ text, files: file ? [{ type: "file", mediaType: "text/plain", filename: "a.txt", url: `data:text/plain;base64,${file}` }] : [] }),
    answer: (text) => chat.sendMessage({ text }),
    reconnect: () => chat.resumeStream(),
    open: () => parts().findLast((part) => part.approval).approval.id,
    async decide(approved) {
      await chat.addToolApprovalResponse({ id: this.open(), approved });
      await chat.sendMessage();
      if (lastAssistantMessageIsCompleteWithApprovalResponses(state)) throw new Error("It would post for ever.");
    },
    shown: () => [...parts().flatMap(line), ...(chat.error ? [`error: ${chat.error.message}`] : [])],
  };
}

function ag_ui(threadId, initialMessages = []) {
  const agent = new HttpAgent({ url: api, threadId, initialMessages, fetch: flaky });
  let error, open;
  agent.subscribe({
    onRunErrorEvent: ({ event }) => void (error = event.message),
    onCustomEvent: ({ event }) => void (open = event.value.requestId),
    onRunFinishedEvent: ({ pendingToolCallIds }) => void (error = pendingToolCallIds?.length && "calls for the browser"),
  });
  const run = (payload) => {
    const resume = agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...(payload ? { status: "resolved", payload } : { status: "cancelled" }) }));
    return agent.runAgent({ resume }).catch((failure) => (error = failure.message));
  };
  const resultOf = (call) => agent.messages.find((each) => each.toolCallId === call.id)?.content ?? "open";
  const callLine = (call) => `${call.function.name} ${JSON.stringify(JSON.parse(call.function.arguments))} ${resultOf(call)}`;
  const line = (message) => message.toolCalls?.map(callLine) ?? (message.role === "tool" ? [] : [message.content[0].text ?? message.content]);
  return {
    say(text, file) {
      const content = file ? [{ type: "text", text }, { type: "document", source: { type: "data", value: file, mimeType: "text/plain" } }] : text;
      agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
      return run();
    },
    answer: (text) => run({ text }),
    reconnect: () => run(),
    open: () => open,
    decide: (approved) => run({ approved }),
    shown: () => [...agent.messages.flatMap(line), ...(error ? [`error: ${error}`] : [])],
  };
}

const connect = { vercel, ag_ui }[protocol];
const shown = {};
console.error = () => {};
async function scene(name, steps, messages) {
  const chat = await connect(name, messages);
  await steps(chat);
  shown[name] = chat.shown();
}

await scene("cut", async (chat) => {
  cutting = true;
  await chat.say("Find.", NOTES);
  await chat.reconnect();
});
const cut = shown.cut;
await scene("cut", (chat) => chat.reconnect(), await history("cut"));
[shown.reloaded, shown.cut] = [shown.cut, cut];

await Promise.all([
  scene("decided", async (chat) => {
    await chat.say("Close.");
    await chat.decide(true);
    await chat.reconnect();
    await chat.say("Close twice.");
    await chat.decide(false);
  }),
  scene("deferred", async (chat) => {
    await chat.say("Refund.");
    await chat.say("There?");
    await fetch(`${url}/finance/${chat.open()}`, { method: "POST" });
    await chat.reconnect();
  }),
  scene("asked", async (chat) => {
    await chat.say("Ask.");
    await chat.answer("Seven.");
  }),
  scene("delegated", async (chat) => {
    await chat.say("Delegate.");
    await chat.decide(true);
  }),
  scene("checked", (chat) => chat.say("Guess.")),
  scene("broken", (chat) => chat.say("Break.")),
  scene("failed", (chat) => chat.say("Fail.")),
]);
console.log(JSON.stringify(shown));
