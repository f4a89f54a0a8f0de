"""What a back end answers to every request for a suspended app. It gives no reason, because that is not public."""

STATUS = 503
# The text has no quotes, braces or line breaks, so that it can be written into a gateway's configuration as it is.
TEXT = "This site is unavailable."
HEADERS = {"Content-Type": "text/plain; charset=utf-8", "Cache-Control": "no-store"}
