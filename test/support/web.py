"""For the handlers that tests give to the `serve` fixture."""


def reply(request, status, body=b"", length=None, content_type="text/html"):
    """A `length` above the body's own cuts the response short."""
    request.send_response(status)
    request.send_header("Content-Length", str(len(body) if length is None else length))
    request.send_header("Content-Type", content_type)
    request.end_headers()
    if request.command != "HEAD":
        request.wfile.write(body)
