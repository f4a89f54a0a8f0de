from fastapi import FastAPI, Request
from fastapi.responses import PlainTextResponse

GREETING = "Hello from FastAPI"
app = FastAPI(default_response_class=PlainTextResponse)


@app.get("/")
async def home() -> str:
    return GREETING


@app.post("/echo")
async def echo(request: Request) -> str:
    return f"{GREETING}: {(await request.body()).decode()}"
