// Calls of the client that `npm run check-client` generates. They are compiled, and not run.
import { Api } from "../../../.cache/api.js";

const { v1 } = new Api({ baseUrl: "http://localhost:8000" });

const { data: list } = await v1.recommendV1RecommendPost({ user: "Ana", n: 5, scenario: "home" });
export const ranks: number[] = list.items.map((entry) => entry.rank);

const { data: receipt } = await v1.addEventsV1EventsPost({
  events: list.items.map(({ item }) => ({ user: "Ana", item, request_id: list.request_id })),
});
export const storedCount: number = receipt.stored;

// These would compile if the request or the reply were untyped.
// @ts-expect-error: `user` is required.
await v1.recommendV1RecommendPost({ n: 5 });
// @ts-expect-error: `score` is a number.
export const scores: string[] = list.items.map((entry) => entry.score);
