// A Cloudflare Worker that publishes the body of its request.

import { Client } from "shiponce-client";

export default {
  async fetch(request: Request, options: { baseUrl: string; token: string }): Promise<Response> {
    const client = new Client(options);
    const result = await client.publish("shop", await request.arrayBuffer(), { defaultSlug: "shop" });
    const kinds: unknown[] = [];
    const { succeeded, deployment } = await client.follow(result, {
      onUpdate: ({ events }) => kinds.push(...events.map(({ kind }) => kind.case)),
    });
    return Response.json({ succeeded, url: deployment.url, kinds });
  },
};
