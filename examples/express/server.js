import express from "express";

const greeting = "Hello from Express";
const app = express();

app.get("/", (request, response) => response.type("text").send(greeting));
app.post("/echo", express.text(), (request, response) => response.type("text").send(`${greeting}: ${request.body}`));

const server = app.listen(process.env.PORT ?? 3000, process.env.HOST ?? "127.0.0.1", (error) => {
  if (error) throw error;
  console.log(`Listening on port ${server.address().port}`);
});
process.on("SIGTERM", () => server.close());
