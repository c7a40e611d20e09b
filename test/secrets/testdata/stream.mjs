// As stream.py, and then a WebSocket.
import Anthropic from "@anthropic-ai/sdk";
import { once } from "node:events";
import { createInterface } from "node:readline";

const client = new Anthropic();
for await (const line of createInterface({ input: process.stdin })) {
  const parts = [];
  for await (const event of client.messages.stream({ model: "m", max_tokens: 1, messages: [{ role: "user", content: line }] })) {
    if (event.type === "content_block_delta" && parts.push(event.delta.text) === 1) {
      await fetch(`https://api.anthropic.com/open/${parts[0]}`);
    }
  }
  const socket = new WebSocket("wss://api.anthropic.com/socket", { headers: { "x-api-key": process.env.ANTHROPIC_API_KEY } });
  await once(socket, "open");
  socket.send("echoed");
  const [{ data }] = await once(socket, "message");
  socket.close();
  console.log("node", parts[1], data);
}
