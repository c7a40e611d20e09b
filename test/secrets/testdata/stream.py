"""Streams an answer with the provider's own SDK. The mock sends its second half only once the first is acknowledged."""

import sys
import urllib.request

import anthropic

client = anthropic.Anthropic()
for _ in sys.stdin:
    with client.messages.stream(model="m", max_tokens=1, messages=[{"role": "user", "content": "hi"}]) as stream:
        parts = iter(stream.text_stream)
        urllib.request.urlopen(f"https://api.anthropic.com/open/{next(parts)}").close()
        print("python", *parts, flush=True)
