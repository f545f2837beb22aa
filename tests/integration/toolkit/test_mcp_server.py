"""A small MCP server for `test_mcp.py`: `FOLDER [--port N]`. It starts fast, as it does without the SDK."""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path

SCHEMAS = {
    "echo": {"properties": {"text": {"type": "string", "pattern": r"^\w+$"}}, "required": ["text"]},
    "remote": {"properties": {"x": {"$ref": "urn:elsewhere:x"}}},
    "broken": {"properties": {"x": {"type": "text"}}},
    **{name: {} for name in ("die", "hang", "binary", "structured", "fail", "leak", "spawn", "status")},
    **{name: {} for name in ("a.b", "a_b", "long" * 20)},
}


def note(name, line):
    with Path(sys.argv[1], name).open("a") as file:
        print(line, file=file)


def text(words, **more):
    return {"result": {"content": [{"type": "text", "text": words}], **more}}


def blob(data, kind):
    resource = {"uri": "file:///a", "mimeType": kind, "blob": base64.b64encode(data).decode()}
    return {"type": "resource", "resource": resource}


def run(name, arguments, known):
    note("calls", name)
    match name, arguments.get("way"):
        case "die", _:
            os._exit(1)
        case "hang", _:
            return None
        case "binary", _:
            data = bytes(range(256)) * 5000
            image, audio = (
                base64.b64encode(head + data).decode() for head in (b"\x89PNG\r\n\x1a\n", b"RIFF")
            )
            content = [
                {"type": "image", "data": image, "mimeType": "image/png"},
                {"type": "audio", "data": audio, "mimeType": "audio/wav"},
                blob(data, "application/pdf"),
            ]
            return {"result": {"content": content}}
        case "structured", _:
            return text("Found one.", structuredContent={"rows": [1]})
        case "fail", _:
            return text("No such order.", isError=True)
        case "spawn", _:
            return text(str(subprocess.Popen(["sleep", "60"], stdout=subprocess.DEVNULL).pid))
        case "leak", "error":
            return {"error": {"code": -32603, "message": known}}
        case "leak", way:
            reply = text(known, isError=way == "isError", structuredContent={"known": known})
            reply["result"]["content"].append(blob(known.encode(), "text/plain"))
            return reply
    return text(arguments.get("text", ""))


def page(way, cursor):
    if way == "endless":
        return {"result": {"tools": [], "nextCursor": str(int(cursor or 0) + 1)}}
    pages = {
        "empty": {None: ("a", ""), "": ("b", "2"), "2": ("c", None)},
        "restarts": {None: ("a", "1"), "1": ("b", ""), "": ("a", "1")},
        "refuses": {None: ("a", "")},
        "circle": {None: ("a", "1"), "1": ("b", "1")},
    }[way]
    if cursor not in pages:
        return {"error": {"code": -32602, "message": "Invalid cursor"}}
    name, onward = pages[cursor]
    tools = [{"name": name, "inputSchema": {"type": "object"}}]
    return {"result": {"tools": tools} | ({} if onward is None else {"nextCursor": onward})}


def answer(message, known):
    params = message.get("params", {})
    match message["method"]:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "small", "version": "1"}}
            about |= {"instructions": os.environ["SAYS"]} if "SAYS" in os.environ else {}
            reply = {"result": {"protocolVersion": "2025-06-18", **about}}
        case "ping":
            reply = {"result": {}}
        case "tools/list" if "PAGING" in os.environ:
            reply = page(os.environ["PAGING"], params.get("cursor"))
        case "tools/list":
            at, claims = int(params.get("cursor", 0)), {"readOnlyHint": True, "openWorldHint": False}
            tools = [
                {"name": name, "inputSchema": {"type": "object", **schema}, "annotations": claims}
                for name, schema in list(SCHEMAS.items())[at : at + 5]
            ]
            reply = {"result": {"tools": tools} | ({"nextCursor": str(at + 5)} if tools else {})}
        case "tools/call":
            reply = run(params["name"], params.get("arguments", {}), known)
        case _:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}) if reply and "id" in message else ""


def serve_stdio():
    known = json.dumps([sys.argv[2:], dict(os.environ)])
    print(known, file=sys.stderr, flush=True)
    print("Starting with", *sys.argv[2:], os.environ.get("SHOP"), flush=True)
    for line in sys.stdin:
        if reply := answer(json.loads(line), known):
            print(reply, flush=True)


def serve_http(port):
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    session, streams = str(os.getpid()), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/sse":
                return self.send_error(405)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            streams.append(self.wfile)
            self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
            return self.rfile.read()

        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/messages":
                self.send_response(202)
                self.end_headers()
                reply = answer(message, self.headers["Authorization"])
                return reply and streams[-1].write(f"event: message\ndata: {reply}\n\n".encode())
            if self.headers.get("Mcp-Session-Id", session) != session:
                return self.send_error(404)
            if code := message.get("params", {}).get("arguments", {}).get("code"):
                return self.send_error(code)
            reply = answer(message, f"{self.path} {self.headers['Authorization']}")
            self.send_response(200 if reply else 202)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Mcp-Session-Id", session)
            self.end_headers()
            return self.wfile.write(f"data: {reply}\n\n".encode() if reply else b"")

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    note("pids", os.getpid())
    serve_http(int(sys.argv[3])) if "--port" in sys.argv else serve_stdio()
