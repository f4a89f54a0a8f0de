"""Apps in Python, Go and Rust, and the sites of MkDocs and Hugo.

Flask, FastAPI and Gradio have no generator, so their files are written here, around each package manager's own.
"""

from tests.apps.harness import App

UV = ("uv 0.12.*",)
DJANGO = "mkdir app && uvx --from django==5.2.7 django-admin startproject mysite app"
ADMIN = {"page": "/admin/login/", "text": "Django administration", "tools": UV}
PAGE = '<link rel="stylesheet" href="/static/style.css">'
STYLE = {"static/style.css": "h1 { color: red }"}
FLASK = f"""import sys
from flask import Flask
app = Flask(__name__)
@app.get("/")
def home():
    return f'{PAGE}Python {{sys.version}}'
"""
FASTAPI = f"""import sys
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
app = FastAPI()
app.mount("/static", StaticFiles(directory="static"))
@app.get("/")
def home():
    return HTMLResponse(f'{PAGE}Python {{sys.version}}')
"""
GO = f"""package main
import ("fmt"; "net/http"; "os"; "time")
func main() {{
    http.Handle("/static/", http.FileServer(http.Dir(".")))
    zone, _ := time.LoadLocation("Asia/Tokyo")
    http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {{ fmt.Fprint(w, `{PAGE}`, zone) }})
    panic(http.ListenAndServe(":"+os.Getenv("PORT"), nil))
}}
"""
RUST = r"""use std::io::{BufRead, BufReader, Write};
fn main() {
    let address = format!("127.0.0.1:{}", std::env::var("PORT").unwrap());
    for mut stream in std::net::TcpListener::bind(address).unwrap().incoming().flatten() {
        let head: String = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|l| l != "").collect();
        let (kind, body) = if head.contains("/a.css") { ("css", "a {}") } else { ("html", "<link href=/a.css>Rust") };
        let _ = write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: text/{kind}\r\n\r\n{body}");
    }
}
"""
SITE = {"missing_page_status": 404}

APPS = [
    App("django", DJANGO, "a Django app", **ADMIN),
    App(
        "django-for-production",
        f"{DJANGO} && echo django==5.2.7 > app/requirements.txt && printf '%s\\n' 'DEBUG = False' "
        """'ALLOWED_HOSTS = ["app.localhost"]' 'STATIC_ROOT = BASE_DIR / "collected"' >> app/mysite/settings.py""",
        "a Django app",
        **ADMIN,
    ),
    App(
        "flask",
        "mkdir app && echo flask==3.1.3 > app/requirements.txt",
        "a Flask app",
        "Python 3.",
        files={"app.py": FLASK, **STYLE},
        edit=("app.py", ">Python"),
    ),
    App(
        "fastapi-uv",
        # Locking needs a Python, so the version is pinned afterwards and uv need not download one.
        "uv init app --vcs none --no-workspace && cd app && uv add --no-sync fastapi==0.163.2 && rm -rf .venv",
        "a FastAPI app",
        "Python 3.12.",
        tools=UV,
        files={"main.py": FASTAPI, ".python-version": "3.12\n", **STYLE},
        edit=("main.py", ">Python"),
    ),
    App(
        "fastapi-poetry",
        "uvx poetry@2.5.1 new app --name shop && cd app && uvx poetry@2.5.1 add --lock fastapi==0.163.2",
        "a FastAPI app",
        "Python 3.",
        tools=UV,
        files={"src/shop/main.py": FASTAPI, **STYLE},
        edit=("src/shop/main.py", ">Python"),
    ),
    App(
        "flask-pipenv",
        "mkdir app app/.venv && cd app && uvx pipenv@2026.10.3 install flask==3.1.3 && rm -rf .venv",
        "a Flask app",
        "Python 3.",
        tools=UV,
        files={"app.py": FLASK, **STYLE},
        edit=("app.py", ">Python"),
    ),
    App(
        "streamlit",
        "uvx streamlit@1.67.0 init app < /dev/null || test -d app",
        "a Streamlit app",
        "Streamlit",
        tools=UV,
    ),
    App(
        "gradio",
        "mkdir app && echo gradio==6.31.0 > app/requirements.txt",
        "a Gradio app",
        "Shout a word",
        files={
            "app.py": "import gradio\n"
            'gradio.Interface(lambda word: word.upper(), "text", "text", title="Shout a word", '
            "analytics_enabled=False).launch()"
        },
    ),
    App("mkdocs", "uvx mkdocs@1.6.1 new app", "an MkDocs site", "Welcome to MkDocs", tools=UV, **SITE),
    App(
        "hugo",
        """hugo new site app && cd app && hugo new theme plain && echo 'theme = "plain"' >> hugo.toml""",
        "a Hugo site",
        "<h1>",
        tools=("hugo 0.162.*",),
        **SITE,
    ),
    App(
        "go",
        "mkdir app && cd app && go mod init example.com/shop",
        "a Go server",
        "Asia/Tokyo",
        tools=("go-nocgo 1.26.*",),
        files={"main.go": GO, **STYLE},
        edit=("main.go", PAGE),
        cached="package downloads",
    ),
    App(
        "rust",
        "cargo new app --vcs none",
        "a Rust server",
        "Rust",
        tools=("rust 1.96.*",),
        files={"src/main.rs": RUST},
        edit=("src/main.rs", ">Rust"),
        cached="earlier build output",
    ),
]
